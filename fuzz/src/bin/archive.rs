#![no_main]

use libfuzzer_sys::fuzz_target;

const BLOCK: usize = 512;
const CHECKSUM: std::ops::Range<usize> = 148..156;

fuzz_target!(|bytes: &[u8]| {
    // Or nearly every change to a header would end at its checksum.
    let mut archive = bytes.to_vec();
    for header in archive.chunks_exact_mut(BLOCK).filter(|it| it[257..].starts_with(b"ustar")) {
        header[CHECKSUM].fill(b' ');
        let sum: u32 = header.iter().copied().map(u32::from).sum();
        header[CHECKSUM].copy_from_slice(format!("{sum:07o}\0").as_bytes());
    }
    hearth_images::fuzz::layer(&archive, tempfile::tempdir().unwrap().path());

    let outside = tempfile::tempdir().unwrap();
    let target = outside.path().join("target");
    std::fs::create_dir(&target).unwrap();
    let _ = hearth_tree::unpack(&*archive, &hearth_tree::open_dir(&target).unwrap(), None);
    assert_eq!(outside.path().read_dir().unwrap().count(), 1);
});
