//! Makes an image of a microVM: its own image, with one more layer for all that it has written.
//!
//! The files are read from a throwaway copy whose app never runs. So they are those of one moment,
//! and the microVM itself is held up no longer than by a fork.

use anyhow::{Result, ensure};
use hearth_images::{Image, LayerStore, MAX_LAYERS};
use hearth_protocol::Egress;

use super::runner::changes;
use crate::agent::Services;
use crate::lifecycle::Capture;

pub(super) async fn image(
    services: &Services,
    capture: Capture,
    store: &LayerStore,
) -> Result<Image> {
    let (template, snapshot) = (&capture.template, capture.snapshot());
    let mut layers = template.machine.layers.to_vec();
    ensure!(layers.len() < MAX_LAYERS, "an image may have {MAX_LAYERS} layers at most");
    template.verify().await?;
    let mut guest = services.pool.restore(&template.machine, &snapshot, &Egress::NONE).await?;
    layers.push(changes(&guest.inspect().await?, "", store).await?);
    Ok(Image {
        layers,
        config: template.recipe.config.clone(),
        app: template.recipe.start.process.clone(),
    })
}
