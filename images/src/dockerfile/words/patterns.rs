//! The modifiers that cut or replace part of a variable. Their patterns know `*` and `?`.

use anyhow::{Context, Result};
use regex::{NoExpand, Regex};

use super::Budget;

pub(super) fn trim_start(value: &str, pattern: &str, longest: bool) -> Result<String> {
    let star = if longest { ".*" } else { ".*?" };
    Ok(compile("^", pattern, star, "")?.replace(value, "").into())
}

pub(super) fn trim_end(value: &str, pattern: &str, longest: bool) -> Result<String> {
    let kept = if longest { "^(.*?)" } else { "^(.*)" };
    Ok(compile(kept, pattern, ".*", "$")?.replace(value, "$1").into())
}

pub(super) fn replace(
    value: &str,
    pattern: &str,
    with: &str,
    all: bool,
    budget: &Budget,
) -> Result<String> {
    let regex = compile("", pattern, ".*", "")?;
    let count = if all { regex.find_iter(value).count().max(1) } else { 1 };
    budget.spend(count.saturating_mul(with.len()))?;
    Ok(regex.replacen(value, count, NoExpand(with)).into())
}

fn compile(before: &str, pattern: &str, star: &str, after: &str) -> Result<Regex> {
    let (mut regex, mut letters) = (format!("(?s){before}"), pattern.chars());
    while let Some(letter) = letters.next() {
        match letter {
            '*' => regex += star,
            '?' => regex += ".",
            '\\' => regex += &regex::escape(&letters.next().unwrap_or(letter).to_string()),
            _ => regex += &regex::escape(&letter.to_string()),
        }
    }
    Regex::new(&(regex + after)).ok().context("a pattern is too long")
}
