//! The channel between an agent and guest-init: one HTTP/2 connection, one [`Stream`] per job.
//!
//! The guest dials and the host is the HTTP/2 client. A frozen guest waits on a new connection, on
//! which the host then says nothing. The snapshot resets that one, so the first thing that a restored
//! guest does is to dial again. Were the host to dial, it would race that reset on Firecracker and
//! lose about one connection in eight. This way round the guest also has no listening port to
//! protect, and the host listens only while the app is frozen.
//!
//! | Path | The stream carries |
//! |---|---|
//! | [`Call::PATH`] | the call, and back its `Result<Reply, Fault>`, each as a line of JSON. Some go on with more |
//! | [`PORT_PREFIX`] and a number | a TCP connection to that port on the guest's loopback |
//! | [`SHELL_PREFIX`] and a name | the terminal of a new root shell |
//! | [`CHANGES_PREFIX`] | a tar archive of what was written over the image, in overlayfs's form |
//! | The same and a name | likewise, of what was written to that folder of [`MOUNTS_DIR`] |

mod boot;
mod calls;
mod mounts;
mod stream;
mod user;
mod work;

pub use boot::*;
pub use calls::*;
pub use mounts::*;
pub use stream::{Stream, json_line};
pub use user::{UnknownUser, User};
pub use work::*;

pub const PORT_PREFIX: &str = "/ports/";
pub const SHELL_PREFIX: &str = "/shells/";
pub const CHANGES_PREFIX: &str = "/changes/";
/// The attribute with which overlayfs marks a folder that hides the ones below it.
pub const OPAQUE_XATTR: &str = "trusted.overlay.opaque";

/// The host sends this byte to a frozen guest, which sends it back. After that, the connection is
/// known to the guest's kernel. One that was still being made would escape a snapshot's reset.
pub const PARK: u8 = 0;

/// What one stream may have in flight. The connection's own window is left wide open, so that a
/// stalled stream never holds up another.
pub const STREAM_WINDOW: u32 = 512 << 10;
pub const CONNECTION_WINDOW: u32 = 1 << 30;
pub const MAX_FRAME: u32 = 64 << 10;
/// The longest line that either side reads.
pub const MAX_MESSAGE: u64 = 4 << 20;
