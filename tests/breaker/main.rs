//! `BreakerLayer`, in paused time.

mod over_http;
mod refusals;
mod settings;
mod states;
mod support;
mod web;
