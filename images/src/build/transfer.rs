//! `COPY` and `ADD`.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use url::Url;

use super::stage::Stage;
use crate::copy::{Destination, Piece, Selector, fingerprint};
use crate::dockerfile::{Source, Transfer};
use crate::download::DOWNLOADED;
use crate::layer::{Key, Stack, is_archive};
use crate::tree::{Attributes, Content, Entry, Kind, Place, Tree};
use crate::{Ignore, paths};

/// A source with its variables expanded.
#[derive(serde::Serialize)]
enum Wanted {
    Path(String),
    Text { name: String, text: String },
}

impl Stage<'_> {
    pub(super) fn transfer(&mut self, transfer: &Transfer) -> Result<()> {
        let words = self.words();
        let (path, owner) =
            (words.expand(&transfer.destination)?, words.expand_flag(transfer.owner.as_ref())?);
        let destination = Destination {
            path: self.state.locate(&path),
            is_folder: matches!(path.rsplit('/').next(), Some("" | "." | "..")),
            owner: owner
                .map(|it| self.state.owner(&it))
                .transpose()
                .context("resolving --chown")?,
            mode: words.expand_flag(transfer.mode.as_ref())?.map(|it| it.parse()).transpose()?,
        };
        let expand = |source: &Source| {
            Ok(match source {
                Source::Path(path) => Wanted::Path(words.expand(path)?),
                Source::Text { name, text, expands } => Wanted::Text {
                    name: name.clone(),
                    text: if *expands { words.expand_document(text)? } else { text.clone() },
                },
            })
        };
        let wanted = transfer.sources.iter().map(expand).collect::<Result<Vec<_>>>()?;
        let excludes = words.expand_all(&transfer.excludes)?;
        let select = |stage: &Self, selector: Selector| {
            let excludes = Ignore::of_patterns(&excludes).context("reading --exclude")?;
            stage.pieces(&wanted, &Selector { excludes, ..selector }, transfer)
        };
        // Docker makes a linked layer without looking at the image, except with `--chmod`.
        let is_linked = transfer.link && destination.mode.is_none();
        let below = if is_linked { Vec::new() } else { self.state.layers.clone() };
        let fill = |pieces: Vec<Piece>| destination.fill(&pieces, &below, &self.site.store);
        let before = (!is_linked).then_some(self.state.lineage);
        let key = |fingerprint| Key::of("copy", (before, &destination, fingerprint));

        let Some(from) = words.expand_flag(transfer.from.as_ref())? else {
            let pieces = select(self, self.context())?;
            return self.add_layer(key(fingerprint(&pieces)?), |_| fill(pieces)).map(drop);
        };
        let source = self.source(&from)?;
        let pieces =
            |stage: &Self| select(stage, stage.selector(&Stack::of(&source.layers), &from));
        // Layers never change, so they are read only once to find the key.
        let inputs = Key::of("sources", (&source.layers, &wanted, &excludes, transfer.parents));
        let fingerprint = self.site.store.key_once(inputs, || fingerprint(&pieces(self)?))?;
        self.add_layer(key(fingerprint), |stage| fill(pieces(stage)?)).map(drop)
    }

    fn pieces(
        &self,
        wanted: &[Wanted],
        selector: &Selector,
        transfer: &Transfer,
    ) -> Result<Vec<Piece>> {
        let checksum = self.words().expand_flag(transfer.checksum.as_ref())?;
        let is_one_url = matches!(wanted, [Wanted::Path(path)] if is_url(path));
        ensure!(checksum.is_none() || is_one_url, "--checksum needs one URL as the only source");
        let mut pieces = Vec::new();
        for source in wanted {
            let (found, unpacks) = match source {
                Wanted::Text { name, text } => (vec![text_file(name, text)?], false),
                Wanted::Path(source) if transfer.is_add && is_git(source) => {
                    bail!("git repositories are not supported; clone this one in a RUN")
                }
                Wanted::Path(url) if is_url(url) => {
                    ensure!(transfer.is_add, "only ADD takes a URL");
                    (vec![self.download(url, checksum.as_deref())?], transfer.unpack == Some(true))
                }
                Wanted::Path(path) => {
                    let found = if transfer.parents {
                        selector.with_parents(path)
                    } else {
                        selector.matching(path)
                    }?;
                    if found.is_empty() {
                        self.site.runner.say(format!("Nothing matches {path}"));
                    }
                    (found, transfer.unpack.unwrap_or(transfer.is_add))
                }
            };
            for piece in found {
                pieces.push(if unpacks { as_archive(piece)? } else { piece });
            }
        }
        Ok(pieces)
    }

    fn download(&self, url: &str, checksum: Option<&str>) -> Result<Piece> {
        let url: Url = url.parse().context("reading the URL")?;
        let layer = self.site.downloads.file(&url, checksum, &self.site.store)?;
        let entry =
            Stack::of(&[layer]).entry(DOWNLOADED.as_ref())?.context("the download is lost")?;
        let path = percent_decode_str(url.path()).decode_utf8_lossy();
        let name = Path::new(&*path).file_name().unwrap_or("__unnamed__".as_ref());
        Ok(Piece::File { name: name.into(), entry })
    }
}

fn is_url(source: &str) -> bool {
    source.starts_with("http://") || source.starts_with("https://")
}

fn is_git(source: &str) -> bool {
    let address = source.split(['#', '?']).next().unwrap_or_default();
    ["git@", "git://", "ssh://"].iter().any(|start| source.starts_with(start))
        || (is_url(source) && address.ends_with(".git"))
}

fn text_file(name: &str, text: &str) -> Result<Piece> {
    let name =
        paths::clean(name).file_name().context("a here-document needs a file's name")?.into();
    let content = Content { size: text.len() as u64, place: Place::Memory(text.as_bytes().into()) };
    Ok(Piece::File {
        name,
        entry: Entry { kind: Kind::File(content), attributes: Attributes::new(0o644) },
    })
}

/// Leaves any piece as it is that is not a tar archive.
fn as_archive(piece: Piece) -> Result<Piece> {
    Ok(match piece {
        Piece::File { name, entry: Entry { kind: Kind::File(content), .. } }
            if content.read(|file| Ok(is_archive(file)))? =>
        {
            Piece::Archive { name, content }
        }
        piece => piece,
    })
}
