//! The layers as HTTP middleware: one line for axum and for tonic, with no error handler.
//!
//! [`CeilingLayer::http`] and [`QueueLayer::http`] give an [`HttpLayer`], which has the settings.

mod allowance;
mod body;
mod claim;
mod framework;
mod future;
mod lease;
mod outcome;
mod permit;
mod refusal;
mod relay;
mod seizable;
mod service;
mod settings;
mod upload;

#[cfg(feature = "tonic")]
pub(crate) use self::refusal::status_of;
pub use self::{
    body::ResponseBody, future::ResponseFuture, permit::RequestPermit, service::Http,
    settings::HttpLayer,
};
#[cfg(doc)]
use crate::{CeilingLayer, QueueLayer};

/// A body of any type.
type AnyBody =
    std::pin::Pin<Box<dyn http_body::Body<Data = bytes::Bytes, Error = tower::BoxError> + Send>>;
