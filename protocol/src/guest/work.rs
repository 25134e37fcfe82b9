//! The calls behind what clients do [`inside`](crate::inside) a guest.

use serde::{Deserialize, Serialize};

use crate::inside::{Destination, Exec, Extent, Place, Signal, TerminalSize};
use crate::{CommandId, SecretBytes};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StartCommand {
    pub id: CommandId,
    pub exec: Exec,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListCommands;

/// After the reply come lines of [`CommandEvent`](crate::inside::CommandEvent), up to the exit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Follow {
    pub id: CommandId,
    pub from: u64,
}

/// The guest remembers how far each `key` has got, so one that was cut can be made again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteInput {
    pub id: CommandId,
    pub key: String,
    /// The place of `data` in all that is written with this key.
    pub at: u64,
    pub data: SecretBytes,
    pub close: bool,
}

/// To its process group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignalCommand(pub CommandId, pub Signal);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResizeCommand(pub CommandId, pub TerminalSize);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stat(pub Place);

/// The bytes come after the reply, which is their number if that is known.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Download {
    File(Place),
    /// As a tar archive.
    Tree(Place),
    /// As a [`Listing`](crate::inside::Listing).
    Listing(Place),
}

/// The bytes come after the call, and before the reply. If they break off, the stream is reset.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Upload {
    File(Destination),
    /// As a tar archive.
    Tree(Destination),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MakeDirectory(pub Destination);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remove(pub Extent);

/// After the reply come lines of [`FileEvent`](crate::inside::FileEvent).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Watch(pub Extent);
