//! A small language for what a JSON value must look like, with AWS's words for each way to fail.

use std::sync::OnceLock;

use regex::Regex;
use serde_json::{Map, Value};

use crate::error::{Result, invalid};

/// How many violations an answer lists, and how much of each value it quotes.
const MOST_VIOLATIONS: usize = 20;
const QUOTED_CHARACTERS: usize = 1024;

/// An operation's members, from its path, its query and its body alike.
pub(crate) struct Input(pub(super) &'static [&'static [Member]]);

#[derive(Clone, Copy)]
pub(super) struct Member {
    pub(super) name: &'static str,
    pub(super) is_required: bool,
    pub(super) shape: &'static Shape,
}

pub(super) enum Shape {
    Boolean,
    Text(Bounds, Option<&'static Pattern>),
    Integer(Bounds),
    Enum(&'static [&'static str]),
    List(Bounds, &'static Shape),
    Map(Bounds, &'static Shape, &'static Shape),
    Structure(&'static [Member]),
    /// A structure of which exactly one member is set.
    Union(&'static [Member]),
}

#[derive(Clone, Copy)]
pub(super) struct Bounds(pub(super) i64, pub(super) i64);

pub(super) const UNBOUNDED: i64 = i32::MAX as i64;
pub(super) static ANY_TEXT: Shape = Shape::Text(at_least(0), None);

pub(super) const fn at_least(least: i64) -> Bounds {
    Bounds(least, UNBOUNDED)
}

pub(super) const fn required(name: &'static str, shape: &'static Shape) -> Member {
    Member { name, is_required: true, shape }
}

pub(super) const fn optional(name: &'static str, shape: &'static Shape) -> Member {
    Member { name, is_required: false, shape }
}

pub(super) struct Pattern {
    pub(super) text: &'static str,
    compiled: OnceLock<Regex>,
}

impl Pattern {
    pub(super) const fn new(text: &'static str) -> Self {
        Self { text, compiled: OnceLock::new() }
    }

    fn matches(&self, text: &str) -> bool {
        let compile =
            || Regex::new(&format!("^(?:{})$", self.text)).expect("the model's patterns are valid");
        self.compiled.get_or_init(compile).is_match(text)
    }
}

impl Input {
    pub(super) fn members(&self) -> impl Iterator<Item = &Member> {
        self.0.iter().copied().flatten()
    }

    /// A path and a query hold only text, even for a number, and repeat the name of a list.
    pub(crate) fn add_parameter(&self, members: &mut Map<String, Value>, name: &str, text: String) {
        let Some(member) = self.members().find(|it| it.name.eq_ignore_ascii_case(name)) else {
            return;
        };
        match (member.shape, members.entry(member.name).or_insert(Value::Null)) {
            (Shape::List(..), Value::Array(items)) => items.push(text.into()),
            (Shape::List(..), value) => *value = vec![text].into(),
            (Shape::Integer(_), value) => {
                *value = text.parse::<i64>().map_or_else(|_| text.into(), Value::from)
            }
            (_, value) => *value = text.into(),
        }
    }

    pub(crate) fn check(&self, input: &Map<String, Value>) -> Result<()> {
        let mut violations = Violations::default();
        violations.members("", self.members(), input);
        let Violations { count, listed } = violations;
        match count {
            0 => Ok(()),
            1 => Err(invalid(format!("1 validation error detected: {}", listed[0]))),
            _ => Err(invalid(format!("{count} validation errors detected: {}", listed.join("; ")))),
        }
    }
}

#[derive(Default)]
struct Violations {
    count: usize,
    listed: Vec<String>,
}

impl Violations {
    fn members<'a>(
        &mut self,
        prefix: &str,
        members: impl Iterator<Item = &'a Member>,
        object: &Map<String, Value>,
    ) {
        for Member { name, is_required, shape } in members {
            // AWS begins each name in lower case here, whatever the API's own spelling.
            let at = format!("{prefix}{}{}", name[..1].to_lowercase(), &name[1..]);
            match object.get(*name).unwrap_or(&Value::Null) {
                Value::Null if *is_required => self.add(&at, &Value::Null, "not be null"),
                Value::Null => {}
                value => self.value(&at, shape, value),
            }
        }
    }

    fn value(&mut self, at: &str, shape: &Shape, value: &Value) {
        match (shape, value) {
            (Shape::Text(bounds, pattern), Value::String(text)) => {
                self.bounds(at, value, "length", text.chars().count() as i64, *bounds);
                if let Some(pattern) = pattern.filter(|pattern| !pattern.matches(text)) {
                    self.add(
                        at,
                        value,
                        &format!("satisfy regular expression pattern: {}", pattern.text),
                    );
                }
            }
            (Shape::Integer(bounds), Value::Number(number)) if !number.is_f64() => {
                self.bounds(
                    at,
                    value,
                    "value",
                    number.as_f64().unwrap_or_default() as i64,
                    *bounds,
                );
            }
            (Shape::Enum(allowed), Value::String(text)) if !allowed.contains(&text.as_str()) => {
                self.add(at, value, &format!("satisfy enum value set: [{}]", allowed.join(", ")));
            }
            (Shape::List(bounds, item_shape), Value::Array(items)) => {
                self.bounds(at, value, "length", items.len() as i64, *bounds);
                for (item, number) in items.iter().zip(1..) {
                    self.value(&format!("{at}.{number}.member"), item_shape, item);
                }
            }
            (Shape::Map(bounds, key_shape, value_shape), Value::Object(entries)) => {
                self.bounds(at, value, "length", entries.len() as i64, *bounds);
                for (key, entry) in entries {
                    self.value(&format!("{at}.key"), key_shape, &key.as_str().into());
                    self.value(&format!("{at}.value"), value_shape, entry);
                }
            }
            (Shape::Structure(members), Value::Object(object)) => {
                self.members(&format!("{at}."), members.iter(), object);
            }
            (Shape::Union(members), Value::Object(object)) => {
                if object.len() != 1 || !members.iter().any(|it| object.contains_key(it.name)) {
                    self.add(at, value, "have exactly one known member set");
                }
                self.members(&format!("{at}."), members.iter(), object);
            }
            (Shape::Enum(_), Value::String(_)) | (Shape::Boolean, Value::Bool(_)) => {}
            _ => self.add(at, value, "be of the type that the model gives"),
        }
    }

    fn bounds(
        &mut self,
        at: &str,
        value: &Value,
        measure: &str,
        actual: i64,
        Bounds(least, most): Bounds,
    ) {
        if actual < least {
            self.add(at, value, &format!("have {measure} greater than or equal to {least}"));
        } else if actual > most {
            self.add(at, value, &format!("have {measure} less than or equal to {most}"));
        }
    }

    fn add(&mut self, at: &str, value: &Value, rule: &str) {
        self.count += 1;
        if self.count > MOST_VIOLATIONS {
            return;
        }
        let quote =
            |text: &str| format!("'{}'", text.chars().take(QUOTED_CHARACTERS).collect::<String>());
        let value = match value {
            Value::Null => "null".into(),
            Value::String(text) => quote(text),
            Value::Array(items) => {
                let items = items
                    .iter()
                    .take(QUOTED_CHARACTERS)
                    .map(|it| it.as_str().map_or_else(|| it.to_string(), String::from));
                quote(&format!("[{}]", items.collect::<Vec<_>>().join(", ")))
            }
            other => quote(&other.to_string()),
        };
        self.listed.push(format!(
            "Value {value} at '{at}' failed to satisfy constraint: Member must {rule}"
        ));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::model::inputs::{CREATE_IMAGE, RUN_MICROVM};

    #[test]
    fn violations_are_reported_together_in_awss_words() {
        let input = json!({ "name": "bad name!", "baseImageArn": "a", "codeArtifact": { "uri": "s3://b/k" } });
        assert_eq!(
            CREATE_IMAGE.check(input.as_object().unwrap()).unwrap_err().message,
            "2 validation errors detected: \
             Value null at 'buildRoleArn' failed to satisfy constraint: Member must not be null; \
             Value 'bad name!' at 'name' failed to satisfy constraint: \
             Member must satisfy regular expression pattern: [a-zA-Z0-9-_]+"
        );
    }

    #[test]
    fn the_payload_is_measured_in_code_points() {
        let fits = |count| {
            let input = json!({ "imageIdentifier": "a", "runHookPayload": "🔥".repeat(count) });
            RUN_MICROVM.check(input.as_object().unwrap()).is_ok()
        };
        assert_eq!((fits(4096), fits(4097)), (true, false));
    }
}
