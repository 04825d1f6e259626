//! What the examples share, so that each shows only its use of the crate.

#![allow(dead_code, reason = "no example uses all of it")]

pub(crate) mod catalog;
pub(crate) mod database;
pub(crate) mod load;
pub(crate) mod net;
pub(crate) mod prometheus;
