//! What is known of a layer without reading its files.

use std::path::Path;

use serde::{Deserialize, Serialize};

const LONGEST_LIST: usize = 20;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Notes {
    /// Of all its files together.
    pub(crate) bytes: u64,
    /// What it was meant to hold, and does not.
    pub(crate) omissions: List,
    /// The extended attributes that it holds.
    pub(crate) attributes: List,
}

impl Notes {
    pub(super) const FILE: &str = "notes.json";
}

/// In words for a build's log.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct List(pub(crate) Vec<String>);

impl List {
    pub(super) fn add(&mut self, what: String) {
        match self.0.len() {
            ..LONGEST_LIST => self.0.push(what),
            LONGEST_LIST => self.0.push("more of the kind".into()),
            _ => {}
        }
    }

    pub(super) fn add_attribute(&mut self, name: &str, path: &Path) {
        self.add(format!("the attribute {name} of /{}", path.display()));
    }
}
