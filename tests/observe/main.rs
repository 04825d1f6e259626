//! Dumps, events, spans, the runtime monitor and the `testing` feature.
//!
//! Dumps, the subscriber and the recorders are the process's, so each test uses names of its own.

mod checks;
mod dumps;
mod events;
mod exchanges;
mod monitor;
mod probe;
mod sites;
mod spans;
mod support;

#[allow(dead_code)]
#[path = "../metrics/exporters.rs"]
mod exporters;
#[allow(dead_code)]
#[path = "../http/support.rs"]
mod http;
#[allow(dead_code)]
#[path = "../core/support.rs"]
mod plain;
