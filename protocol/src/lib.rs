//! The types that cross a boundary between the parts of Hearth.
//!
//! | Module | Between |
//! |---|---|
//! | [`api`] | clients and the control plane |
//! | [`inside`] | clients and guest-init, through the proxy |
//! | [`host`] | the control plane and an agent |
//! | [`cluster`] | the same, and agents among themselves, on separate machines |
//! | [`guest`] | an agent and guest-init |
//! | [`token`] | the control plane, which mints them, and the proxy, which checks them |

mod allow_list;
pub mod api;
pub mod cluster;
mod egress;
pub mod guest;
pub mod host;
mod id;
pub mod inside;
mod platform;
mod seal;
mod secret;
#[cfg(feature = "signing")]
pub mod signing;
mod timestamp;
pub mod token;

pub use allow_list::{AllowList, Allowed};
pub use egress::{Egress, Reach, Resolved};
pub use id::{
    AccountId, BuildId, CommandId, Endpoint, HostId, ImageName, ImageVersion, InvalidId, MicrovmId,
    MicrovmRef,
};
pub use platform::{Cpu, Platform};
pub use seal::{SealError, SealKey, Sealed};
pub use secret::{Secret, SecretBytes};
pub use timestamp::Timestamp;
