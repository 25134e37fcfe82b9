//! The forms in which users bring what is to be built.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use hearth_e2e::{seal, sh};
use zip::write::SimpleFileOptions;
use zip::{System, ZipWriter};

use crate::harness::image::Contents;
use crate::harness::registry;
use crate::harness::{SMALL_GUESTS, World, assert_fails, folder};

#[test]
fn a_saved_image_needs_no_dockerfile() {
    seal().unwrap();
    let (buildah, dir) = (registry::buildah(), folder(&[]));
    registry::derive(
        &buildah,
        "saved",
        "RUN rm -r /opt/tree /opt/file && mkdir /opt/tree\nUSER app\nENV A=1",
    );
    for target in ["oci:layout", "oci-archive:layout.tar", "docker-archive:docker.tar:app:1"] {
        buildah.run(dir.path(), &format!("push saved {target}")).unwrap();
    }
    sh(&format!("cd {:?}; gzip -k docker.tar; head -c 1000000 docker.tar >cut.tar", dir.path()))
        .unwrap();

    let (mut world, expected) =
        (World::in_this_network(SMALL_GUESTS), Contents::in_buildah(&buildah, "saved"));
    for name in ["layout", "layout.tar", "docker.tar", "docker.tar.gz"] {
        world.build_with(dir.path().join(name), "").unwrap();
        assert_eq!(world.contents().differences(&expected), "", "{name}");
        // Or the next would find its layers cached.
        drop(world);
        world = World::in_this_network(SMALL_GUESTS);
    }
    assert_fails(world.build_with(dir.path().join("cut.tar"), ""), "as a tar archive failed");
    registry::derive(&buildah, "other", "USER guest");
    buildah.run(dir.path(), "push other oci:layout:other").unwrap();
    assert_fails(world.build_with(dir.path().join("layout"), ""), "it holds several images");
}

/// As Windows makes one: with no modes and no entries for folders.
fn zip_from_windows(path: &Path, files: &[(&str, &str)]) {
    let mut zip = ZipWriter::new(File::create(path).unwrap());
    for (name, text) in files {
        zip.start_file(name.replace('/', "\\"), SimpleFileOptions::default().system(System::Dos))
            .unwrap();
        zip.write_all(text.as_bytes()).unwrap();
    }
    zip.finish().unwrap();
}

#[test]
fn zips_and_dockerfiles_as_people_save_them_give_the_same_image() {
    let dockerfile = "FROM busy\nCOPY . \\\n  /app\nCOPY <<EOF /note\none\nEOF\n";
    let ignore = "Dockerfile\n.dockerignore\nsrc/*.log\n";
    let files = |dockerfile, ignore| {
        [
            ("Dockerfile", dockerfile),
            (".dockerignore", ignore),
            ("src/naïve-日本.txt", "1"),
            ("src/a.log", "2"),
        ]
    };
    let (clean, zips) = (folder(&files(dockerfile, ignore)), folder(&[]));
    let (clean, zips) = (clean.path(), zips.path());
    sh(&format!(
        "chmod -R 755 {clean:?}; cd {clean:?}; zip -qr -fz {zips:?}/zip64.zip .; zip -qrD - . | cat >{zips:?}/streamed.zip
        tar -czf {zips:?}/context.tar.gz .
        cd {zips:?}; cp -a {clean:?} 'my app'; zip -qr enclosed.zip 'my app'
        mkdir -p '__MACOSX/my app'; echo fork >'__MACOSX/my app/._Dockerfile'; zip -qr macos.zip 'my app' __MACOSX"
    ))
    .unwrap();
    let from_notepad = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let (dockerfile, ignore) =
        (from_notepad(&dockerfile.replace("COPY", "copy")), from_notepad(ignore));
    zip_from_windows(&zips.join("windows.zip"), &files(&dockerfile, &ignore));

    let (_buildah, _mirror, world) = registry::mirrored();
    world.build_with(clean, "").unwrap();
    let expected = world.contents();
    assert!(expected.mentions("/app/src/naïve-日本.txt") && !expected.mentions("a.log"));
    for name in
        ["zip64.zip", "streamed.zip", "context.tar.gz", "enclosed.zip", "macos.zip", "windows.zip"]
    {
        world.build_with(zips.join(name), "").unwrap();
        assert_eq!(world.contents().differences(&expected), "", "{name}");
    }
}
