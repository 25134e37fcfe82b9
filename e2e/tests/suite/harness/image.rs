//! All that makes up an image, as lines of text that can be compared.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hearth_e2e::{Buildah, sh};
use serde_json::Value;
use tempfile::TempDir;
use walkdir::WalkDir;

use super::World;

/// Those of buildah's settings that an image of Hearth's has too. The rest are a container's.
const SETTINGS: &str = "Env Entrypoint Cmd WorkingDir User Shell OnBuild Volumes Labels ExposedPorts StopSignal Healthcheck";

/// A line for each file and each setting.
pub(crate) struct Contents(pub(crate) BTreeSet<String>);

impl World {
    /// Of the image that was built last, as the kernel merges its layers.
    pub(crate) fn contents(&self) -> Contents {
        let templates = self.agent_dir("templates");
        let manifests = self
            .listing("templates")
            .into_iter()
            .map(|it| templates.join(it).join("template.json"));
        let newest = manifests.max_by_key(|it| it.metadata().unwrap().modified().unwrap()).unwrap();
        let manifest: Value = serde_json::from_slice(&fs::read(newest).unwrap()).unwrap();
        let layers = manifest["layers"].as_array().unwrap().iter().rev();
        let trees: String = layers.map(|id| format!("{}/tree:", id.as_str().unwrap())).collect();

        let (store, dir) = (self.agent_dir("layers").join(self.account()), TempDir::new().unwrap());
        let (root, empty) = (dir.path().join("root"), dir.path().join("empty"));
        sh(&format!(
            "mkdir {root:?} {empty:?}; cd {store:?}; mount -t overlay -o lowerdir={trees}{empty:?} overlay {root:?}"
        ))
        .unwrap();
        let contents = Contents::of(&root, &manifest["config"]);
        sh(&format!("umount {root:?}")).unwrap();
        contents
    }
}

impl Contents {
    pub(crate) fn in_buildah(buildah: &Buildah, image: &str) -> Self {
        let run = |arguments: String| buildah.run(Path::new("/"), &arguments).unwrap();
        let image_json: Value = run(format!("inspect --type image {image}")).parse().unwrap();
        let container = run(format!("from --pull-never {image}"));
        Self::of(run(format!("mount {container}")).as_ref(), &image_json["Docker"]["config"])
    }

    /// Nothing if they are the same.
    pub(crate) fn differences(&self, expected: &Self) -> String {
        let extra = self.0.difference(&expected.0).map(|line| format!("+ {line}\n"));
        extra.chain(expected.0.difference(&self.0).map(|line| format!("- {line}\n"))).collect()
    }

    /// Whether one of its lines has `text` in it.
    pub(crate) fn mentions(&self, text: &str) -> bool {
        self.0.iter().any(|line| line.contains(text))
    }

    fn of(root: &Path, config: &Value) -> Self {
        let (mut lines, mut first_names) = (BTreeSet::new(), HashMap::new());
        for entry in WalkDir::new(root).min_depth(1).sort_by_file_name() {
            let (path, metadata) =
                entry.map(|it| (it.path().to_owned(), it.metadata().unwrap())).unwrap();
            let name = Path::new("/").join(path.strip_prefix(root).unwrap());
            let mut line =
                format!("{name:?} {:o} {}:{}", metadata.mode(), metadata.uid(), metadata.gid());
            if metadata.is_symlink() {
                line += &format!(" to {:?}", fs::read_link(&path).unwrap());
            } else if metadata.is_file() {
                line += &content(&fs::read(&path).unwrap());
                let first =
                    first_names.entry((metadata.dev(), metadata.ino())).or_insert(name.clone());
                if *first != name {
                    line += &format!(" linked with {first:?}");
                }
            }
            lines.insert(line + &xattrs(&path));
        }
        for name in SETTINGS.split(' ') {
            match &config[name] {
                Value::Array(variables) if name == "Env" => {
                    lines.extend(variables.iter().map(|it| format!("Env {it}")));
                }
                Value::Object(check) if name == "Healthcheck" => {
                    let given = check.iter().filter(|(_, value)| **value != 0);
                    lines.extend(given.map(|(part, value)| format!("{name} {part} {value}")));
                }
                value if ["null", "\"\"", "[]", "{}"].contains(&&*value.to_string()) => {}
                value => drop(lines.insert(format!("{name} {value}"))),
            }
        }
        Self(lines)
    }
}

fn content(bytes: &[u8]) -> String {
    match bytes.len() {
        ..2000 => format!(" \"{}\"", bytes.escape_ascii()),
        _ => format!(" {}", blake3::hash(bytes)),
    }
}

fn xattrs(path: &Path) -> String {
    let (mut list, mut value) = ([0; 1024], [0; 1024]);
    let length = rustix::fs::llistxattr(path, &mut list).unwrap();
    let names =
        BTreeSet::from_iter(str::from_utf8(&list[..length]).unwrap().split_terminator('\0'));
    let describe = |name: &str| {
        let length = rustix::fs::lgetxattr(path, name, &mut value).unwrap();
        format!(" {name}={}", value[..length].escape_ascii())
    };
    names.into_iter().map(describe).collect()
}
