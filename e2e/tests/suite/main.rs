//! The end-to-end suite. It is the same for both engines; `cargo xtask test` runs it on each.
//!
//! Every test has its own server and its own sealed network. Those in modules named `extended`
//! run on Firecracker only with `--full`.

mod beyond;
mod builds;
mod clients;
mod clones;
mod cluster;
mod dockerfiles;
mod endpoint;
mod extended;
mod faults;
mod guest;
mod harness;
mod isolation;
mod lifecycle;
mod main_job;
mod network;
mod pool;
mod serverless;
mod suspends;
