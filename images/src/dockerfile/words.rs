//! Docker's shell-like reading of arguments: quotes, the escape character and variables.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use anyhow::{Context, Result, bail, ensure};

/// The kernel starts no process with a longer argument or variable.
const MAX_WORD_BYTES: usize = 128 << 10;
const MAX_NESTING: usize = 32;

type Text<'t> = Peekable<Chars<'t>>;

#[derive(Clone, Copy)]
pub(crate) struct Words<'a> {
    pub(crate) escape: char,
    pub(crate) variables: &'a BTreeMap<String, String>,
}

impl Words<'_> {
    /// All of `text` as one word, spaces included.
    pub(crate) fn expand(self, text: &str) -> Result<String> {
        self.word(&mut text.chars().peekable(), |_| false, 0)
    }

    /// The arguments of `ENV`: `A=1 B=2`, or the older `A the rest of the line`.
    pub(crate) fn assignments(self, text: &str) -> Result<Vec<(String, String)>> {
        let mut text = text.chars().peekable();
        let mut pairs = Vec::new();
        while skip_spaces(&mut text) {
            let name = self.word(&mut text, |it| it == '=' || it.is_whitespace(), 0)?;
            ensure!(!name.is_empty(), "a variable has no name");
            let value = if text.next_if_eq(&'=').is_some() {
                self.word(&mut text, char::is_whitespace, 0)?
            } else {
                ensure!(pairs.is_empty() && skip_spaces(&mut text), "{name:?} has no value");
                self.word(&mut text, |_| false, 0)?
            };
            pairs.push((name, value));
        }
        Ok(pairs)
    }

    /// Reads up to, and not including, the first unquoted character that `ends` the word.
    fn word(self, text: &mut Text, ends: fn(char) -> bool, depth: usize) -> Result<String> {
        let (mut word, mut quote) = (String::new(), None);
        while let Some(next) = text.next_if(|&next| quote.is_some() || !ends(next)) {
            match (quote, next) {
                (None, '\'' | '"') => quote = Some(next),
                (Some(open), _) if next == open => quote = None,
                (Some('\''), _) => word.push(next),
                (_, '$') => word.push_str(&self.variable(text, depth)?),
                (None, _) if next == self.escape => word.extend(text.next()),
                (Some(_), _) if next == self.escape => {
                    let escaped = text.next_if(|it| ['"', '$', self.escape].contains(it));
                    word.push(escaped.unwrap_or(next));
                }
                _ => word.push(next),
            }
            ensure!(word.len() <= MAX_WORD_BYTES, "a value is longer than 128 KiB");
        }
        ensure!(quote.is_none(), "a quote is never closed");
        Ok(word)
    }

    /// Reads what follows a `$`.
    fn variable(self, text: &mut Text, depth: usize) -> Result<String> {
        ensure!(depth < MAX_NESTING, "variables are nested more than {MAX_NESTING} deep");
        let braced = text.next_if_eq(&'{').is_some();
        let letters = || text.next_if(|&it| it.is_alphanumeric() || it == '_');
        let name: String = std::iter::from_fn(letters).collect();
        if name.is_empty() {
            ensure!(!braced, "a ${{ has no variable's name after it");
            return Ok("$".into());
        }
        let value = self.variables.get(&name).cloned();
        if !braced || text.next_if_eq(&'}').is_some() {
            return Ok(value.unwrap_or_default());
        }

        let unclosed = || format!("${{{name} is never closed");
        let empty_is_unset = text.next_if_eq(&':').is_some();
        let value = value.filter(|value| !(empty_is_unset && value.is_empty()));
        let modifier = text.next().with_context(unclosed)?;
        let other = self.word(text, |it| it == '}', depth + 1)?;
        text.next().with_context(unclosed)?;
        match modifier {
            '-' => Ok(value.unwrap_or(other)),
            '+' => Ok(value.map(|_| other).unwrap_or_default()),
            _ => bail!("the modifier {modifier:?} in ${{{name}}} is not supported"),
        }
    }
}

/// Returns whether any text is left.
fn skip_spaces(text: &mut Text) -> bool {
    while text.next_if(|it| it.is_whitespace()).is_some() {}
    text.peek().is_some()
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use proptest::prelude::*;

    use super::*;

    fn words() -> Words<'static> {
        static VARIABLES: LazyLock<BTreeMap<String, String>> =
            LazyLock::new(|| [("A".into(), "a b".into()), ("E".into(), String::new())].into());
        Words { escape: '\\', variables: &VARIABLES }
    }

    #[test]
    fn quotes_escapes_and_variables_read_as_in_docker() {
        for (text, expected) in [
            ("$A/${A}x$U", "a b/a bx"),
            (r#"'$A' "$A" \$A "\$A\n" $"#, r"$A a b $A $A\n $"),
            ("${E:-d}|${E-d}|${U-${A}}|${A:+y}|${E:+y}|${E+y}", "d||a b|y||y"),
        ] {
            assert_eq!(words().expand(text).unwrap(), expected);
        }
    }

    #[test]
    fn env_has_two_forms() {
        let read = |text| format!("{:?}", words().assignments(text).unwrap());
        assert_eq!(read(r#"X=$A Y="1 2"  Z="#), r#"[("X", "a b"), ("Y", "1 2"), ("Z", "")]"#);
        assert_eq!(read("X  one Y=$A"), r#"[("X", "one Y=a b")]"#);
        assert!(words().assignments("X=1 Y").is_err());
    }

    #[test]
    fn broken_or_unknown_syntax_is_an_error() {
        let deep = "${U:-".repeat(100) + &"}".repeat(100);
        for text in ["'a", "${A", "${}", "${A:-x", "${A#a}", &deep] {
            assert!(words().expand(text).is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn escaping_every_character_keeps_any_text(text: String) {
            let escaped: String = text.chars().flat_map(|it| ['\\', it]).collect();
            prop_assert_eq!(words().expand(&escaped).unwrap(), text);
        }

        #[test]
        fn a_name_is_never_empty(text in r#"[AE= '"\\${}:+-]{0,16}"#) {
            for (name, _) in words().assignments(&text).unwrap_or_default() {
                prop_assert!(!name.is_empty());
            }
        }
    }
}
