//! What `cargo xtask fuzz` feeds here. Each panics if a reader has broken its promise.

use std::path::Path;

use hearth_protocol::guest::User;

use crate::copy::ModeChange;
use crate::dockerfile::{self, Budget, Words};
use crate::layer::Dialect;
use crate::{Ignore, LayerStore};

/// A Dockerfile, and each of the small languages in and beside one.
pub fn dockerfile(text: &str) {
    let read = |text: &str| dockerfile::parse("F", text).map_err(|error| error.to_string());
    if read(text).is_ok() && !text.contains('\r') {
        assert_eq!(read(text), read(&text.replace('\n', "\r\n")));
    }
    let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
    let variables = [("A".into(), rest.into())].into();
    let words = Words { escape: '\\', variables: &variables, budget: &Budget::default() };
    let _ = (words.expand(first), words.expand_document(first));
    let _ = Ignore::parse(first).map(|it| it.excludes(Path::new(rest)));
    let _ = User::resolve(first, rest, rest);
    if let Ok(change) = first.parse::<ModeChange>() {
        assert!(change.apply(0o755, true) <= 0o7777);
    }
}

/// A tar archive, which must make nothing in the empty folder `dir` but the store.
pub fn layer(archive: &[u8], dir: &Path) {
    let store = dir.join("store");
    let layer = LayerStore::at(store.clone()).unpack_as(Dialect::Oci, archive);
    let count = |dir: &Path| dir.read_dir().map_or(0, Iterator::count);
    assert_eq!(
        [dir, &store, &store.join("staging")].map(count),
        [1, 1 + usize::from(layer.is_ok()), 0]
    );
}
