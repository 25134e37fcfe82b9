//! Copies that keep holes. In a diff a hole means "unchanged", while zeros are data. All block.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::{FallocateFlags, SeekFrom, copy_file_range, fallocate, ioctl_ficlone, seek};
use rustix::io::Errno;

pub(super) const PAGE: u64 = 4096;
/// Smaller holes would cost each copy more calls than they save it.
const STRETCH: u64 = 16 * PAGE;

/// Makes `to` like `from`: by reflink where the filesystem can, or else by copying the data alone.
pub(super) fn copy(from: &Path, to: &Path) -> Result<()> {
    let (source, target) = (fs_err::File::open(from)?, fs_err::File::create_new(to)?);
    if ioctl_ficlone(&target, &source).is_ok() {
        return Ok(());
    }
    lay_over(from, to)
}

/// Writes the data of `from` at the same places in `onto`, and leaves the rest.
pub(super) fn lay_over(from: &Path, onto: &Path) -> Result<()> {
    let lay = || {
        let (source, target) = (File::open(from)?, File::options().write(true).open(onto)?);
        target.set_len(source.metadata()?.len())?;
        for Range { start, end } in data_ranges(&source)? {
            let (mut read_at, mut write_at) = (start, start);
            while read_at < end {
                let left = (end - read_at) as usize;
                let copied = copy_file_range(
                    &source,
                    Some(&mut read_at),
                    &target,
                    Some(&mut write_at),
                    left,
                )?;
                ensure!(copied > 0, "the file has shrunk");
            }
        }
        Ok(())
    };
    lay().with_context(|| format!("copying {from:?} to {onto:?}"))
}

/// Turns the larger stretches of zeros into holes, where the filesystem can. Not for a diff.
pub(super) fn hollow(path: &Path) -> Result<()> {
    let file = File::options().read(true).write(true).open(path)?;
    let mut stretch = vec![0; STRETCH as usize];
    for Range { start, end } in data_ranges(&file)? {
        for at in (start.next_multiple_of(STRETCH)..end / STRETCH * STRETCH).step_by(stretch.len())
        {
            // Most are told by their first bytes.
            let is_zero = |bytes: &mut [u8]| {
                file.read_exact_at(bytes, at).map(|()| bytes.iter().all(|&it| it == 0))
            };
            if is_zero(&mut stretch[..PAGE as usize])? && is_zero(&mut stretch)? {
                let _ = fallocate(
                    &file,
                    FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
                    at,
                    STRETCH,
                );
            }
        }
    }
    Ok(())
}

/// Whether files in `dir` tell holes from zeros page by page. ZFS, for one, does not, and a diff
/// merged there would corrupt the guest's memory.
pub(super) fn keeps_holes_exactly(dir: &Path) -> Result<bool> {
    let file = tempfile::tempfile_in(dir)?;
    file.set_len(1024 * PAGE)?;
    file.write_all_at(&[1; PAGE as usize], PAGE)?;
    file.write_all_at(&[0; PAGE as usize], 3 * PAGE)?;
    file.sync_all()?;
    Ok(data_ranges(&file)? == [PAGE..2 * PAGE, 3 * PAGE..4 * PAGE])
}

pub(super) fn data_ranges(file: &File) -> io::Result<Vec<Range<u64>>> {
    let mut ranges: Vec<Range<u64>> = Vec::new();
    loop {
        let start = match seek(file, SeekFrom::Data(ranges.last().map_or(0, |last| last.end))) {
            Err(Errno::NXIO) => return Ok(ranges),
            start => start?,
        };
        ranges.push(start..seek(file, SeekFrom::Hole(start))?);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hollowing_frees_space_and_changes_no_byte() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut content = vec![0; 8 * STRETCH as usize + 5];
        (content[0], content[4 * STRETCH as usize - 1]) = (1, 1);
        std::fs::write(&file, &content).unwrap();
        hollow(file.path()).unwrap();
        assert!(std::fs::read(&file).unwrap() == content);
        let data = data_ranges(file.as_file()).unwrap();
        assert!(data.iter().map(|it| it.end - it.start).sum::<u64>() < 4 * STRETCH, "{data:?}");
    }

    #[test]
    fn zeros_in_a_diff_overwrite_and_its_holes_do_not() {
        let dir = tempfile::tempdir().unwrap();
        if !keeps_holes_exactly(dir.path()).unwrap() {
            return eprintln!("skipped: the temporary folder's filesystem blurs holes");
        }
        let [base, diff, merged] = ["base", "diff", "merged"].map(|name| dir.path().join(name));
        let page = |byte| vec![byte; PAGE as usize];
        std::fs::write(&base, page(7).repeat(4)).unwrap();
        let file = File::create(&diff).unwrap();
        file.set_len(4 * PAGE).unwrap();
        file.write_all_at(&page(0), 0).unwrap();
        file.write_all_at(&page(9), 2 * PAGE).unwrap();

        copy(&base, &merged).unwrap();
        lay_over(&diff, &merged).unwrap();
        assert!(std::fs::read(merged).unwrap() == [page(0), page(7), page(9), page(7)].concat());
    }
}
