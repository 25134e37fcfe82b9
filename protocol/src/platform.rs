//! What two hosts must have in common for a snapshot of one to load on the other.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Platform {
    pub engine: String,
    pub cpu: Cpu,
    /// Whether its saves are diffs, in which a hole in a file differs from zeros.
    pub has_diffs: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cpu {
    pub model: String,
    pub flags: BTreeSet<String>,
}

impl Platform {
    /// Why a snapshot that was made on `origin` cannot run on this one, if it cannot.
    pub fn obstacle(&self, origin: &Self) -> Option<String> {
        if self.engine != origin.engine {
            Some(format!("the snapshot is for {}, and it runs {}", origin.engine, self.engine))
        } else if origin.has_diffs && !self.has_diffs {
            Some("its filesystem does not keep the holes in a snapshot's files".into())
        } else {
            self.cpu.obstacle(&origin.cpu)
        }
    }
}

impl Cpu {
    /// A guest goes on using the instructions that it found at its start. On the same model, flags
    /// come and go with microcode and with the host's kernel, and mean no harm.
    pub fn obstacle(&self, origin: &Self) -> Option<String> {
        let lacking = Vec::from_iter(origin.flags.difference(&self.flags));
        (self.model != origin.model && !lacking.is_empty()).then(|| {
            format!(
                "the snapshot was made on {}, and this processor lacks {lacking:?}",
                origin.model
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn platform(engine: &str, model: &str, flags: &str, has_diffs: bool) -> Platform {
        let cpu = Cpu { model: model.into(), flags: flags.split(' ').map(Into::into).collect() };
        Platform { engine: engine.into(), cpu, has_diffs }
    }

    #[test]
    fn a_snapshot_moves_to_the_same_model_or_to_one_with_all_its_flags() {
        let origin = platform("firecracker", "old", "sse avx", true);
        for (host, cause) in [
            (platform("firecracker", "old", "sse", true), None),
            (platform("firecracker", "new", "sse avx amx", true), None),
            (platform("firecracker", "older", "sse", true), Some(r#"lacks ["avx"]"#)),
            (platform("firecracker", "old", "sse avx", false), Some("snapshot's files")),
            (platform("gvisor", "old", "sse avx", false), Some("it runs gvisor")),
        ] {
            let obstacle = host.obstacle(&origin);
            assert_eq!(obstacle.is_some(), cause.is_some(), "{host:?}");
            assert!(obstacle.unwrap_or_default().ends_with(cause.unwrap_or_default()), "{host:?}");
        }
    }
}
