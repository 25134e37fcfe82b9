//! Makes a kernel for Firecracker's guests out of Debian's package.

use std::collections::HashMap;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fs_err as fs;
use walkdir::WalkDir;

use crate::engine::firecracker::make_shareable;

pub(super) const IMAGE: &str = "vmlinux";
pub(super) const MODULES: &str = "modules";

const DRIVERS: [&str; 6] =
    ["virtio_mmio", "virtio_blk", "virtio_net", "vmw_vsock_virtio_transport", "overlay", "erofs"];

/// Writes the kernel and its modules from the extracted `package` to `dir`, all uncompressed.
pub(super) fn prepare(package: &Path, dir: &Path) -> Result<()> {
    let files = WalkDir::new(package).into_iter().filter_map(Result::ok);
    let files: HashMap<_, _> = files
        .map(|it| (it.file_name().to_string_lossy().replace('-', "_"), it.into_path()))
        .collect();

    let vmlinuz = files.iter().find(|(name, _)| name.starts_with("vmlinuz_"));
    let vmlinuz = fs::read(vmlinuz.context("the package has no vmlinuz")?.1)?;
    let payload = payload(&vmlinuz).context("vmlinuz has no boot header")?;
    let elf = zstd::Decoder::new(payload)?.single_frame();
    std::io::copy(&mut BufReader::new(elf), &mut fs::File::create(dir.join(IMAGE))?)?;
    make_shareable(&dir.join(IMAGE))?;

    let mut ordered = Vec::new();
    for driver in DRIVERS {
        add_module(driver, &files, &mut ordered)?;
    }
    fs::create_dir(dir.join(MODULES))?;
    for (number, (name, code)) in ordered.iter().enumerate() {
        fs::write(dir.join(MODULES).join(format!("{number:02}-{name}.ko")), code)?;
    }
    Ok(())
}

/// The compressed ELF in a bzImage, which Firecracker before 1.17 cannot unpack for itself. The
/// offsets are those of the x86 boot protocol.
fn payload(image: &[u8]) -> Option<&[u8]> {
    let word = |at: usize| Some(u32::from_le_bytes(*image.get(at..)?.first_chunk()?) as usize);
    let start = (usize::from(*image.get(0x1f1)?) + 1) * 512 + word(0x248)?;
    image.get(start..start + word(0x24c)?)
}

/// Adds a module after those that it depends on.
fn add_module(
    name: &str,
    files: &HashMap<String, PathBuf>,
    ordered: &mut Vec<(String, Vec<u8>)>,
) -> Result<()> {
    if ordered.iter().any(|(added, _)| added == name) {
        return Ok(());
    }
    let file = files.get(&format!("{name}.ko.xz")).with_context(|| format!("no module {name}"))?;
    let mut code = Vec::new();
    liblzma::copy_decode(fs::File::open(file)?, &mut code)?;

    let depends = code.split(|&byte| byte == 0).find_map(|text| text.strip_prefix(b"depends="));
    let depends = String::from_utf8_lossy(depends.unwrap_or_default()).replace('-', "_");
    for dependency in depends.split_terminator(',') {
        add_module(dependency, files, ordered)?;
    }
    ordered.push((name.to_owned(), code));
    Ok(())
}
