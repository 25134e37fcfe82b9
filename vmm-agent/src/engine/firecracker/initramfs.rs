//! The archive that a guest's kernel starts from: guest-init, drivers, and what to mount.

use std::io::Write;

use anyhow::Result;
use cpio::NewcBuilder;
use hearth_protocol::guest::{BOOT_FILE, Boot};

use crate::Runtime;

const EXECUTABLE_FILE: u32 = 0o100_755;

pub(super) struct Initramfs {
    /// The entries that every guest gets.
    common: Vec<u8>,
    modules: Vec<String>,
}

impl Initramfs {
    pub(super) fn new(runtime: &Runtime, guest_init: &[u8]) -> Result<Self> {
        let (mut common, mut modules) = (Vec::new(), Vec::new());
        append(&mut common, "init", guest_init)?;
        for module in runtime.kernel_modules()? {
            let name = module.file_name().unwrap_or_default().to_string_lossy().into_owned();
            append(&mut common, &name, &fs_err::read(&module)?)?;
            modules.push(name);
        }
        Ok(Self { common, modules })
    }

    pub(super) fn with_drives(&self, drives: Vec<Vec<String>>) -> Result<Vec<u8>> {
        let boot = Boot::Firecracker { modules: self.modules.clone(), drives };
        let mut archive = self.common.clone();
        append(&mut archive, BOOT_FILE, &serde_json::to_vec(&boot)?)?;
        Ok(cpio::newc::trailer(archive)?)
    }
}

fn append(archive: &mut Vec<u8>, name: &str, content: &[u8]) -> Result<()> {
    let mut entry =
        NewcBuilder::new(name).mode(EXECUTABLE_FILE).write(archive, content.len().try_into()?);
    entry.write_all(content)?;
    entry.finish()?;
    Ok(())
}
