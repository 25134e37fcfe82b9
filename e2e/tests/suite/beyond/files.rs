//! Files and tunnels.

use std::fs;
use std::io::{Cursor, Read, Write};
use std::net::{Shutdown, TcpStream};

use hearth_e2e::{Daemon, is_emulated, sh, until};
use hearth_protocol::inside::{Destination, Extent, FaultCode, FileEvent};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

use crate::harness::{World, assert_fails, folder};

fn to(path: &str) -> Destination {
    Destination { path: path.into(), ..Destination::default() }
}

#[tokio::test]
async fn files_can_be_copied_listed_moved_removed_and_watched() {
    let world = World::with_probe().await;
    let vm = world.find(&world.ok("run probe --name box")).await;
    let (local, inside) = (folder(&[("in/a b", "é"), ("in/sub/run", "")]), vm.inside().await);
    let dir = local.path().display();
    sh(&format!("cd {dir}; chmod 750 in/sub/run; ln -s /etc in/link; mkdir in/empty")).unwrap();

    world.ok(&format!("cp {dir}/in box:/srv -u nobody"));
    world.ok(&format!("cp box:/srv/in {dir}/out"));
    sh(&format!("cd {dir}; diff -r --no-dereference in out; test -x out/sub/run")).unwrap();
    assert_eq!(world.ok("cp 'box:srv/in/a b' -"), "é");
    let listing = world.json("files ls box /srv/in");
    let names: Vec<_> =
        listing.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect();
    assert_eq!(
        (names, &listing[2]["target"]),
        (vec!["a b", "empty", "link", "sub"], &"/etc".into())
    );
    let replaced = inside.upload(&to("/srv/in/sub/run"), &b"new"[..]).await.unwrap();
    assert_eq!((&*replaced.mode, replaced.uid, replaced.size), ("750", 65534, 3));

    world.ok("cp LICENSE box:/srv/in/sub/run");
    world.ok(&format!("cp box:/etc/passwd {dir}/out/sub/run"));
    sh(&format!("test $(stat -c %a {dir}/out/sub/run) = 750")).unwrap();
    assert_eq!(world.json("files stat box /srv/in/sub/run")["mode"], "750");

    // A folder of the image, which an overlay may refuse to rename.
    world.ok("files mv box /etc/apt /srv/apt");
    assert_eq!(
        vm.eval("[os.path.exists(it) for it in ('/etc/apt', '/srv/apt/apt.conf.d')]").await,
        serde_json::json!([false, true])
    );
    for (line, cause) in [
        ("cp box:/nothing -", "/nothing: No such file"),
        ("cp box:/etc -", "/etc: is a directory"),
        ("cp box:/dev/zero -", "not a regular file"),
        ("cp box:/proc/1/environ -", "only a command can read /proc"),
        ("files mv box /proc/1/status /srv/status", "permission denied"),
        ("cp LICENSE box:/etc/passwd/x", "Not a directory"),
        ("files ls box /etc/passwd", "not a directory"),
        ("files rm box /srv", "Directory not empty"),
        ("files rm -r box /srv/.", "does not end in a name"),
        ("files mv box /nothing /else", "/nothing: No such file"),
    ] {
        assert_fails(world.run(line), cause);
    }

    let mut watching =
        inside.watch(&Extent { path: "/srv".into(), recursive: true }).await.unwrap();
    let mut sees = async |event| while watching.next().await.unwrap() != event {};
    world.ok("files mkdir box /srv/new/deep");
    sees(FileEvent::Created { path: "/srv/new/deep".into() }).await;
    vm.suspend().await;
    vm.eval("0").await;
    sees(FileEvent::Missed).await;
    world.ok("exec box -- sh -c 'echo >/srv/new/deep/file'");
    sees(FileEvent::Modified { path: "/srv/new/deep/file".into() }).await;
    world.ok("files rm -r box /srv/new");
    sees(FileEvent::Removed { path: "/srv/new".into() }).await;

    // It answers only when the client has closed its half.
    let server = "import socket; s = socket.create_server((\"127.0.0.1\", 7000)); print(1, flush=True); c = s.accept()[0]; c.sendall(c.makefile(\"rb\").read()[::-1])";
    Daemon::spawn(&mut world.typed(&format!("exec box -- python3 -c '{server}'"))).prints("1");
    let mut forward = Daemon::spawn(&mut world.typed("forward box 17000:7000 7001"));
    forward.prints("127.0.0.1:7001 -> 7001");
    let (mut connection, mut answer) = (TcpStream::connect("127.0.0.1:17000").unwrap(), Vec::new());
    connection.write_all(b"\0\xffraw").and_then(|()| connection.shutdown(Shutdown::Write)).unwrap();
    connection.read_to_end(&mut answer).unwrap();
    assert_eq!(answer, b"war\xff\0");
    let _refused = TcpStream::connect("127.0.0.1:7001").unwrap();
    forward.prints("Nothing listens on port 7001");
}

mod extended {
    use super::*;

    #[tokio::test]
    async fn ten_thousand_files_and_a_large_one_come_back_while_the_servers_memory_stays_flat() {
        let world = World::with_probe().await;
        world.ok("run probe --name box");
        let (local, mib) = (TempDir::new().unwrap(), if is_emulated() { 64 } else { 1024 });
        for number in 0..10_000 {
            let path =
                local.path().join(format!("tree/{}/{}/file-{number}", number % 7, number % 40));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, number.to_string().repeat(number % 100)).unwrap();
        }
        let mut noise = blake3::Hasher::new().finalize_xof().take(mib << 20);
        std::io::copy(&mut noise, &mut fs::File::create(local.path().join("large")).unwrap())
            .unwrap();

        let (dir, before) = (local.path().display(), world.peak_mib());
        for name in ["tree", "large"] {
            world.ok(&format!("cp {dir}/{name} box:/srv/"));
            world.ok(&format!("cp box:/srv/{name} {dir}/back/"));
            sh(&format!("diff -r {dir}/{name} {dir}/back/{name}")).unwrap();
        }
        assert!(world.peak_mib() < before + 16, "from {before} to {} MiB", world.peak_mib());
        assert!(world.json("usage box")["diskUsedBytes"].as_u64().unwrap() > mib << 20);
        world.ok("terminate box");
    }

    #[tokio::test]
    async fn neither_a_broken_upload_nor_a_full_disk_spoils_a_good_file() {
        let world = World::with_probe().await;
        let vm = world.find(&world.ok("run probe --name box")).await;
        let (inside, state) =
            (vm.inside().await, "[os.listdir('/srv'), Path('/srv/file').read_text()]");
        let is_intact = async || vm.eval(state).await == serde_json::json!([["file"], "good"]);
        inside.upload(&to("/srv/file"), &b"good"[..]).await.unwrap();

        let mut copy =
            world.typed("cp - box:/srv/file").stdin(std::process::Stdio::piped()).spawn().unwrap();
        copy.stdin.as_mut().unwrap().write_all(&[7; 1 << 20]).unwrap();
        until("it has begun", async || vm.eval("len(os.listdir('/srv'))").await == 2).await;
        copy.kill().and_then(|()| copy.wait()).unwrap();
        until("its draft is gone", is_intact).await;

        let ((content, mut feed), uploader) = (tokio::io::duplex(1024), inside.clone());
        let upload = tokio::spawn(async move { uploader.upload(&to("/srv/file"), content).await });
        feed.write_all(b"half").await.unwrap();
        until("it has begun", async || vm.eval("len(os.listdir('/srv'))").await == 2).await;
        vm.suspend().await;
        drop(feed);
        assert_eq!(upload.await.unwrap().unwrap_err().code(), Some(FaultCode::Interrupted));
        assert!(is_intact().await);

        // Without that limit, the next line would fill the host's own disk.
        assert!(world.json("usage box")["diskTotalBytes"].as_u64().unwrap() <= 8 << 30);
        world.ok(
            "exec box -- sh -c 'fallocate -l $(($(stat -fc \"%a * %S\" /) - 2000000)) /ballast'",
        );
        let refused =
            inside.upload(&to("/srv/file"), Cursor::new(vec![7; 40 << 20])).await.unwrap_err();
        assert_eq!(refused.code(), Some(FaultCode::DiskFull), "{refused}");
        let tree = folder(&[("file", &"7".repeat(40 << 20))]);
        assert_fails(
            world.run(&format!("cp {}/. box:/srv", tree.path().display())),
            "No space left",
        );
        assert!(is_intact().await);
        world.ok("terminate box");
    }

    #[tokio::test]
    async fn links_that_a_guest_has_sent_lead_no_later_copy_out_of_its_folder() {
        let world = World::with_probe().await;
        world.ok("run probe --name box");
        let local = folder(&[("outside/file", "kept"), ("target/own", "")]);
        let dir = local.path().display();
        world.ok(&format!(
            "exec -w /srv box -- sh -c 'ln -s {dir}/outside folder; ln -s ../outside/file file'"
        ));
        world.ok(&format!("cp box:/srv/. {dir}/target"));
        world.ok("exec -w /srv box -- sh -c 'rm *; mkdir folder; echo evil | tee folder/file file; chmod 4777 file'");

        assert_fails(world.run(&format!("cp box:/srv/file {dir}/target")), "is no regular file");
        assert_fails(world.run(&format!("cp box:/srv/folder {dir}/target")), "target/folder");
        assert_fails(
            world.run(&format!("cp box:/srv/folder/. {dir}/target/folder")),
            "is a symbolic link",
        );
        assert_fails(
            world.run(&format!("cp box:/srv/. {dir}/target")),
            "outside of the filesystem",
        );
        assert_eq!(fs::read_to_string(local.path().join("outside/file")).unwrap(), "kept");
        sh(&format!("cd {dir}/target; grep -q evil file; test $(stat -c %a file) = 755")).unwrap();
    }
}
