//! Debian's `docker-registry`, and buildah with an image to put in it.

use std::path::{Path, PathBuf};
use std::process::Command;

use hearth_e2e::{Buildah, Daemon, seal, setting};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{SMALL_GUESTS, World, fixture, folder};

/// What `FROM busy` means.
pub(crate) const BUSY: &str = "docker.io/library/busy";
/// Has Docker Hub's images come from [`Registry::mirror`].
pub(crate) const MIRRORED: &str = "[mirrors]\n'docker.io' = 'http://127.0.0.1:5000'\n";

/// It holds [`BUSY`].
pub(crate) fn buildah() -> Buildah {
    let buildah = Buildah::new().unwrap();
    buildah.import(fixture("base").path(), BUSY).unwrap();
    derive(&buildah, BUSY, "RUN chown app:app /home/app");
    buildah
}

/// A server in a sealed network, with a mirror of Docker Hub.
pub(crate) fn mirrored() -> (Buildah, Registry, World) {
    seal().unwrap();
    let buildah = buildah();
    let mirror = Registry::mirror(&buildah);
    (buildah, mirror, World::in_this_network(&format!("{SMALL_GUESTS}{MIRRORED}")))
}

/// Builds `steps` on top of [`BUSY`], as the image `name`.
pub(crate) fn derive(buildah: &Buildah, name: &str, steps: &str) {
    let context = folder(&[("Dockerfile", &format!("FROM busy\n{steps}"))]);
    buildah.build(context.path(), &format!("--layers --tag {name}")).unwrap();
}

pub(crate) struct Registry {
    pub(crate) daemon: Daemon,
    dir: TempDir,
}

impl Registry {
    /// In plain HTTP on this network's port 5000, with [`BUSY`] in it.
    pub(crate) fn mirror(buildah: &Buildah) -> Self {
        let mirror = Self::start(5000, json!({}));
        push(buildah, BUSY, "127.0.0.1:5000/library/busy", "");
        mirror
    }

    /// `config` is its configuration, without what all have.
    pub(crate) fn start(port: u16, mut config: Value) -> Self {
        let dir = TempDir::new().unwrap();
        config["version"] = "0.1".into();
        config["http"]["addr"] = format!(":{port}").into();
        config["log"]["level"] = "error".into();
        config["storage"]["filesystem"]["rootdirectory"] = json!(dir.path());
        let file = dir.path().join("config.yml");
        std::fs::write(&file, config.to_string()).unwrap();
        let daemon = Daemon::start(
            Command::new(setting("HEARTH_TEST_REGISTRY").unwrap()).arg("serve").arg(file),
            port,
        );
        Self { daemon, dir }
    }

    /// Where it keeps a blob or a manifest.
    pub(crate) fn file(&self, digest: &str) -> PathBuf {
        let hash = digest.trim_start_matches("sha256:");
        self.dir.path().join(format!("docker/registry/v2/blobs/sha256/{}/{hash}/data", &hash[..2]))
    }
}

/// Returns the digest of its manifest.
pub(crate) fn push(buildah: &Buildah, image: &str, to: &str, options: &str) -> String {
    let digest = tempfile::NamedTempFile::new().unwrap();
    let options = format!("--tls-verify=false --digestfile {} {options}", digest.path().display());
    buildah.run(Path::new("/"), &format!("push {options} {image} docker://{to}")).unwrap();
    std::fs::read_to_string(digest).unwrap()
}
