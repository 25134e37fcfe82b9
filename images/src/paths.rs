//! Paths inside a tree that is not the host's: an image, or a build context.

use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};

/// The kernel's own limit.
const MAX_LINKS: usize = 40;
/// With a store's own path before it, this is still within the kernel's limit.
const MAX_BYTES: usize = 3072;
const MAX_DEPTH: usize = 256;

pub(crate) fn check_length(path: &Path) -> Result<()> {
    let start = || path.to_string_lossy().chars().take(80).collect::<String>();
    ensure!(
        path.as_os_str().len() <= MAX_BYTES && path.iter().count() <= MAX_DEPTH,
        "the path {:?}... has more than {MAX_BYTES} bytes or {MAX_DEPTH} levels",
        start()
    );
    Ok(())
}

/// Drops `.`, `..` and the leading slash by text alone. The root is the empty path, and is its
/// own parent.
pub(crate) fn clean(path: impl AsRef<Path>) -> PathBuf {
    let mut clean = PathBuf::new();
    for component in path.as_ref().components() {
        match component {
            Component::Normal(name) => clean.push(name),
            Component::ParentDir => drop(clean.pop()),
            _ => {}
        }
    }
    clean
}

/// Like [`clean`], but follows every symbolic link, which `read_link` names. It cannot leave the
/// tree, whatever the links say.
pub(crate) fn resolve(
    path: &Path,
    mut read_link: impl FnMut(&Path) -> Result<Option<PathBuf>>,
) -> Result<PathBuf> {
    let (mut resolved, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
    loop {
        let mut components = rest.components();
        let Some(first) = components.next() else { return Ok(resolved) };
        let mut next = components.as_path().to_owned();
        match first {
            Component::RootDir => resolved.clear(),
            Component::ParentDir => drop(resolved.pop()),
            Component::Normal(name) => {
                resolved.push(name);
                check_length(&resolved)?;
                if let Some(target) = read_link(&resolved)? {
                    links += 1;
                    ensure!(links <= MAX_LINKS, "{path:?} leads through too many symbolic links");
                    resolved.pop();
                    next = target.join(next);
                }
            }
            _ => {}
        }
        rest = next;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn follow(path: &str, links: &[(&str, &str)]) -> Result<PathBuf> {
        let target = |at: &Path| links.iter().find(|link| at == link.0).map(|link| link.1.into());
        resolve(path.as_ref(), |at| Ok(target(at)))
    }

    #[test]
    fn links_are_followed_as_if_the_tree_were_the_root() {
        let links = [("bin", "usr/bin"), ("usr/bin/sh", "/opt/../../../dash")];
        assert_eq!(follow("/bin/../lib", &links).unwrap(), Path::new("usr/lib"));
        assert_eq!(follow("bin/sh", &links).unwrap(), Path::new("dash"));
        assert!(follow("a", &[("a", "a")]).is_err());
    }

    proptest! {
        #[test]
        fn no_path_leaves_the_tree(path in "[ab./]{0,12}", target in "[ab./]{1,12}") {
            for inside in [clean(&path)].into_iter().chain(follow(&path, &[("a", &target)])) {
                prop_assert!(inside.components().all(|it| matches!(it, Component::Normal(_))));
            }
        }
    }
}
