//! What one tenant, or one guest, cannot do to another or to the host.

mod accounts;
mod channel;
mod egress;
mod limits;
mod secrets;
