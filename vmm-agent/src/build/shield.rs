//! Has a guest on gVisor look after the files that its overlay would damage.

use hearth_images::Layer;
use hearth_protocol::guest::Shield;

use crate::EngineKind;
use crate::guest::{CallError, Channel};

/// At the longest that paths get, as many fit in one message.
const PATHS_PER_CALL: usize = 1000;

pub(super) async fn raise(
    engine: EngineKind,
    channel: &Channel,
    layers: &[Layer],
    has_files: bool,
) -> Result<(), CallError> {
    if engine == EngineKind::Gvisor {
        let all: Vec<_> = layers.iter().flat_map(Layer::fragile).collect();
        for paths in all.chunks(PATHS_PER_CALL) {
            channel.call(Shield { paths: paths.into(), has_files }).await?;
        }
    }
    Ok(())
}
