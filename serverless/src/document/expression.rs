//! The syntax of the Framework's variables: `${source(parameter):address, fallback}`.

use anyhow::{Context, Result, ensure};

use super::node::Kind;

const MOST_NESTING: usize = 32;

pub(super) type Template = Vec<Part>;

#[derive(Debug)]
pub(super) enum Part {
    Text(String),
    /// The first of these that has a value counts.
    Variable(Vec<Choice>),
}

#[derive(Debug)]
pub(super) enum Choice {
    Source {
        name: String,
        parameter: Template,
        address: Template,
    },
    /// In quotes, or a variable of its own.
    Nested(Template),
    Literal(Kind),
}

pub(super) fn parse(text: &str) -> Result<Template> {
    Reader { rest: text, nesting: 0 }.template(&[])
}

struct Reader<'a> {
    rest: &'a str,
    nesting: usize,
}

impl<'a> Reader<'a> {
    /// Stops before any of `ends`.
    fn template(&mut self, ends: &[char]) -> Result<Template> {
        let (mut parts, mut text) = (Vec::new(), String::new());
        while let Some(character) = self.rest.chars().next().filter(|it| !ends.contains(it)) {
            if self.rest.strip_prefix('\\').is_some_and(begins_variable) {
                text.push('$');
                self.rest = &self.rest[r"\$".len()..];
            } else if begins_variable(self.rest) {
                parts.extend((!text.is_empty()).then(|| Part::Text(std::mem::take(&mut text))));
                parts.push(self.variable()?);
            } else {
                text.push(character);
                self.rest = &self.rest[character.len_utf8()..];
            }
        }
        text.truncate(if ends.contains(&',') { text.trim_end().len() } else { text.len() });
        parts.extend((!text.is_empty()).then_some(Part::Text(text)));
        Ok(parts)
    }

    fn variable(&mut self) -> Result<Part> {
        self.nesting += 1;
        ensure!(self.nesting <= MOST_NESTING, "variables are nested more than {MOST_NESTING} deep");
        self.take("${");
        let mut choices = vec![self.choice()?];
        while self.take(",") {
            choices.push(self.choice()?);
        }
        ensure!(self.rest.starts_with('}'), "a variable has no closing brace");
        (self.rest, self.nesting) = (&self.rest[1..], self.nesting - 1);
        Ok(Part::Variable(choices))
    }

    fn choice(&mut self) -> Result<Choice> {
        if let Some(name) = source_name(self.rest) {
            self.take(name);
            let (mut parameter, mut address) = (Vec::new(), Vec::new());
            if self.take("(") {
                parameter = self.value(&[')'])?;
                ensure!(self.take(")"), "{name}( has no closing bracket");
            }
            if self.take(":") {
                address = self.value(&[',', '}'])?;
            }
            return Ok(Choice::Source { name: name.into(), parameter, address });
        }
        if self.rest.starts_with(['\'', '"', '$']) {
            return self.value(&[',', '}']).map(Choice::Nested);
        }
        let word;
        (word, self.rest) =
            self.rest.split_at(self.rest.find([',', '}']).unwrap_or(self.rest.len()));
        let literal = match word.trim_end() {
            "null" => Some(Kind::Null),
            word => word.parse().map(Kind::Boolean).ok().or(word.parse().map(Kind::Number).ok()),
        };
        literal.map(Choice::Literal).with_context(|| format!("the fallback {word:?} needs quotes"))
    }

    /// In quotes or not.
    fn value(&mut self, ends: &[char]) -> Result<Template> {
        let Some(quote) = self.rest.chars().next().filter(|it| matches!(it, '\'' | '"')) else {
            return self.template(ends);
        };
        self.rest = &self.rest[1..];
        let template = self.template(&[quote])?;
        ensure!(self.take(quote.encode_utf8(&mut [0])), "a quote is not closed");
        Ok(template)
    }

    /// With any spaces after it.
    fn take(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest.trim_start()).is_some()
    }
}

/// `${AWS::Region}` and `${Bucket.Arn}` are CloudFormation's, and stay as they are.
fn begins_variable(text: &str) -> bool {
    text.strip_prefix("${").is_some_and(|rest| source_name(rest.trim_start()).is_some())
}

fn source_name(text: &str) -> Option<&str> {
    let (name, rest) = text.split_at(text.find(|it: char| !it.is_ascii_alphanumeric())?);
    let is_name = name.starts_with(|it: char| it.is_ascii_alphabetic());
    (is_name && rest.starts_with([':', '(']) && !rest.starts_with("::")).then_some(name)
}
