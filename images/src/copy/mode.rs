//! The value of `--chmod`: octal, or symbolic as `chmod` reads it with no umask.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

const OPERATORS: [char; 3] = ['+', '-', '='];

#[derive(Debug, Serialize)]
pub(crate) enum ModeChange {
    Absolute(u32),
    Symbolic(Vec<Clause>),
}

#[derive(Debug, Serialize)]
pub(crate) struct Clause {
    /// The bits that it may touch.
    whose: u32,
    operator: char,
    letters: String,
}

impl FromStr for ModeChange {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = || format!("{text:?} is not a mode such as 755 or u+x");
        if let Ok(mode) = u32::from_str_radix(text, 8) {
            ensure!(mode <= 0o7777, invalid());
            return Ok(Self::Absolute(mode));
        }
        let mut clauses = Vec::new();
        for part in text.split(',') {
            let (who, actions) = part.split_at(part.find(OPERATORS).with_context(invalid)?);
            let bits = |letter| match letter {
                'u' => Some(0o4700),
                'g' => Some(0o2070),
                'o' => Some(0o1007),
                'a' => Some(0o7777),
                _ => None,
            };
            let whose = who.chars().try_fold(0, |all, it| Some(all | bits(it)?));
            let whose = if who.is_empty() { 0o7777 } else { whose.with_context(invalid)? };
            let operators = actions.chars().filter(|it| OPERATORS.contains(it));
            for (operator, letters) in operators.zip(actions.split(OPERATORS).skip(1)) {
                ensure!(letters.chars().all(|it| "rwxXstugo".contains(it)), invalid());
                clauses.push(Clause { whose, operator, letters: letters.into() });
            }
        }
        Ok(Self::Symbolic(clauses))
    }
}

impl ModeChange {
    pub(super) fn absolute(&self) -> Option<u32> {
        if let Self::Absolute(mode) = self { Some(*mode) } else { None }
    }

    pub(crate) fn apply(&self, mode: u32, is_dir: bool) -> u32 {
        match self {
            Self::Absolute(mode) => *mode,
            Self::Symbolic(clauses) => clauses.iter().fold(mode, |mode, it| it.apply(mode, is_dir)),
        }
    }
}

impl Clause {
    fn apply(&self, mode: u32, is_dir: bool) -> u32 {
        let bits = |letter| match letter {
            'r' => 0o444,
            'w' => 0o222,
            'x' => 0o111,
            'X' if is_dir || mode & 0o111 != 0 => 0o111,
            's' => 0o6000,
            't' => 0o1000,
            'u' => (mode >> 6 & 7) * 0o111,
            'g' => (mode >> 3 & 7) * 0o111,
            'o' => (mode & 7) * 0o111,
            _ => 0,
        };
        let bits = self.whose & self.letters.chars().fold(0, |all, it| all | bits(it));
        match self.operator {
            '+' => mode | bits,
            '-' => mode & !bits,
            _ => mode & !self.whose | bits,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt;
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]
        #[test]
        fn a_file_gets_the_mode_that_chmod_gives_it(
            mode in 0..0o1000_u32,
            clauses in prop::collection::vec("[ugoa]{1,2}([-+=]([rwxXt]{0,3}|[ugo])){1,2}", 1..3),
        ) {
            let (file, text) = (tempfile::NamedTempFile::new().unwrap(), clauses.join(","));
            file.as_file().set_permissions(Permissions::from_mode(mode)).unwrap();
            prop_assert!(Command::new("chmod").arg(&text).arg(file.path()).status()?.success());
            let expected = file.as_file().metadata()?.permissions().mode() & 0o7777;
            prop_assert_eq!(text.parse::<ModeChange>().unwrap().apply(mode, false), expected);
        }
    }

    #[test]
    fn what_is_no_mode_is_refused() {
        for text in ["", "10000", "999", "u", "z+x", "u+q", "u+x,"] {
            assert!(text.parse::<ModeChange>().is_err(), "{text}");
        }
    }
}
