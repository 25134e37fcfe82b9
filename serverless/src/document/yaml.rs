//! YAML, and so JSON too, as the Framework reads it: with merge keys and CloudFormation's tags.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};
use indexmap::IndexMap;
use serde_json::Number;

use super::node::{Kind, Node, Origin};

const MOST_MIB: u64 = 8;
/// With every alias counted as all that it stands for.
const MOST_VALUES: usize = 1_000_000;
const MOST_LEVELS: usize = 100;
const FUNCTIONS: &str = "And Base64 Cidr Equals FindInMap GetAZs GetAtt If ImportValue Join Length Not Or \
    Select Split Sub ToJsonString Transform";

pub(super) fn read_text(file: &Path) -> Result<String> {
    let mut text = String::new();
    fs_err::File::open(file)?
        .take((MOST_MIB << 20) + 1)
        .read_to_string(&mut text)
        .with_context(|| format!("reading {}", file.display()))?;
    ensure!(
        text.len() as u64 <= MOST_MIB << 20,
        "{} is larger than {MOST_MIB} MiB",
        file.display()
    );
    Ok(text.trim_start_matches('\u{feff}').into())
}

pub(super) fn parse(name: &str, text: &str) -> Result<Node> {
    let origin = Origin { file: name.into(), line: 1 };
    let mut reader =
        Reader { events: Parser::new_from_str(text), origin, anchors: HashMap::new(), count: 0 };
    let mut read = || {
        let root = reader.node(0)?.unwrap_or(Node::nothing_in(name));
        let is_last = reader.node(0)?.is_none_or(|it| matches!(it.kind, Kind::Null));
        ensure!(is_last, "a second document begins here");
        Ok(root)
    };
    read().map_err(|error: anyhow::Error| error.context(reader.origin.to_string()))
}

struct Reader<'a> {
    events: Parser<'a, StrInput<'a>>,
    /// Of the last event.
    origin: Origin,
    /// Each with the count of values in it.
    anchors: HashMap<usize, (Kind, usize)>,
    count: usize,
}

impl Reader<'_> {
    /// `None` at the end of a list, a map or the file.
    fn node(&mut self, level: usize) -> Result<Option<Node>> {
        ensure!(level <= MOST_LEVELS, "it is nested more than {MOST_LEVELS} levels deep");
        let before = self.count;
        loop {
            let Some(event) = self.events.next() else { return Ok(None) };
            self.origin.line =
                event.as_ref().map_or_else(|it| it.marker().line(), |it| it.1.start.line());
            let (event, origin) =
                (event.map_err(|error| anyhow!(error.info()))?.0, self.origin.clone());
            let kind = match &event {
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => return Ok(None),
                Event::Scalar { value, style: ScalarStyle::Plain { .. }, tag, .. }
                    if is_typed(tag.as_deref()) =>
                {
                    plain(value)
                }
                Event::Scalar { value, .. } => Kind::written(value),
                Event::SequenceStart { .. } => {
                    let items = std::iter::from_fn(|| self.node(level + 1).transpose());
                    Kind::List(items.collect::<Result<_>>()?)
                }
                Event::MappingStart { .. } => self.map(level + 1)?,
                Event::Alias { anchor_id, .. } => {
                    let (kind, count) =
                        self.anchors.get(anchor_id).context("an alias is inside its own anchor")?;
                    self.count += count;
                    kind.clone()
                }
                _ => continue,
            };
            self.count += 1;
            ensure!(
                self.count <= MOST_VALUES,
                "with its aliases, it has more than {MOST_VALUES} values"
            );
            let node = tagged(Node { origin, kind }, event.tag())?;
            if let Some(anchor) = event.anchor_id() {
                self.anchors.insert(anchor, (node.kind.clone(), self.count - before));
            }
            return Ok(Some(node));
        }
    }

    fn map(&mut self, level: usize) -> Result<Kind> {
        let (mut own, mut merged) = (IndexMap::new(), Vec::new());
        while let Some(Node { origin, kind: key }) = self.node(level)? {
            let value = self.node(level)?.context("a key has no value")?;
            let key = match key {
                Kind::Template(text) => text.to_string(),
                Kind::Null => "null".into(),
                key => key.as_text().context("a key is a list or a map")?,
            };
            match value.kind {
                Kind::List(maps) if key == "<<" => {
                    merged.extend(maps.iter().map(|it| it.kind.clone()))
                }
                map if key == "<<" => merged.push(map),
                _ if own.contains_key(&key) => {
                    self.origin = origin;
                    bail!("the key {key:?} is there twice");
                }
                kind => drop(own.insert(key, Node { origin, kind })),
            }
        }
        for map in merged {
            let Kind::Map(entries) = map else { bail!("<< takes a map, or a list of maps") };
            for (key, value) in entries.iter() {
                own.entry(key.clone()).or_insert_with(|| value.clone());
            }
        }
        Ok(Kind::Map(Rc::new(own)))
    }
}

fn is_typed(tag: Option<&Tag>) -> bool {
    tag.is_none_or(|tag| tag.core_suffix().is_some_and(|it| it != "str"))
}

fn plain(text: &str) -> Kind {
    let has_leading_zero =
        text.len() > 1 && text.starts_with('0') && text.bytes().all(|it| it.is_ascii_digit());
    let number = || {
        let (digits, radix) = [("0x", 16), ("0o", 8), ("0b", 2)]
            .into_iter()
            .find_map(|(prefix, radix)| Some((text.strip_prefix(prefix)?, radix)))
            .unwrap_or((text, 10));
        let whole = i64::from_str_radix(digits, radix).ok().map(Number::from);
        whole.or_else(|| Number::from_f64(text.parse().ok()?))
    };
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Kind::Null,
        "true" | "True" | "TRUE" => Kind::Boolean(true),
        "false" | "False" | "FALSE" => Kind::Boolean(false),
        // An account's ID or a postal code would lose it.
        _ if has_leading_zero => Kind::written(text),
        _ => number().map_or_else(|| Kind::written(text), Kind::Number),
    }
}

/// `!Sub x` is short for `{"Fn::Sub": x}`.
fn tagged(node: Node, tag: Option<&Tag>) -> Result<Node> {
    let Some(tag) = tag.filter(|tag| tag.core_suffix().is_none()) else { return Ok(node) };
    let key = match tag.suffix() {
        name @ ("Ref" | "Condition") => name.into(),
        name if FUNCTIONS.split(' ').any(|it| it == name) => format!("Fn::{name}"),
        name => bail!(
            "the tag !{name} is unknown{}",
            super::suggestion(name, FUNCTIONS.split(' ').chain(["Ref"]))
        ),
    };
    Ok(Node { origin: node.origin.clone(), kind: Kind::Map(Rc::new([(key, node)].into())) })
}
