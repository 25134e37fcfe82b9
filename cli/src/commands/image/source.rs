//! Turns the `SOURCE` of `hearth image build` into a code artifact.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail};
use hearth_client::{Client, zip_folder, zip_of_tar};
use hearth_images::{BuildFiles, IMAGE_INDEXES, Ignore, decompress};
use hearth_protocol::api::REGISTRY_SCHEME;

/// Returns its URI. `dockerfile` is that file's path inside the source.
pub(super) async fn artifact(
    client: &Client,
    source: &str,
    dockerfile: Option<&str>,
) -> Result<String> {
    let path = Path::new(source);
    let zip = if source.starts_with("s3://") || source.starts_with(REGISTRY_SCHEME) {
        return Ok(source.into());
    } else if path.is_dir() {
        folder(path, dockerfile)
    } else if path.exists() {
        file(path)
    } else if source.contains([':', '@']) && !source.starts_with(['.', '/']) {
        return Ok(format!("{REGISTRY_SCHEME}{source}"));
    } else {
        // A mistyped folder must not fetch and run a stranger's image of that name.
        bail!(
            "there is no file or folder {source}. For an image in a registry, give its tag too, as in nginx:latest"
        )
    };
    Ok(client.upload(zip.with_context(|| format!("packing {source}"))?).await?)
}

fn file(path: &Path) -> Result<File> {
    let (mut file, mut start) = (File::open(path)?, Vec::new());
    file.by_ref().take(2).read_to_end(&mut start)?;
    file.rewind()?;
    if start == b"PK" {
        return Ok(file);
    }
    zip_of_tar(decompress(file)?).context("it is no zip, and reading it as a tar archive failed")
}

/// The server applies `.dockerignore` in full. Here it only spares the upload of what is surely out.
fn folder(dir: &Path, dockerfile: Option<&str>) -> Result<File> {
    let names = |inner: &Path| {
        let entries = std::fs::read_dir(dir.join(inner)).into_iter().flatten();
        entries.map(|entry| Ok(entry?.file_name())).collect()
    };
    let Some(files) = BuildFiles::find(dockerfile, names)? else {
        if dockerfile.is_none() && IMAGE_INDEXES.iter().any(|name| dir.join(name).exists()) {
            return Ok(zip_folder(dir, |_, _| true)?);
        }
        bail!("it has no {}", dockerfile.unwrap_or(BuildFiles::DOCKERFILE));
    };
    let ignore = files.ignore.as_ref().map_or(Ok(Ignore::default()), |file| {
        Ignore::parse(&fs_err::read_to_string(dir.join(file))?).context(file.display().to_string())
    })?;
    let includes = |path: &Path, is_dir: bool| {
        files.ignore.iter().chain([&files.dockerfile]).any(|file| file.starts_with(path))
            || !ignore.excludes(path)
            || (is_dir && ignore.has_exceptions())
    };
    Ok(zip_folder(dir, includes)?)
}
