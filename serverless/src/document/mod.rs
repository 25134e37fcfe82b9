//! A configuration file, with the variables in it resolved only as far as something reads them.
//!
//! So a variable that Hearth cannot resolve stops nothing, in a part that Hearth has no use for.

mod cursor;
mod dotenv;
mod expression;
mod node;
mod sources;
mod variables;
mod yaml;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use hearth_protocol::AccountId;
use serde_json::Value;

pub(crate) use self::cursor::{At, suggestion};
use self::node::{Kind, Node};

/// What variables take from outside the files.
#[derive(Clone, Default)]
pub(crate) struct Inputs {
    /// By the names of the command's flags.
    pub(crate) options: BTreeMap<String, String>,
    pub(crate) parameters: BTreeMap<String, String>,
    pub(crate) environment: HashMap<String, String>,
    pub(crate) account: Option<AccountId>,
}

pub(crate) struct Document {
    pub(crate) dir: PathBuf,
    pub(crate) inputs: Inputs,
    root: Node,
    /// The main file's, as it is written.
    text: String,
    /// By their text. `None` while one is being resolved.
    variables: RefCell<HashMap<Rc<str>, Option<Kind>>>,
    depth: std::cell::Cell<usize>,
    /// Those that have been asked for, even in vain.
    files: RefCell<BTreeMap<PathBuf, Option<Node>>>,
}

impl Document {
    /// `resolved` is the file's content as the Framework has resolved it. Then the file itself
    /// only gives the lines for messages.
    pub(crate) fn read(file: &Path, resolved: Option<&Value>, inputs: Inputs) -> Result<Self> {
        let name = file.file_name().context("the configuration is not a file")?.to_string_lossy();
        let text = yaml::read_text(file)?;
        let root = match (yaml::parse(&name, &text), resolved) {
            (written, None) => written?,
            (written, Some(value)) => {
                Node::of_json(value, &written.unwrap_or(Node::nothing_in(&name)))
            }
        };
        // What the Framework has read is not known, but most of it is named here.
        let named = included(&text)
            .filter(|_| resolved.is_some())
            .map(|name| file.with_file_name("").join(name));
        let files = named.chain([file.to_owned()]).map(|path| (path, None)).collect();
        Ok(Self {
            dir: file.with_file_name(""),
            inputs,
            root,
            text,
            variables: RefCell::default(),
            depth: Default::default(),
            files: RefCell::new(files),
        })
    }

    /// All that the values read so far depend on.
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        self.files.borrow().keys().cloned().collect()
    }

    /// Whether the file, or one that it includes, has `words` in it. `None` if that depends on a
    /// file whose name has a variable in it.
    pub(crate) fn mentions(&self, words: &str) -> Option<bool> {
        let (mut texts, mut seen, mut is_sure) = (vec![self.text.clone()], HashSet::new(), true);
        while let Some(text) = texts.pop() {
            if text.contains(words) {
                return Some(true);
            }
            for name in included(&text).filter(|name| seen.insert(name.to_string())) {
                is_sure &= !name.contains("${");
                texts.extend(yaml::read_text(&self.dir.join(name)));
            }
        }
        is_sure.then_some(false)
    }

    pub(crate) fn set_account(&mut self, account: AccountId) {
        self.inputs.account = Some(account);
        self.variables.get_mut().clear();
    }

    pub(crate) fn stage(&self) -> Result<String> {
        self.setting("stage", "dev")
    }

    pub(crate) fn region(&self) -> Result<String> {
        self.setting("region", "us-east-1")
    }

    /// What the user has supplied for a reference to something outside Hearth.
    pub(crate) fn supplied(&self, name: &str) -> Result<Option<At<'_>>> {
        self.root().find(&["custom", "hearth", "references", name])
    }

    fn setting(&self, name: &str, default: &str) -> Result<String> {
        if let Some(given) = self.inputs.options.get(name) {
            return Ok(given.clone());
        }
        self.root().find(&["provider", name])?.map_or(Ok(default.into()), |it| it.text())
    }
}

/// The names in its `${file(...)}`, as they are written.
fn included(text: &str) -> impl Iterator<Item = &str> {
    text.split("${file(")
        .skip(1)
        .filter_map(|rest| Some(rest.split_once(')')?.0.trim_matches([' ', '\'', '"'])))
}

/// Ends a message about a reference that has no value.
pub(crate) fn how_to_supply(name: &str) -> String {
    format!("To supply its value, add {name:?} to the map custom.hearth.references")
}

#[cfg(test)]
mod tests;
