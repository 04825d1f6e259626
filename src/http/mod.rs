//! The layers as HTTP middleware: one line for axum and for tonic, with no error handler.
//!
//! [`CeilingLayer::http`] and [`QueueLayer::http`] give an [`HttpLayer`], which has the settings.

#[cfg(feature = "address")]
mod address;
mod admit;
mod allowance;
mod body;
#[cfg(feature = "breaker")]
mod breaker;
mod budget;
mod ceiling;
mod ceiling_line;
mod claim;
mod client;
mod context;
mod context_layer;
mod deadline;
mod extension;
#[cfg(feature = "address")]
mod forwarded;
mod framework;
mod future;
pub(crate) mod headers;
mod host;
mod layer;
mod linger;
#[cfg(feature = "balance")]
mod load;
#[cfg(all(test, feature = "_loom"))]
mod models;
mod observer;
#[cfg(any(feature = "address", feature = "serve"))]
pub(crate) mod one_client;
mod outcome;
mod pace;
#[cfg(any(feature = "breaker", feature = "retry"))]
mod pause;
mod permit;
mod pieces;
pub(crate) mod protocol;
mod queue;
#[cfg(feature = "rate")]
mod rate;
mod refusal;
mod request_body;
#[cfg(feature = "reqwest")]
mod reqwest;
#[cfg(feature = "retry")]
mod retry;
mod revocable;
mod route;
mod running;
mod service;
mod settings;
mod slot;
mod slow_client;
mod take_back;
mod tool;
mod upload;
mod waiting;

#[cfg(feature = "address")]
pub use self::address::ClientAddress;
#[cfg(feature = "breaker")]
pub use self::breaker::GuardedBody;
#[cfg(feature = "rate")]
pub use self::rate::{QuotaHeaders, RequestCharge};
#[cfg(feature = "retry")]
pub use self::retry::{HttpRetryLayer, HttpRules, RetryClientLayer};
pub use self::{
    body::ResponseBody,
    client::{BoxErrors, Client, ClientLayer},
    context::CallContext,
    context_layer::{ContextFuture, ContextLayer, WithContext},
    deadline::{DeadlineBody, Sent},
    future::ResponseFuture,
    layer::{HasQueue, HasSlots, HttpLayer},
    permit::RequestPermit,
    request_body::{AnyBody, RequestBody},
    service::Http,
};
pub use crate::error::DeadlineExceeded;
#[cfg(doc)]
use crate::{CeilingLayer, QueueLayer};
