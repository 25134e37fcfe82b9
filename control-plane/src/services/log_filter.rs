//! CloudWatch's filter patterns for plain text: `all these`, `"a phrase"`, `?either ?or`, `-not`,
//! or `%a regular expression%`.

use regex::{Regex, RegexBuilder};

const MOST_COMPILED_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub(crate) struct Filter {
    all: Vec<String>,
    any: Vec<String>,
    none: Vec<String>,
    expression: Option<Regex>,
}

impl Filter {
    /// `None` for what is not such a pattern: JSON, columns, an open quote.
    pub(crate) fn parse(pattern: &str) -> Option<Self> {
        let (mut filter, mut rest) = (Self::default(), pattern.trim());
        if let Some(expression) = rest.strip_prefix('%').and_then(|it| it.strip_suffix('%')) {
            let expression = RegexBuilder::new(expression).size_limit(MOST_COMPILED_BYTES).build();
            return Some(Self { expression: Some(expression.ok()?), ..filter });
        }
        while !rest.is_empty() {
            let (list, text) = match (rest.strip_prefix('?'), rest.strip_prefix('-')) {
                (Some(text), _) => (&mut filter.any, text),
                (_, Some(text)) => (&mut filter.none, text),
                _ => (&mut filter.all, rest),
            };
            let (term, after) = match text.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"')?,
                None if text.starts_with(['{', '[', '%']) => return None,
                None => text.split_once(' ').unwrap_or((text, "")),
            };
            list.push(term.into());
            rest = after.trim_start();
        }
        Some(filter)
    }

    pub(crate) fn matches(&self, message: &str) -> bool {
        let is_in = |term: &String| message.contains(term);
        // As on AWS, the optional terms count only when they stand alone.
        let any_counts = !self.any.is_empty() && self.all.is_empty() && self.none.is_empty();
        self.all.iter().all(is_in)
            && self.expression.as_ref().is_none_or(|it| it.is_match(message))
            && !self.none.iter().any(is_in)
            && (!any_counts || self.any.iter().any(is_in))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_kind_of_term_selects_as_on_aws() {
        let kept = |pattern| {
            let filter = Filter::parse(pattern).unwrap();
            ["a b", "b a", "a", "c"]
                .into_iter()
                .filter(|line| filter.matches(line))
                .collect::<Vec<_>>()
                .join("|")
        };
        let patterns = ["", "a  b", "\"a b\"", "a -b", "?b ?c", "%^[Bb]|c%"];
        assert_eq!(
            patterns.map(kept),
            ["a b|b a|a|c", "a b|b a", "a b", "a", "a b|b a|c", "b a|c"]
        );
        assert!(["{ $.a = 1 }", "\"a", "%(%"].into_iter().all(|it| Filter::parse(it).is_none()));
    }

    proptest! {
        #[test]
        fn a_quoted_phrase_finds_itself(phrase in "[^\"]*") {
            let filter = Filter::parse(&format!("\"{phrase}\"")).unwrap();
            prop_assert!(filter.matches(&phrase));
        }
    }
}
