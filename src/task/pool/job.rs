//! Handing a job to a pool, and the answer that every accepted job gets.

use std::{
    fmt,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll},
};

use tokio::sync::oneshot;

use super::{
    deadlock::{OwnPoolUse, end_any_deadlock},
    error::JobError,
    room::{Room, offer_a_slot},
    shared::{PoolSet, PoolShared},
};
use crate::{
    Claim, Reason, Rejection,
    core::admit::Arrival,
    task::{
        current::{self, JobId},
        refused::Refused,
        set::{Ended, Fault, Reply, accept, contain, drop_unfinished},
    },
};

/// The answer to a job that a [`Pool`](crate::Pool) has accepted. Await it, or drop it: the pool
/// owns the job, and runs it either way.
///
/// One job may await another of the same pool. If every slot is held by a job that waits for the
/// pool, none of them could go on, so the newest one's wait fails with [`JobError::Deadlock`].
pub struct Job<T> {
    answer: oneshot::Receiver<Result<T, JobError>>,
    /// `None` for a job that was refused.
    accepted: Option<(Weak<PoolSet>, JobId)>,
    own_wait: Option<Box<OwnPoolUse>>,
}

impl<T> Job<T> {
    /// Drops the job: at once if it is queued, and at its next `.await` if it is running.
    ///
    /// Its answer is then an error with [`Reason::Cancelled`], unless it had finished already. Await
    /// the answer to know that the job has been dropped, and that its slot is free.
    pub fn cancel(&self) {
        if let Some((set, id)) = &self.accepted
            && let Some(set) = set.upgrade()
        {
            set.cancel(id.key, Reason::Cancelled);
        }
    }
}

impl<T: Send + 'static> Job<T> {
    #[inline(always)]
    pub(super) fn submit<F>(
        set: &Arc<PoolSet>,
        room: Result<Room, Rejection>,
        claim: &Claim,
        future: F,
    ) -> Result<Self, Refused<F>>
    where
        F: Future<Output = T> + Send + 'static,
    {
        let arrival = room.map_or_else(Arrival::Refused, |room| room.arrive(set, claim));
        let (reply, answer) = oneshot::channel();
        let key = accept(set, arrival, future, |future| (future, reply))?;
        end_any_deadlock(set);
        Ok(Self { answer, accepted: Some((Arc::downgrade(set), set.id_of(key))), own_wait: None })
    }

    /// The answer to a job that was refused too late to be handed back.
    pub(super) fn refused<F>(refused: Refused<F>) -> Self {
        let fault = Fault::Dropped(refused.rejection().clone());
        let (reply, answer) = oneshot::channel();
        let _sent = reply.send(drop_unfinished(refused.into_inner(), fault).map_err(JobError::new));
        Self { answer, accepted: None, own_wait: None }
    }
}

impl<T: Send + 'static> Reply<PoolShared, T> for oneshot::Sender<Result<T, JobError>> {
    fn send(self, job: Ended<'_, PoolShared>, result: Result<T, Fault>) {
        // An unwanted result is dropped now. Later, a slow destructor would delay the worker's next job.
        let mut result = Some(result.map_err(JobError::new));
        if self.is_closed() {
            contain(|| drop(result.take()));
        }
        // Before the answer, so that a caller who has its answer finds the slot free and the job gone.
        let Ended { permit, registration, .. } = job;
        drop(permit);
        let set = registration.set;
        offer_a_slot(set);
        drop(registration);
        let _unwanted = result.map(|result| oneshot::Sender::send(self, result));
        end_any_deadlock(set);
    }
}

impl<T> Future for Job<T> {
    type Output = Result<T, JobError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { answer, accepted, own_wait } = &mut *self;
        if let Poll::Ready(answer) = Pin::new(answer).poll(cx) {
            let answer = answer.expect("every job is answered");
            return Poll::Ready(if own_wait.take().is_some() {
                answer.map_err(JobError::in_own_pool)
            } else {
                answer
            });
        }
        if let Some((set, id)) = accepted
            && current::job().is_some_and(|caller| caller.set == id.set)
            && let Some(set) = set.upgrade()
        {
            OwnPoolUse::for_answer(own_wait, &set, id.key);
        } else {
            *own_wait = None;
        }
        Poll::Pending
    }
}

impl<T> fmt::Debug for Job<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").finish_non_exhaustive()
    }
}
