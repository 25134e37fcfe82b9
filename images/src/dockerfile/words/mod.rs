//! Docker's shell-like reading of arguments: quotes, the escape character and variables.

mod patterns;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use anyhow::{Context, Result, bail, ensure};

const MAX_NESTING: usize = 32;
const MAX_SUBSTITUTED_BYTES: usize = 4 << 20;

type Text<'t> = Peekable<Chars<'t>>;

/// Counts all that one build's variables expand to. Each line could double it.
#[derive(Default)]
pub(crate) struct Budget(Cell<usize>);

impl Budget {
    fn spend(&self, bytes: usize) -> Result<()> {
        self.0.set(self.0.get().saturating_add(bytes));
        ensure!(
            self.0.get() <= MAX_SUBSTITUTED_BYTES,
            "variables expand to more than 4 MiB in all"
        );
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Words<'a> {
    pub(crate) escape: char,
    pub(crate) variables: &'a BTreeMap<String, String>,
    pub(crate) budget: &'a Budget,
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Word,
    /// Quotes are ordinary letters.
    Document,
    /// Escapes are kept, for the pattern to read.
    Pattern,
}

/// Splits at spaces outside quotes, and changes nothing else.
pub(super) fn split(text: &str, escape: char) -> Vec<&str> {
    let (mut words, mut start, mut quote, mut is_escaped) = (Vec::new(), None, None, false);
    for (at, next) in text.char_indices() {
        if next.is_whitespace() && quote.is_none() && !is_escaped {
            words.extend(start.take().map(|from| &text[from..at]));
            continue;
        }
        start.get_or_insert(at);
        match next {
            _ if is_escaped => is_escaped = false,
            _ if next == escape && quote != Some('\'') => is_escaped = true,
            '"' | '\'' if quote.is_none() => quote = Some(next),
            _ if quote == Some(next) => quote = None,
            _ => {}
        }
    }
    words.extend(start.map(|from| &text[from..]));
    words
}

impl Words<'_> {
    /// All of `text` as one word, spaces included.
    pub(crate) fn expand(self, text: &str) -> Result<String> {
        self.word(&mut text.chars().peekable(), Style::Word, None, 0)
    }

    pub(crate) fn expand_all(self, texts: &[String]) -> Result<Vec<String>> {
        texts.iter().map(|text| self.expand(text)).collect()
    }

    /// `None` too if it expands to nothing.
    pub(crate) fn expand_flag(self, text: Option<&String>) -> Result<Option<String>> {
        Ok(text.map(|text| self.expand(text)).transpose()?.filter(|it| !it.is_empty()))
    }

    pub(crate) fn expand_document(self, text: &str) -> Result<String> {
        Self { escape: '\\', ..self }.word(&mut text.chars().peekable(), Style::Document, None, 0)
    }

    /// Reads through the first unquoted `end`, or all the text if there is to be none.
    fn word(
        self,
        text: &mut Text,
        style: Style,
        end: Option<char>,
        depth: usize,
    ) -> Result<String> {
        let (mut word, mut quote) = (String::new(), None);
        while let Some(next) = text.next() {
            match (quote, next) {
                (None, _) if Some(next) == end => return Ok(word),
                (None, '\'' | '"') if style != Style::Document => quote = Some(next),
                (Some(open), _) if next == open => quote = None,
                (Some('\''), _) => word.push(next),
                (_, '$') => word.push_str(&self.variable(text, style, depth)?),
                (None, _) if next == self.escape => {
                    word.extend(
                        (style == Style::Pattern).then_some('\\').into_iter().chain(text.next()),
                    );
                }
                (Some(_), _) if next == self.escape => {
                    let escaped = text.next_if(|it| ['"', '$', self.escape].contains(it));
                    word.push(escaped.unwrap_or(next));
                }
                _ => word.push(next),
            }
        }
        ensure!(quote.is_none(), "a quote is never closed");
        end.map_or(Ok(word), |end| bail!("a ${{ lacks its {end}"))
    }

    /// Reads what follows a `$`.
    fn variable(self, text: &mut Text, style: Style, depth: usize) -> Result<String> {
        ensure!(depth < MAX_NESTING, "variables are nested more than {MAX_NESTING} deep");
        let braced = text.next_if_eq(&'{').is_some();
        let name = name(text);
        if name.is_empty() {
            ensure!(!braced, "a ${{ has no variable's name after it");
            return Ok("$".into());
        }
        let value = self.variables.get(&name).map(String::as_str);
        self.budget.spend(value.map_or(0, str::len))?;
        if !braced || text.next_if_eq(&'}').is_some() {
            return Ok(value.unwrap_or_default().into());
        }

        let has_colon = text.next_if_eq(&':').is_some();
        let value = value.filter(|value| !(has_colon && value.is_empty()));
        let modifier = text.next().context("a ${ lacks its }")?;
        let is_doubled = "#%/".contains(modifier) && text.next_if_eq(&modifier).is_some();
        let mut operand = |style, end| self.word(text, style, Some(end), depth + 1);
        let whole = value.unwrap_or_default();
        match (modifier, has_colon) {
            ('-', _) => operand(style, '}').map(|other| value.map_or(other, String::from)),
            ('+', _) => operand(style, '}').map(|other| value.map(|_| other).unwrap_or_default()),
            ('?', _) => match (operand(style, '}')?, value) {
                (_, Some(value)) => Ok(value.into()),
                (message, None) if message.is_empty() => bail!("{name} has no value"),
                (message, None) => bail!("{name}: {message}"),
            },
            ('#', false) => patterns::trim_start(whole, &operand(Style::Pattern, '}')?, is_doubled),
            ('%', false) => patterns::trim_end(whole, &operand(Style::Pattern, '}')?, is_doubled),
            ('/', false) => {
                let (pattern, with) = (operand(Style::Pattern, '/')?, operand(Style::Word, '}')?);
                patterns::replace(whole, &pattern, &with, is_doubled, self.budget)
            }
            _ => bail!("the modifier {modifier:?} in ${{{name}}} is not supported"),
        }
    }
}

/// As in a shell: digits alone, one special character, or a word.
fn name(text: &mut Text) -> String {
    if let Some(special) = text.next_if(|&it| "@*#?-$!".contains(it)) {
        return special.into();
    }
    let is_number = text.peek().is_some_and(char::is_ascii_digit);
    let belongs =
        |&it: &char| it.is_ascii_digit() || !is_number && (it.is_alphanumeric() || it == '_');
    std::iter::from_fn(|| text.next_if(belongs)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn expand(text: &str) -> Result<String> {
        let variables = [("A", "a b"), ("E", ""), ("F", "foo.bar.*.baz")];
        let variables = variables.map(|(name, value)| (name.into(), value.into())).into();
        Words { escape: '\\', variables: &variables, budget: &Budget::default() }.expand(text)
    }

    #[test]
    fn quotes_escapes_and_variables_read_as_in_docker() {
        for (text, expected) in [
            ("$A/${A}x$U$1st", "a b/a bxst"),
            (r#"'$A' "$A" \$A "\$A\n" $"#, r"$A a b $A $A\n $"),
            ("${E:-d}|${E-d}|${U-${A}}|${A:+y}|${E:+y}|${E+y}|${E?}", "d||a b|y||y|"),
            (
                "${F#*.} ${F##*.} ${F%.*} ${F%%.*} ${F#x}",
                "bar.*.baz baz foo.bar.* foo foo.bar.*.baz",
            ),
            (r"${F/ba?/$A} ${F//./\/} ${F/\*/}", "foo.a b.*.baz foo/bar/*/baz foo.bar..baz"),
        ] {
            assert_eq!(expand(text).unwrap(), expected);
        }
    }

    #[test]
    fn broken_or_boundless_syntax_is_an_error() {
        let deep = "${U:-".repeat(100) + &"}".repeat(100);
        let swelling = "${F//?/".repeat(9) + "x" + &"}".repeat(9);
        for text in ["'a", "${A", "${}", "${A:-x", "${A^}", "${A:1}", "${E:?}", &deep, &swelling] {
            assert!(expand(text).is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn escaping_every_character_keeps_any_text_as_one_word(text in ".+") {
            let escaped: String = text.chars().flat_map(|it| ['\\', it]).collect();
            prop_assert_eq!(split(&escaped, '\\'), [&escaped]);
            prop_assert_eq!(expand(&escaped).unwrap(), text);
        }

        #[test]
        fn trimming_gives_what_a_shell_gives(modifier in "##?|%%?", pattern in r"[abfor.*?]{0,4}") {
            let word = format!("${{F{modifier}{pattern}}}");
            let script = format!("F='foo.bar.*.baz'; printf %s \"{word}\"");
            let printed = std::process::Command::new("sh").args(["-c", &script]).output()?.stdout;
            prop_assert_eq!(expand(&word).unwrap().into_bytes(), printed);
        }
    }
}
