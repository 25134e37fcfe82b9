//! Gives a template its value, one level deep. What is inside a map waits until it is read.

use anyhow::{Context, Result, bail, ensure};

use super::Document;
use super::expression::{self, Choice, Part};
use super::node::{Kind, Node};

/// Of variables that each lead to the next.
const LONGEST_CHAIN: usize = 64;
const MOST_TEXT_MIB: usize = 1;

/// A value, or what to say of there being none.
pub(super) type Found = Result<Kind, String>;

impl Document {
    /// The result is never a template.
    pub(super) fn resolve(&self, node: &Node) -> Result<Kind> {
        let Kind::Template(text) = &node.kind else { return Ok(node.kind.clone()) };
        if let Some(known) = self.variables.borrow().get(text) {
            return known.clone().with_context(|| format!("{text} depends on itself"));
        }
        ensure!(
            self.depth.get() < LONGEST_CHAIN,
            "more than {LONGEST_CHAIN} variables lead to each other"
        );
        self.variables.borrow_mut().insert(text.clone(), None);
        self.depth.update(|depth| depth + 1);
        let kind = expression::parse(text)
            .and_then(|parts| self.fill(&parts)?.map_err(anyhow::Error::msg));
        self.depth.update(|depth| depth - 1);
        match &kind {
            Ok(kind) => self.variables.borrow_mut().insert(text.clone(), Some(kind.clone())),
            Err(_) => self.variables.borrow_mut().remove(text),
        };
        kind
    }

    /// What is at a path of keys below `start`, if anything.
    pub(super) fn descend<'k>(
        &self,
        start: &Node,
        keys: impl IntoIterator<Item = &'k str>,
    ) -> Result<Option<Kind>> {
        let mut kind = self.resolve(start)?;
        for key in keys {
            let Some(child) = kind.child(key) else { return Ok(None) };
            kind = self.resolve(child)?;
        }
        Ok(Some(kind).filter(|it| !matches!(it, Kind::Null)))
    }

    /// A variable that stands alone keeps its type.
    fn fill(&self, parts: &[Part]) -> Result<Found> {
        if let [Part::Variable(choices)] = parts {
            return self.choose(choices);
        }
        let mut text = String::new();
        for part in parts {
            match part {
                Part::Text(more) => text += more,
                Part::Variable(choices) => match self.choose(choices)? {
                    Ok(kind) => {
                        text += &kind
                            .as_text()
                            .context("a variable inside text is null, a list or a map")?
                    }
                    missing => return Ok(missing),
                },
            }
            ensure!(
                text.len() <= MOST_TEXT_MIB << 20,
                "its value is larger than {MOST_TEXT_MIB} MiB"
            );
        }
        Ok(Ok(Kind::Text(text.into())))
    }

    fn choose(&self, choices: &[Choice]) -> Result<Found> {
        let mut reasons = Vec::new();
        for choice in choices {
            let found = match choice {
                Choice::Literal(kind) => Ok(kind.clone()),
                Choice::Nested(parts) => self.fill(parts)?,
                Choice::Source { name, parameter, address } => {
                    self.look_up(name, &self.fill_text(parameter)?, &self.fill_text(address)?)?
                }
            };
            match found {
                Err(reason) => reasons.push(reason),
                found => return Ok(found),
            }
        }
        Ok(Err(reasons.join(", and ")))
    }

    fn fill_text(&self, parts: &[Part]) -> Result<String> {
        match self.fill(parts)? {
            Ok(kind) => {
                kind.as_text().context("a variable inside a variable is null, a list or a map")
            }
            Err(reason) => bail!(reason),
        }
    }
}
