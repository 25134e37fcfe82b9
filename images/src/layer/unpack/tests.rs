use std::fs;

use proptest::prelude::*;
use tar::EntryType::{self, Block, Char, Directory, Link, Regular, Symlink};
use tar::{Builder, Header};

use super::*;
use crate::LayerStore;
use crate::tree::Tree;

/// Writes names as given, which `tar` itself would refuse. A file's target is an attribute's name.
fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut archive = Builder::new(Vec::new());
    for &(kind, path, target) in entries {
        if kind == Regular && !target.is_empty() {
            let key = format!("SCHILY.xattr.{target}");
            archive.append_pax_extensions([(&*key, &b"\n\0\n"[..])]).unwrap();
        }
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_link_name_literal(target).unwrap();
        header.set_entry_type(kind);
        header.set_size(0);
        header.set_mode(0o777);
        header.set_uid(rustix::process::getuid().as_raw().into());
        header.set_gid(rustix::process::getgid().as_raw().into());
        header.set_device_major(8).unwrap();
        header.set_device_minor(0).unwrap();
        header.set_cksum();
        archive.append(&header, io::empty()).unwrap();
    }
    archive.into_inner().unwrap()
}

/// Unpacks beside a secret, and fails if anything outside the layer was made or linked.
fn unpack_confined(entries: &[(EntryType, &str, &str)]) -> Result<()> {
    use std::os::unix::fs::MetadataExt;
    let host = tempfile::tempdir().unwrap();
    let (store, secret) = (host.path().join("store"), host.path().join("a"));
    fs::write(&secret, "kept").unwrap();
    let texts = entries.iter().map(|(_, path, target)| {
        [path, target].map(|text| text.replace('H', host.path().to_str().unwrap()))
    });
    let texts: Vec<_> = texts.filter(|texts| texts.iter().all(|it| it.len() < 100)).collect();
    let entries = entries.iter().zip(&texts).map(|(it, [path, to])| (it.0, &**path, &**to));
    let archive = archive(&entries.collect::<Vec<_>>());
    let layer = LayerStore::at(store.clone()).unpack_as(Dialect::Oci, &*archive);

    assert_eq!(fs::read_dir(host.path()).unwrap().count(), 2);
    assert_eq!(
        (fs::read(&secret).unwrap(), secret.metadata().unwrap().nlink()),
        ("kept".into(), 1)
    );
    assert_eq!(fs::read_dir(store.join("staging")).unwrap().count(), 0);
    assert_eq!(fs::read_dir(store).unwrap().count(), 1 + usize::from(layer.is_ok()));
    layer.map(drop)
}

#[test]
fn what_climbs_out_is_refused_and_what_is_absolute_stays_inside() {
    for (entries, is_accepted) in [
        (&[(Regular, "../../../../planted", "")][..], false),
        (&[(Link, "stolen", "../../../../a")], false),
        (&[(Link, "stolen", "H/a")], false),
        (&[(Symlink, "out", "H"), (Link, "stolen", "out/a")], false),
        (&[(Regular, ".wh...", "")], false),
        (&[(Regular, "H/planted", "")], true),
        (&[(Symlink, "out", "H"), (Regular, "out/planted", "")], true),
        (&[(Symlink, "out", "H/a"), (Regular, "out", "")], true),
    ] {
        assert_eq!(unpack_confined(entries).is_ok(), is_accepted, "{entries:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]
    #[test]
    fn no_archive_reaches_outside_its_layer(
        entries in prop::collection::vec(
            (
                prop::sample::select(&[Regular, Directory, Symlink, Link][..]),
                "(a|b|H)(/a|/b){0,2}",
                r"(a|b|H|\.\./\.\./\.\./\.\.)(/a|/b){0,2}",
            ),
            1..6,
        )
    ) {
        let entries: Vec<_> = entries.iter().map(|(kind, path, to)| (*kind, &**path, &**to)).collect();
        let _ = unpack_confined(&entries);
    }
}

#[test]
fn devices_and_attributes_of_overlayfs_are_left_out_and_named() {
    let host = tempfile::tempdir().unwrap();
    let entries = [
        (Regular, "./kept", "user.note"),
        (Regular, "moved", "trusted.overlay.redirect"),
        (Block, "disk", ""),
        (Char, "dev/tty", ""),
    ];
    let layer = LayerStore::at(host.path().to_owned()).unpack(&*archive(&entries)).unwrap();
    let children = crate::layer::Stack::of(std::slice::from_ref(&layer)).children("".as_ref());
    let xattrs = children.unwrap().into_iter().map(|(name, it)| (name, it.attributes.xattrs));
    assert_eq!(
        format!("{:?}", xattrs.collect::<Vec<_>>()),
        r#"[("kept", [("user.note", [10, 0, 10])]), ("moved", [])]"#
    );
    assert_eq!(
        layer.notes().omissions.0.join("\n"),
        "the attribute trusted.overlay.redirect of /moved\nthe device /disk"
    );
}

#[test]
fn an_archive_that_is_cut_short_makes_no_layer() {
    let host = tempfile::tempdir().unwrap();
    let whole = archive(&[(Regular, "first", ""), (Regular, "second", "")]);
    let error = LayerStore::at(host.path().to_owned()).unpack(&whole[..700]).unwrap_err();
    assert_eq!(error.to_string(), "the archive is cut short");
}
