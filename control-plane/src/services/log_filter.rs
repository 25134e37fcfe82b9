//! CloudWatch's filter patterns for plain text: `all these`, `"a phrase"`, `?either ?or`, `-not`.

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Filter {
    all: Vec<String>,
    any: Vec<String>,
    none: Vec<String>,
}

impl Filter {
    /// `None` for what is not such a pattern: JSON, columns, a regular expression, an open quote.
    pub(super) fn parse(pattern: &str) -> Option<Self> {
        let (mut filter, mut rest) = (Self::default(), pattern.trim());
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

    pub(super) fn matches(&self, message: &str) -> bool {
        let is_in = |term: &String| message.contains(term);
        // As on AWS, the optional terms count only when they stand alone.
        let any_counts = !self.any.is_empty() && self.all.is_empty() && self.none.is_empty();
        self.all.iter().all(is_in)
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
        let patterns = ["", "a  b", "\"a b\"", "a -b", "?b ?c"];
        assert_eq!(patterns.map(kept), ["a b|b a|a|c", "a b|b a", "a b", "a", "a b|b a|c"]);
        assert_eq!(["{ $.a = 1 }", "\"a"].map(Filter::parse), [None, None]);
    }

    proptest! {
        #[test]
        fn a_quoted_phrase_finds_itself(phrase in "[^\"]*") {
            let filter = Filter::parse(&format!("\"{phrase}\"")).unwrap();
            prop_assert!(filter.matches(&phrase));
        }
    }
}
