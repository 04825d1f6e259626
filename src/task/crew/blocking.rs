//! A job on one of tokio's blocking threads. Nothing can interrupt it, so it keeps its slot.

use std::{
    sync::Arc,
    task::{Context, Waker},
};

use super::{Crew, Front, Job, Post, Stub};
use crate::{Permit, Reason, limiter::Ending};

struct Blocking<C: Front> {
    job: Option<Job<C>>,
    post: Post<C>,
}

impl<C: Front> Crew<C> {
    /// Runs a job that ends in one poll, however long that takes, unless the crew has stopped.
    pub(in crate::task) fn start_blocking(self: &Arc<Self>, mut job: Job<C>, permit: Permit) {
        let mut state = self.lock();
        let accepted = state.accept();
        state.tasks += usize::from(accepted.is_ok());
        drop(state);
        match accepted {
            Ok(index) => {
                job.stub = Stub { index, permit: Some(permit.timed(Ending::Success)) };
                let blocking = Blocking { job: Some(job), post: Post(self.clone()) };
                self.runtime().handle.spawn_blocking(move || blocking.run());
            }
            Err(reason) => drop(self.engine.abort(reason)),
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
