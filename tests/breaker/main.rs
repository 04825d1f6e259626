//! `BreakerLayer`, in paused time except over real sockets.

mod model;
mod over_http;
mod refusals;
mod settings;
mod sockets;
mod states;
mod support;
mod traffic;
mod web;
