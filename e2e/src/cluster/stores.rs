//! The real PostgreSQL and S3 that a cluster stands on.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use super::HUB;
use crate::{Daemon, output, setting, source};

pub const S3_PORT: u16 = 8333;
pub const BUCKET: &str = "hearth";
pub(super) const KEY: [&str; 2] = ["cluster", "not-a-secret"];

fn programs() -> Result<PathBuf> {
    setting("HEARTH_TEST_STORES").map(Into::into)
}

pub struct Postgres {
    daemon: Option<Daemon>,
    dir: TempDir,
}

impl Postgres {
    pub(super) fn new() -> Result<Self> {
        let mut postgres = Self { daemon: None, dir: TempDir::new()? };
        postgres.start().map(|()| postgres)
    }

    pub fn start(&mut self) -> Result<()> {
        let mut postgres = Command::new("sh");
        postgres.arg(source("e2e/fixtures/postgres.sh")).arg(programs()?).arg(self.dir.path());
        let daemon = self.daemon.insert(Daemon::spawn(postgres.args(["-h", &HUB.to_string()])));
        daemon.prints("ready to accept connections");
        Ok(())
    }

    pub fn stop(&mut self) {
        self.daemon.take().map(Daemon::interrupt);
    }

    pub fn url() -> String {
        format!("postgres://hearth@{HUB}/postgres")
    }

    /// Returns what `psql` prints of the answer.
    pub fn ask(&self, query: &str) -> Result<String> {
        Ok(output(Command::new(programs()?.join("psql")).args([&Self::url(), "-Atc", query]))?.0)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

/// SeaweedFS, with one bucket.
pub struct S3 {
    daemon: Daemon,
    _dir: TempDir,
}

impl S3 {
    pub(super) fn new() -> Result<Self> {
        // It gets a `/tmp` of its own, as its sockets there have fixed names.
        let script = r#"mount --bind "$0" /tmp; exec ./weed -logtostderr server -dir=/tmp -ip=127.0.0.1 -master.peers=none \
            -s3 -s3.ip.bind=0.0.0.0 -master.volumeSizeLimitMB=1024 -volume.max=30 -volume.minFreeSpace=1MiB"#;
        let (dir, mut weed) = (TempDir::new()?, Command::new("unshare"));
        weed.args(["--mount", "sh", "-ec", script]).arg(dir.path()).current_dir(programs()?);
        weed.env("AWS_ACCESS_KEY_ID", KEY[0])
            .env("AWS_SECRET_ACCESS_KEY", KEY[1])
            .env_remove("TMPDIR");
        let s3 = Self { daemon: Daemon::start(&mut weed, S3_PORT), _dir: dir };
        for _ in 0..100 {
            // It takes objects a while before it can give them back.
            let written =
                s3.request("PUT", "", "").and_then(|_| s3.request("PUT", "/ready", "yes"));
            if written.and_then(|_| s3.request("GET", "/ready", "")).is_ok_and(|it| it == "yes") {
                return Ok(s3);
            }
            std::thread::sleep(Duration::from_millis(200));
        }
        anyhow::bail!("SeaweedFS takes no object:\n{}", s3.daemon.log())
    }

    /// Of the first thousand objects.
    pub fn keys(&self, prefix: &str) -> Result<Vec<String>> {
        let listing = self.request(
            "GET",
            &format!("?list-type=2&prefix={}", prefix.replace('/', "%2F")),
            "",
        )?;
        let keys = listing.split("<Key>").skip(1).filter_map(|it| it.split_once('<'));
        Ok(keys.map(|it| it.0.to_owned()).collect())
    }

    fn request(&self, method: &str, rest: &str, body: &str) -> Result<String> {
        let mut curl = Command::new("curl");
        curl.args([
            "-sS",
            "--noproxy",
            "*",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "--user",
            &KEY.join(":"),
        ]);
        curl.args([
            "-H",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
            "-X",
            method,
            "--data-binary",
            body,
        ]);
        curl.args(["-H", "content-type: text/plain", "--max-time", "5"]);
        let answer = output(curl.arg(format!("http://{HUB}:{S3_PORT}/{BUCKET}{rest}")))?.0;
        ensure!(!answer.contains("<Error>") || answer.contains("BucketAlready"), "{answer}");
        Ok(answer)
    }
}
