//! The constraints of AWS's service model, checked before anything else and reported together.

pub(crate) mod inputs;
mod shape;

pub(crate) use self::shape::Input;
