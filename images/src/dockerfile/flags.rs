//! Named options: the `--name=value` words that open an instruction, and the fields of a mount.

use anyhow::{Context, Result, bail, ensure};

/// Each is taken out as it is read, so that what nobody asked for can be refused.
pub(super) struct Flags(Vec<(String, Option<String>)>);

impl Flags {
    /// Returns the text after them too. Quotes are removed, and variables are left for later.
    pub(super) fn read(mut text: &str) -> Result<(Self, &str)> {
        let mut words = Vec::new();
        while let Some(rest) = text.strip_prefix("--") {
            let (mut rest, mut word, mut quote) = (rest.chars(), String::new(), None);
            while let Some(next) = rest.next().filter(|it| quote.is_some() || !it.is_whitespace()) {
                match next {
                    '"' | '\'' if quote.is_none() => quote = Some(next),
                    _ if quote == Some(next) => quote = None,
                    '\\' => word.extend(rest.next()),
                    _ => word.push(next),
                }
            }
            ensure!(quote.is_none(), "a quote is never closed");
            text = rest.as_str().trim_start();
            if word.is_empty() {
                break;
            }
            words.push(word);
        }
        Ok((Self::of(words.iter().map(String::as_str)), text))
    }

    pub(super) fn of<'a>(words: impl Iterator<Item = &'a str>) -> Self {
        let pairs = words.map(|word| match word.split_once('=') {
            Some((name, value)) => (name.to_lowercase(), Some(value.into())),
            None => (word.to_lowercase(), None),
        });
        Self(pairs.collect())
    }

    pub(super) fn all(&mut self, name: &str) -> Result<Vec<String>> {
        let values = self.0.extract_if(.., |it| it.0 == name);
        values.map(|it| it.1.with_context(|| format!("{name} needs a value"))).collect()
    }

    pub(super) fn one(&mut self, name: &str) -> Result<Option<String>> {
        let mut values = self.all(name)?;
        ensure!(values.len() <= 1, "{name} is given twice");
        Ok(values.pop())
    }

    /// The value under any of several names for the same thing.
    pub(super) fn any(&mut self, names: &[&str]) -> Result<Option<String>> {
        names.iter().try_fold(None, |found, name| Ok(self.one(name)?.or(found)))
    }

    pub(super) fn switch(&mut self, name: &str) -> Result<Option<bool>> {
        let Some((_, value)) = self.0.extract_if(.., |it| it.0 == name).last() else {
            return Ok(None);
        };
        match value.map(|it| it.to_lowercase()).as_deref() {
            None | Some("true" | "1") => Ok(Some(true)),
            Some("false" | "0") => Ok(Some(false)),
            Some(other) => bail!("{name} is true or false, not {other:?}"),
        }
    }

    pub(super) fn first_left(&self) -> Option<&str> {
        self.0.first().map(|(name, _)| name.as_str())
    }

    pub(super) fn refuse_the_rest(self) -> Result<()> {
        self.first_left().map_or(Ok(()), |name| bail!("--{name} is not supported here"))
    }
}
