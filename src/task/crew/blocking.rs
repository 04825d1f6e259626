//! A job on one of tokio's blocking threads. Nothing can interrupt it, so it keeps its slot.

use std::{
    sync::Arc,
    task::{Context, Waker},
};

use super::{Crew, Front, Job, Post};
use crate::{Permit, Reason};

struct Blocking<C: Front> {
    job: Option<Job<C>>,
    post: Post<C>,
}

impl<C: Front> Crew<C> {
    /// As [`Self::start`], for a job that ends in one poll, however long that takes.
    pub(in crate::task) fn start_blocking(self: &Arc<Self>, mut job: Job<C>, permit: Permit) {
        job.stub.permit = Some(permit);
        let mut state = self.lock();
        let accepted = state.accept(&mut job);
        state.tasks += 1;
        drop(state);
        let blocking = Blocking { job: Some(job), post: Post(self.clone()) };
        if accepted.is_ok() {
            self.runtime().handle.spawn_blocking(move || blocking.run());
        }
    }
}

impl<C: Front> Blocking<C> {
    fn run(mut self) {
        let crew = &self.post.0;
        if let Some(reason) = crew.front.overdue() {
            crew.stop_for(reason);
        }
        let may_start = !crew.lock().is_stopped();
        if let Some(mut job) = self.job.take_if(|_| may_start) {
            let _ready = job.poll(&mut Context::from_waker(Waker::noop()));
            crew.retire(job, true);
        }
    }
}

impl<C: Front> Drop for Blocking<C> {
    fn drop(&mut self) {
        if let Some(job) = self.job.take() {
            // Unless the crew has stopped already, the runtime is shutting down.
            self.post.0.stop_for(Reason::Closed);
            self.post.0.abort_job(job);
        }
    }
}
