//! The constraints of AWS's service models, checked before anything else and reported together.

#[cfg(test)]
mod conformance;
pub(crate) mod connector_inputs;
pub(crate) mod inputs;
#[cfg(test)]
mod openapi;
pub(crate) mod own_inputs;
mod shape;

pub(crate) use self::shape::Input;
