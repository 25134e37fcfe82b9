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
    pub const FILE: &str = ".dockerignore";

    pub fn parse(text: &str) -> Result<Self> {
        let (mut globs, mut exceptions) = (Vec::new(), Vec::new());
        for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            if line.starts_with('#') || line.trim().is_empty() {
                continue;
            }
            let exception = line.trim().strip_prefix('!');
            let pattern = paths::clean(exception.unwrap_or(line).trim());
            let at = || format!("{} line {number}", Self::FILE);
            // Docker lets `**.log` cross folders too.
            let pattern = pattern.to_string_lossy().replace("**.", "**/*.");
            globs.push(glob(&pattern).with_context(at)?);
            exceptions.push(exception.is_some());
        }
        Ok(Self { patterns: GlobSet::new(globs)?, exceptions })
    }

    /// A pattern that matches a folder covers all below it.
    pub fn excludes(&self, path: &Path) -> bool {
        let ancestors = path.ancestors().filter(|it| !it.as_os_str().is_empty());
        let last_match = ancestors.flat_map(|it| self.patterns.matches(it)).max();
        last_match.is_some_and(|index| !self.exceptions[index])
    }

    /// Whether something below an excluded folder may be included again.
    pub fn has_exceptions(&self) -> bool {
        self.exceptions.contains(&true)
    }
}

/// A pattern as Docker reads it: `*` stops at a slash, and braces are ordinary letters.
pub(super) fn glob(pattern: &str) -> Result<Glob> {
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
        assert!(format!("{error:#}").starts_with(".dockerignore line 2: "), "{error:#}");
    }
}
