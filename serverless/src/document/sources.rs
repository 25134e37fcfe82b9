//! Where variables get their values: `self`, `env`, `opt`, `param`, `sls`, `file` and the rest.

use anyhow::{Context, Result, bail};

use super::node::{Kind, Node};
use super::variables::Found;
use super::{Document, dotenv, how_to_supply, suggestion, yaml};

const SOURCES: [&str; 8] = ["self", "env", "opt", "param", "sls", "file", "aws", "strToBool"];

impl Document {
    pub(super) fn look_up(&self, source: &str, parameter: &str, address: &str) -> Result<Found> {
        let written = match (parameter, address) {
            ("", _) => format!("{source}:{address}"),
            (_, "") => format!("{source}({parameter})"),
            _ => format!("{source}({parameter}):{address}"),
        };
        let text = |text: String| Kind::Text(text.into());
        let keys = address.split('.').filter(|key| !key.is_empty());
        let found = match (source, address) {
            ("self", "provider.stage") => {
                self.descend(&self.root, keys)?.or(Some(text("dev".into())))
            }
            ("self", _) => self.descend(&self.root, keys)?,
            ("env", _) => self.variable(address)?.map(text),
            ("opt", _) => self.inputs.options.get(address).cloned().map(text),
            ("param", _) => self.parameter(address)?,
            ("sls", "stage") => Some(text(self.stage()?)),
            ("aws", "region") => Some(text(self.region()?)),
            ("file", _) => {
                self.file(parameter)?.map_or(Ok(None), |file| self.descend(&file, keys))?
            }
            ("strToBool", _) => Some(Kind::Boolean(match &*parameter.trim().to_lowercase() {
                "true" | "1" => true,
                "false" | "0" => false,
                _ => bail!("${{{written}}} takes true, false, 1 or 0"),
            })),
            _ => match (
                self.descend(&self.root, ["custom", "hearth", "references", &written])?,
                self.inputs.account,
            ) {
                (Some(supplied), _) => Some(supplied),
                (None, Some(account)) if written == "aws:accountId" => {
                    Some(text(account.to_string()))
                }
                // Its fallback is for a value that is missing there, which this one may not be.
                (None, _) => bail!(
                    "Hearth cannot resolve ${{{written}}}{}. {}",
                    suggestion(source, SOURCES.into_iter().filter(|it| *it != source))
                        .trim_end_matches('?'),
                    how_to_supply(&written)
                ),
            },
        };
        Ok(found.ok_or_else(|| format!("${{{written}}} has no value")))
    }

    /// From the environment, or else from the stage's `.env` file or the common one.
    fn variable(&self, name: &str) -> Result<Option<String>> {
        let uses_files = !matches!(
            self.root.kind.child("useDotenv"),
            Some(Node { kind: Kind::Boolean(false), .. })
        );
        if let given @ Some(_) = self.inputs.environment.get(name).cloned() {
            return Ok(given);
        }
        // The stage itself may be what this variable is for.
        let own = self.stage().ok().map(|stage| format!(".env.{stage}"));
        for file in own.into_iter().chain([".env".into()]).filter(|_| uses_files) {
            let path = self.dir.join(&file);
            let text = if path.is_file() { yaml::read_text(&path)? } else { continue };
            if let found @ Some(_) = dotenv::parse(&text, &self.inputs.environment).remove(name) {
                return Ok(found);
            }
        }
        Ok(None)
    }

    fn parameter(&self, name: &str) -> Result<Option<Kind>> {
        if let Some(given) = self.inputs.parameters.get(name) {
            return Ok(Some(Kind::Text(given.as_str().into())));
        }
        for stage in [&*self.stage()?, "default"] {
            for keys in [&["stages", stage, "params", name][..], &["params", stage, name]] {
                if let found @ Some(_) = self.descend(&self.root, keys.iter().copied())? {
                    return Ok(found);
                }
            }
        }
        Ok(None)
    }

    fn file(&self, name: &str) -> Result<Option<Node>> {
        let path = self.dir.join(name.trim());
        if let Some(known) = self.files.borrow_mut().entry(path.clone()).or_default() {
            return Ok(Some(known.clone()));
        }
        if !path.exists() {
            return Ok(None);
        }
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let node = match extension.to_str().context("a file's name is not text")? {
            "yml" | "yaml" | "json" => yaml::parse(name, &yaml::read_text(&path)?)?,
            "js" | "cjs" | "mjs" | "ts" => {
                bail!("{name} needs Node.js; run this command through the Serverless plugin")
            }
            _ => {
                Node { kind: Kind::Text(yaml::read_text(&path)?.into()), ..Node::nothing_in(name) }
            }
        };
        self.files.borrow_mut().insert(path, Some(node.clone()));
        Ok(Some(node))
    }
}
