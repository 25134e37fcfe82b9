//! The tests that hardly depend on the engine.

mod api;
mod caching;
mod commands;
mod containment;
mod deploys;
mod dev;
mod host;
mod logins;
mod packages;
mod registries;
mod remote;
mod sources;
