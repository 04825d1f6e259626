//! The answer that every accepted job gets.

use std::{
    error::Error,
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use tokio::sync::oneshot;

use super::Places;
use crate::{
    Reason, Rejection,
    task::crew::{self, Crew, Fault, Reply, Stub},
};

/// The answer to a job that a [`Pool`](super::Pool) has accepted. Await it, or drop it: the pool
/// owns the job, and runs it either way.
pub struct Job<T>(oneshot::Receiver<Result<T, JobError>>);

/// Why an accepted job has no result.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobError {
    /// It never had a slot: it was evicted, waited too long, or was abandoned at a shutdown.
    Dropped(Rejection),
    /// It had a slot, and was stopped by a shutdown. It may have done part of its work.
    Aborted(Rejection),
    /// It panicked, with this message.
    Panicked(String),
}

#[inline]
pub(super) fn channel<T: Send + 'static>() -> (impl Reply<Places, T>, Job<T>) {
    let (sender, receiver) = oneshot::channel();
    (sender, Job(receiver))
}

impl<T: Send + 'static> Reply<Places, T> for oneshot::Sender<Result<T, JobError>> {
    #[inline]
    fn send(self, crew: &Arc<Crew<Places>>, stub: Stub, result: Result<T, Fault>) {
        // First, so that a caller who has its answer finds the slot free.
        drop(stub);
        crew.offer_a_slot();
        let _unwanted = oneshot::Sender::send(self, result.map_err(JobError::new));
    }
}

impl JobError {
    /// Why the pool dropped or stopped the job. `None` if it panicked.
    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Dropped(rejection) | Self::Aborted(rejection) => Some(rejection.reason()),
            Self::Panicked(_) => None,
        }
    }

    #[cold]
    fn new(fault: Fault) -> Self {
        match fault {
            Fault::Dropped(rejection) => Self::Dropped(rejection),
            Fault::Aborted(rejection) => Self::Aborted(rejection),
            Fault::Panicked(payload) => {
                let text = payload.downcast_ref::<String>().map(String::as_str);
                let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
                let message = text.unwrap_or("a value that is not text").to_owned();
                crew::contain(|| drop(payload));
                Self::Panicked(message)
            }
        }
    }
}

impl<T> Future for Job<T> {
    type Output = Result<T, JobError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map(|answer| answer.expect("every job is answered"))
    }
}

impl<T> fmt::Debug for Job<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").finish_non_exhaustive()
    }
}

impl fmt::Display for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dropped(rejection) => rejection.fmt(f),
            Self::Aborted(rejection) => {
                write!(f, "pool {:?} shut down before the job had finished", rejection.name())
            }
            Self::Panicked(message) => write!(f, "the job panicked: {message}"),
        }
    }
}

impl Error for JobError {}
