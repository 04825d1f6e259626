//! Owners for work outside a request.

pub mod channel;
