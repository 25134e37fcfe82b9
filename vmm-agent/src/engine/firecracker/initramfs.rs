//! The archive that a guest's kernel starts from: guest-init, drivers, and what to mount.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cpio::NewcBuilder;
use fs_err::{self as fs, File};
use hearth_protocol::guest::{BOOT_FILE, Boot};

use crate::Runtime;

const EXECUTABLE_FILE: u32 = 0o100_755;

pub(super) struct Initramfs {
    /// The file of the entries that every guest gets.
    common: PathBuf,
    modules: Vec<String>,
}

impl Initramfs {
    pub(super) fn new(runtime: &Runtime, guest_init: &[u8], common: PathBuf) -> Result<Self> {
        let (mut archive, mut modules) = (File::create(&common)?, Vec::new());
        append(&mut archive, "init", guest_init)?;
        for module in runtime.kernel_modules()? {
            let name = module.file_name().unwrap_or_default().to_string_lossy().into_owned();
            append(&mut archive, &name, &fs::read(&module)?)?;
            modules.push(name);
        }
        Ok(Self { common, modules })
    }

    pub(super) fn write(&self, drives: Vec<Vec<String>>, to: &Path) -> Result<()> {
        let boot = Boot::Firecracker { modules: self.modules.clone(), drives };
        fs::copy(&self.common, to)?;
        let mut archive = File::options().append(true).open(to)?;
        append(&mut archive, BOOT_FILE, &serde_json::to_vec(&boot)?)?;
        Ok(cpio::newc::trailer(archive).map(drop)?)
    }
}

fn append(archive: &mut File, name: &str, content: &[u8]) -> Result<()> {
    let mut entry =
        NewcBuilder::new(name).mode(EXECUTABLE_FILE).write(archive, content.len().try_into()?);
    entry.write_all(content)?;
    entry.finish()?;
    Ok(())
}
