//! Tasks that add tasks.

use std::{fmt, sync::atomic::Ordering::Relaxed};

use super::batch::{Batch, Record, Team};
use crate::{
    Claim, Limiter, Permit, Reason,
    limiter::{Arrival, Wants},
    task::{
        Refused,
        crew::{Fault, Front, Job, Origin, Reply, Stub},
    },
};

/// Lets a group's tasks add tasks. [`Group::spawner`](super::Group::spawner) makes one.
///
/// It does not own the group: it keeps no task running, and holds up no `wait`.
pub struct Spawner<T, E> {
    pub(super) crew: Team<T, E>,
    pub(super) backlog: usize,
}

impl<T: Send + 'static, E: Send + 'static> Spawner<T, E> {
    /// Starts `task` if there is a slot, and otherwise leaves it in the backlog. It never waits,
    /// since tasks that waited for each other's slots would deadlock.
    ///
    /// # Errors
    /// Hands the task back if the backlog is full, or the group has stopped or ended. A full
    /// backlog does not fail the group, unless the caller passes the error on.
    ///
    /// # Panics
    /// If it is the group's first task, and is added outside a tokio runtime.
    #[track_caller]
    pub fn try_spawn<F>(&self, task: F) -> Result<(), Refused<F>>
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        let (shared, claim) = (self.crew.front.shared(), Claim::here());
        self.crew
            .enter(self.arrive(&claim), task, |task, origin| self.job(task, shared, claim, origin))
    }

    fn arrive(&self, claim: &Claim) -> Arrival {
        let crew = &self.crew;
        if let Err(rejection) = crew.check() {
            return Arrival::Refused(rejection);
        }
        if let Some(permit) = crew.engine.take_free(claim) {
            return Arrival::Admitted(permit);
        }
        let join = |waiting| (waiting < self.backlog).then(|| waiting + 1);
        if crew.front.backlog.fetch_update(Relaxed, Relaxed, join).is_err() {
            return Arrival::Refused(crew.engine.refuse(Reason::Full));
        }
        let arrival = crew.engine.arrive(claim, Wants::SLOT);
        if !matches!(arrival, Arrival::Waiting(_)) {
            crew.front.left_the_queue();
        }
        arrival
    }

    fn job<F>(
        &self,
        task: F,
        shared: Option<Limiter>,
        claim: Claim,
        origin: Origin,
    ) -> Job<Batch<T, E>>
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        let Some(shared) = shared else { return Job::new(task, Record(None), origin) };
        let crew = self.crew.clone();
        let drawing = async move {
            let permit = crew.draw_on(&shared, &claim).await?;
            Some((task.await, permit))
        };
        Job::new(drawing, Drawn, origin)
    }
}

/// Files the result of a task that waited for the shared limiter in its own slot.
struct Drawn;

type Output<T, E> = Option<(Result<T, E>, Permit)>;

impl<T: Send + 'static, E: Send + 'static> Reply<Batch<T, E>, Output<T, E>> for Drawn {
    fn send(self, crew: &Team<T, E>, stub: Stub, result: Result<Output<T, E>, Fault>) {
        let refused = || crew.engine.rejection(Reason::Cancelled);
        match result.and_then(|output| output.ok_or_else(|| Fault::Dropped(refused()))) {
            Ok((result, permit)) => Record(Some(permit)).send(crew, stub, Ok(result)),
            Err(fault) => Record(None).send(crew, stub, Err(fault)),
        }
    }
}

impl<T, E> Clone for Spawner<T, E> {
    fn clone(&self) -> Self {
        Self { crew: self.crew.clone(), backlog: self.backlog }
    }
}

impl<T, E> fmt::Debug for Spawner<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spawner")
            .field("name", self.crew.engine.name())
            .field("backlog", &self.backlog)
            .finish()
    }
}
