//! The builder's tests that hardly depend on the engine.

mod caching;
mod containment;
mod logins;
mod packages;
mod registries;
mod sources;
