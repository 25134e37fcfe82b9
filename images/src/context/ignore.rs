//! `.dockerignore`. Unlike git's, its patterns are anchored at the root and the last match wins.

use std::path::Path;

use anyhow::{Context, Result};
use globset::{Glob, GlobBuilder, GlobSet};

use crate::paths;

#[derive(Debug, Default)]
pub struct Ignore {
    patterns: GlobSet,
    /// For each pattern, whether it begins with `!`.
    exceptions: Vec<bool>,
}

impl Ignore {
    /// An error names the line.
    pub fn parse(text: &str) -> Result<Self> {
        let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
        let lines = lines.filter(|(line, _)| !line.starts_with('#') && !line.trim().is_empty());
        Self::new(lines.map(|(line, number)| rule(line).with_context(|| format!("line {number}"))))
    }

    pub(crate) fn of_patterns(patterns: &[String]) -> Result<Self> {
        Self::new(patterns.iter().map(|pattern| rule(pattern)))
    }

    fn new(rules: impl Iterator<Item = Result<(Glob, bool)>>) -> Result<Self> {
        let (globs, exceptions): (Vec<_>, _) = rules.collect::<Result<_>>()?;
        Ok(Self { patterns: GlobSet::new(globs)?, exceptions })
    }

    /// A pattern that matches a folder covers all below it.
    pub fn excludes(&self, path: &Path) -> bool {
        if self.patterns.is_empty() {
            return false;
        }
        let ancestors = path.ancestors().filter(|it| !it.as_os_str().is_empty());
        let last_match = ancestors.flat_map(|it| self.patterns.matches(it)).max();
        last_match.is_some_and(|index| !self.exceptions[index])
    }

    /// Whether something below an excluded folder may be included again.
    pub fn has_exceptions(&self) -> bool {
        self.exceptions.contains(&true)
    }
}

/// A pattern, and whether it is an exception.
fn rule(line: &str) -> Result<(Glob, bool)> {
    let exception = line.trim().strip_prefix('!');
    let pattern = paths::clean(exception.unwrap_or(line).trim());
    // Docker lets `**.log` cross folders too.
    let pattern = pattern.to_string_lossy().replace("**.", "**/*.");
    Ok((glob(&pattern)?, exception.is_some()))
}

/// A pattern as Docker reads it: `*` stops at a slash, and braces are ordinary letters.
pub(crate) fn glob(pattern: &str) -> Result<Glob> {
    let pattern = pattern.replace('{', r"\{").replace('}', r"\}");
    Ok(GlobBuilder::new(&pattern).literal_separator(true).build()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_anchored_cover_folders_and_the_last_match_wins() {
        let text = "\u{feff}*.md\r\n# note\r\n!README.md\r\n/build/\r\n**/*.pyc\r\n!build/keep\r\n";
        let ignore = Ignore::parse(text).unwrap();
        for excluded in ["notes.md", "build", "build/a/b", "x.pyc", "a/b/x.pyc"] {
            assert!(ignore.excludes(excluded.as_ref()), "{excluded}");
        }
        for included in ["README.md", "docs/notes.md", "src/build", "build/keep/x", "# note"] {
            assert!(!ignore.excludes(included.as_ref()), "{included}");
        }
    }

    #[test]
    fn a_bad_pattern_is_named_by_its_line() {
        let error = Ignore::parse("ok\n[a-").unwrap_err();
        assert!(format!("{error:#}").starts_with("line 2: "), "{error:#}");
    }
}
