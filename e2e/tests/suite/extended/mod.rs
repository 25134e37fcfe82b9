//! The tests that hardly depend on the engine.

mod caching;
mod containment;
mod deploys;
mod dev;
mod logins;
mod packages;
mod registries;
mod sources;
