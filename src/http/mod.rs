//! The layers as HTTP middleware: one line for axum and for tonic, with no error handler.
//!
//! [`CeilingLayer::http`] and [`QueueLayer::http`] give an [`HttpLayer`], which has the settings.

mod allowance;
mod body;
#[cfg(feature = "breaker")]
mod breaker;
mod claim;
mod client;
mod entry;
mod framework;
mod future;
mod lease;
mod linger;
mod outcome;
#[cfg(any(feature = "rate", feature = "breaker"))]
mod passing;
mod permit;
#[cfg(feature = "rate")]
mod rate;
mod refusal;
mod relay;
mod route;
mod seizable;
mod service;
mod settings;
mod upload;
mod waiting;

#[cfg(feature = "breaker")]
pub use self::breaker::{GuardedBody, GuardedFuture};
#[cfg(any(feature = "rate", feature = "breaker"))]
pub use self::passing::PassingFuture;
pub use self::{
    body::ResponseBody,
    client::{BoxErrors, Client, ClientLayer},
    future::ResponseFuture,
    permit::RequestPermit,
    service::Http,
    settings::{HasQueue, HasSlots, HttpLayer},
};
#[cfg(doc)]
use crate::{CeilingLayer, QueueLayer};

/// A body of any type.
type AnyBody =
    std::pin::Pin<Box<dyn http_body::Body<Data = bytes::Bytes, Error = tower::BoxError> + Send>>;
