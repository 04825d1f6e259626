//! What a channel does when it is full.

use std::{fmt, pin::Pin};

use tower::BoxError;

/// What happens to a value that is sent to a full channel.
#[derive(Debug)]
#[non_exhaustive]
pub enum Overflow<T> {
    /// The sender waits for room. Senders get it in the order in which they began to wait.
    Wait,
    /// The value is refused with [`Reason::Full`](crate::Reason::Full), and handed back.
    DropNewest,
    /// The value takes the place of the oldest, which is handed to the sender as
    /// [`Sent::Evicted`](super::Sent::Evicted). If there is none, as there may not be with a
    /// capacity of 0, the value is refused.
    DropOldest,
    /// The value goes to a sink instead. Made by [`Overflow::spill`].
    Spill(Spill<T>),
}

impl<T> Overflow<T> {
    /// Spills to `sink`, and makes the sender wait for the sink's answer.
    ///
    /// The sink copies what it needs from the value before it returns its future. The send keeps
    /// the value, so that it can hand it back if the sink fails.
    ///
    /// The future runs as part of the send, so as many spills run at once as there are sends.
    /// To bound them, run the sink under a [`Limiter`](crate::Limiter).
    pub fn spill<F, E>(sink: impl Fn(&T) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self::Spill(Spill(Box::new(move |value| {
            let storing = sink(value);
            Box::pin(async move { storing.await.map_err(Into::into) })
        })))
    }
}

/// Boxed, so that a sender's type names only its values.
pub(super) type Storing = Pin<Box<dyn Future<Output = Result<(), BoxError>> + Send>>;

/// The sink of [`Overflow::spill`].
pub struct Spill<T>(Box<dyn Fn(&T) -> Storing + Send + Sync>);

impl<T> Spill<T> {
    pub(super) fn store(&self, value: &T) -> Storing {
        (self.0)(value)
    }
}

impl<T> fmt::Debug for Spill<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spill").finish_non_exhaustive()
    }
}
