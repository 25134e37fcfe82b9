//! A value, and where it is written. Clones share all that is inside.

use std::fmt;
use std::rc::Rc;

use indexmap::IndexMap;
use serde_json::{Number, Value};

#[derive(Clone, Debug)]
pub(super) struct Node {
    /// That of its key, if it has one.
    pub(super) origin: Origin,
    pub(super) kind: Kind,
}

#[derive(Clone, Debug)]
pub(super) struct Origin {
    pub(super) file: Rc<str>,
    /// Zero if it is not known.
    pub(super) line: usize,
}

#[derive(Clone, Debug)]
pub(super) enum Kind {
    Null,
    Boolean(bool),
    Number(Number),
    Text(Rc<str>),
    /// Text that has variables in it, or may have.
    Template(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<IndexMap<String, Node>>),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.file),
            line => write!(f, "{} line {line}", self.file),
        }
    }
}

impl Kind {
    pub(super) fn written(text: &str) -> Self {
        if text.contains("${") { Self::Template(text.into()) } else { Self::Text(text.into()) }
    }

    /// `None` for what is no single value.
    pub(super) fn as_text(&self) -> Option<String> {
        match self {
            Self::Boolean(value) => Some(value.to_string()),
            // As JavaScript writes it, so 2.0 is 2.
            Self::Number(number) if number.is_f64() => number.as_f64().map(|it| it.to_string()),
            Self::Number(number) => Some(number.to_string()),
            Self::Text(text) => Some(text.to_string()),
            Self::Null | Self::Template(_) | Self::List(_) | Self::Map(_) => None,
        }
    }

    pub(super) fn child(&self, name: &str) -> Option<&Node> {
        match self {
            Self::Map(entries) => entries.get(name),
            Self::List(items) => items.get(name.parse::<usize>().ok()?),
            _ => None,
        }
    }
}

impl Node {
    pub(super) fn nothing_in(file: &str) -> Self {
        Self { origin: Origin { file: file.into(), line: 0 }, kind: Kind::Null }
    }

    /// Each part gets the origin of the same part of `written`, or of the nearest that is there.
    pub(super) fn of_json(value: &Value, written: &Self) -> Self {
        let here = Self { origin: written.origin.clone(), kind: Kind::Null };
        let part =
            |name: &str, value| Self::of_json(value, written.kind.child(name).unwrap_or(&here));
        let kind = match value {
            Value::Null => Kind::Null,
            Value::Bool(value) => Kind::Boolean(*value),
            Value::Number(number) => Kind::Number(number.clone()),
            Value::String(text) => Kind::Text(text.as_str().into()),
            Value::Array(items) => Kind::List(
                items.iter().enumerate().map(|(at, it)| part(&at.to_string(), it)).collect(),
            ),
            Value::Object(entries) => Kind::Map(Rc::new(
                entries.iter().map(|(key, it)| (key.clone(), part(key, it))).collect(),
            )),
        };
        Self { kind, ..here }
    }
}
