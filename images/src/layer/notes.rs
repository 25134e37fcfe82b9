//! What is known of a layer without reading its files.

use std::path::Path;

use serde::{Deserialize, Serialize};

const LONGEST_LIST: usize = 20;
const MOST_FRAGILE: usize = 10_000;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Notes {
    /// Of all its files together.
    pub(crate) bytes: u64,
    /// What it was meant to hold, and does not.
    pub(crate) omissions: List,
    /// What gVisor cannot keep of it: its extended attributes, and all beyond the `fragile` list.
    pub(crate) attributes: List,
    /// One of its hard links.
    pub(crate) link: Option<String>,
    /// Its FIFOs, and what is setuid or setgid. See [`Shield`](hearth_protocol::guest::Shield).
    pub(super) fragile: Vec<String>,
}

impl Notes {
    pub(super) const FILE: &str = "notes.json";

    pub(super) fn add_fragile(&mut self, path: &Path) {
        match self.fragile.len() {
            ..MOST_FRAGILE => self.fragile.push(format!("/{}", path.display())),
            _ => self
                .attributes
                .add(format!("the special mode of /{}, once it changes", path.display())),
        }
    }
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
