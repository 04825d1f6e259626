//! `RateLimitLayer`, in paused time.

mod keys;
mod over_http;
mod pace;
mod settings;
mod support;
mod waiting;
