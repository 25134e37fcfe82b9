//! Why a build failed. Each message opens with the sentence that AWS gives, where that is known.

#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    #[error("The code artifact is not a usable zip archive: {0:#}")]
    Archive(anyhow::Error),
    #[error("The code artifact has no {0} at its root.")]
    NoDockerfile(String),
    /// `place` is a file, a line of one, or a ready-made image.
    #[error("The container image build failed. {place}: {cause:#}")]
    At { place: String, cause: anyhow::Error },
}

impl BuildError {
    /// A failure in a stage that another one needed keeps its own place.
    pub(crate) fn at(place: impl ToString, cause: anyhow::Error) -> Self {
        cause.downcast().unwrap_or_else(|cause| Self::At { place: place.to_string(), cause })
    }
}
