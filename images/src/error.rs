//! Why a build failed. Each message opens with the sentence that AWS gives, where that is known.

#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    #[error("The code artifact is not a usable zip archive: {0:#}")]
    Archive(anyhow::Error),
    #[error("The code artifact has no Dockerfile at its root.")]
    NoDockerfile,
    #[error("The container image build failed. Dockerfile: {0}")]
    Dockerfile(String),
    #[error("The container image build failed. Dockerfile line {line}: {text}: {cause:#}")]
    Step { line: usize, text: String, cause: anyhow::Error },
}
