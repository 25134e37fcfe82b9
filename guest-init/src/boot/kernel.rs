//! What a guest with its own kernel must do for itself: drivers, drives, clock and entropy.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use hearth_protocol::guest::SCRATCH_DIR;
use rustix::mount::MountFlags;
use rustix::time::ClockId;

use super::mount;

/// The kernel slews by half a millisecond each second.
const MOST_SLEWED_MICROS: u64 = 100_000;
const RNDADDENTROPY: libc::Ioctl = 0x4008_5203;
const RNDRESEEDCRNG: libc::Ioctl = 0x5207;

pub(crate) struct Kernel {
    random: File,
}

impl Kernel {
    pub(super) fn start(stage: &Path, modules: &[String]) -> Result<Self> {
        mount("devtmpfs", "devtmpfs", &stage.join("dev"), MountFlags::empty(), "")?;
        for module in modules {
            let path = Path::new("/").join(module);
            rustix::system::finit_module(File::open(&path)?, c"", 0)
                .with_context(|| format!("loading the kernel module {module}"))?;
            // The file is in memory, and so would be in every snapshot.
            fs::remove_file(path)?;
        }
        Ok(Self { random: File::open(stage.join("dev/urandom"))? })
    }

    pub(crate) fn set_clock(&self, now: SystemTime) -> Result<()> {
        let now = now.duration_since(UNIX_EPOCH)?.try_into()?;
        Ok(rustix::time::clock_settime(ClockId::Realtime, now)?)
    }

    /// A small error is slewed away, so that time never runs backwards for drift alone.
    pub(crate) fn adjust_clock(&self, micros: i64) -> Result<()> {
        let (now, gap) = (SystemTime::now(), Duration::from_micros(micros.unsigned_abs()));
        if micros.unsigned_abs() > MOST_SLEWED_MICROS {
            return self.set_clock(if micros > 0 { now + gap } else { now - gap });
        }
        let delta = libc::timeval { tv_sec: 0, tv_usec: micros };
        // SAFETY: it reads `delta`, and may be given null for the old one.
        let done = unsafe { libc::adjtime(&raw const delta, std::ptr::null_mut()) == 0 };
        ensure!(done, std::io::Error::last_os_error());
        Ok(())
    }

    /// VMGenID makes the kernel reseed too, but only some time after the guest runs again.
    pub(crate) fn reseed(&self, entropy: [u8; 32]) -> Result<()> {
        #[repr(C)]
        struct RandPoolInfo {
            bits: libc::c_int,
            length: libc::c_int,
            bytes: [u8; 32],
        }
        let info = RandPoolInfo { bits: 256, length: 32, bytes: entropy };
        let random = self.random.as_raw_fd();
        // SAFETY: the first request reads a `rand_pool_info` with `length` bytes after its header,
        // which is the layout of `info`. The second takes no argument.
        let done = unsafe {
            libc::ioctl(random, RNDADDENTROPY, &raw const info) == 0
                && libc::ioctl(random, RNDRESEEDCRNG, 0) == 0
        };
        ensure!(done, std::io::Error::last_os_error());
        Ok(())
    }
}

/// Mounts the writable disk and the image's drives. Returns the layers, bottom first.
pub(super) fn mount_drives(stage: &Path, drives: &[Vec<String>]) -> Result<Vec<PathBuf>> {
    // The disk is sparse, so its inode tables are zero already; zeroing them would fill it.
    let scratch = Path::new(SCRATCH_DIR);
    mount("ext4", stage.join("dev/vda"), scratch, MountFlags::NOATIME, "noinit_itable")?;

    let mut layers = Vec::new();
    for (letter, folders) in ('b'..='z').zip(drives) {
        let target = stage.join(letter.to_string());
        mount("erofs", stage.join(format!("dev/vd{letter}")), &target, MountFlags::RDONLY, "")?;
        layers.extend(folders.iter().map(|folder| target.join(folder)));
    }
    Ok(layers)
}
