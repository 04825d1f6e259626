//! Every tool at its edges: extreme settings, missing runtimes, and odd input.

mod claims;
mod headers;
mod names;
mod over_http;
mod runtimes;
mod settings;
mod support;
mod tasks;
mod tools;
