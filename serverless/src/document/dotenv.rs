//! `.env` files, as Node's `dotenv` and `dotenv-expand` read them. The crates for this follow the
//! shell, and would turn `{"a":1}` into `{a:1}`.

use std::collections::HashMap;

const LONGEST_VALUE: usize = 1 << 20;

/// What is in `environment` wins over the file's own earlier lines, in a `${NAME}`.
pub(super) fn parse(text: &str, environment: &HashMap<String, String>) -> HashMap<String, String> {
    let (text, mut values) = (text.replace("\r\n", "\n"), HashMap::new());
    let mut rest = &*text;
    while !rest.is_empty() {
        if let Some((name, after)) = assignment(rest) {
            let written;
            (written, rest) = value(after);
            let expanded =
                expand(&written, |name| environment.get(name).or(values.get(name)).cloned());
            values.insert(name.into(), expanded);
        }
        rest = rest.split_once('\n').map_or("", |(_, rest)| rest);
    }
    values
}

/// The name at the start of a line, and all after its `=` or `: `.
fn assignment(text: &str) -> Option<(&str, &str)> {
    let text = unindented(text);
    let text = text.strip_prefix("export ").map_or(text, unindented);
    let (name, rest) = text.split_at(text.find(|it| !is_word(it) && !".-".contains(it))?);
    let rest = unindented(rest).strip_prefix('=').or(rest.strip_prefix(": "))?;
    (!name.is_empty()).then_some((name, unindented(rest)))
}

/// In quotes it may have several lines. Also returns what follows it.
fn value(text: &str) -> (String, &str) {
    let quoted = || {
        let quote = text.chars().next().filter(|it| "'\"`".contains(*it))?;
        let end = text.match_indices(quote).skip(1).find(|(at, _)| !text[..*at].ends_with('\\'))?.0;
        let (inside, rest) = (&text[1..end], unindented(&text[end + 1..]));
        let inside = if quote == '"' {
            inside.replace("\\n", "\n").replace("\\r", "\r")
        } else {
            inside.into()
        };
        (rest.is_empty() || rest.starts_with(['#', '\n'])).then_some((inside, rest))
    };
    quoted().unwrap_or_else(|| {
        let (bare, rest) = text.split_at(text.find(['#', '\n']).unwrap_or(text.len()));
        (bare.trim().into(), rest)
    })
}

/// `$NAME`, `${NAME}` and `${NAME:-default}`, unless a backslash comes first.
fn expand(text: &str, look_up: impl Fn(&str) -> Option<String>) -> String {
    let mut pieces = text.split('$');
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let braced = piece.strip_prefix('{').and_then(|it| it.split_once('}'));
        let (inside, rest) =
            braced.unwrap_or(piece.split_at(piece.find(|it| !is_word(it)).unwrap_or(piece.len())));
        let (name, default) = inside.split_once(":-").unwrap_or((inside, ""));
        let is_escaped = result.ends_with('\\') && result.pop().is_some();
        if is_escaped || name.is_empty() || result.len() > LONGEST_VALUE {
            result = result + "$" + piece;
        } else {
            result = result
                + look_up(name).filter(|it| !it.is_empty()).as_deref().unwrap_or(default)
                + rest;
        }
    }
    result
}

fn is_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn unindented(text: &str) -> &str {
    text.trim_start_matches([' ', '\t'])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn values_are_those_that_node_reads() {
        for (line, expected) in [
            (r#"IT={"a":"b"}"#, r#"{"a":"b"}"#),
            ("IT=abc#def", "abc"),
            ("  export IT = two words \r\n", "two words"),
            ("IT: colon", "colon"),
            ("IT='a # b' # note", "a # b"),
            ("IT=\"one\\ntwo\nB=three\"", "one\ntwo\nB=three"),
            (r"IT=$A-${A}-${B:-none}-\$A-$", "1-1-none-$A-$"),
        ] {
            assert_eq!(parse(&format!("# IT=no\nA=1\n{line}"), &HashMap::new())["IT"], expected);
        }
    }

    proptest! {
        #[test]
        fn no_text_panics(text in r#"(export |[Aé=:'"`#$\\{} \n-])*"#) {
            parse(&text, &HashMap::new());
        }
    }
}
