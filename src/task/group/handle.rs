//! The owner's side of a group.

use std::{
    fmt,
    future::poll_fn,
    marker::PhantomData,
    ops::ControlFlow,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::Poll,
    time::Duration,
};

use futures_core::Stream;
use tokio_util::sync::CancellationToken;

use super::{
    mode::{GroupMode, Interruptible, sealed::Finished},
    owner::Owner,
    results::{Failure, Results},
    shared::GroupShared,
    spawner::Spawner,
    start::{try_admit, when_admitted},
    tasks::Tasks,
};
use crate::{
    Claim, ConfigError, Limit, Limiter, Reason, Rejection, Stats,
    core::admit::Arrival,
    error::{Identity, Kind, or_panic},
    limiter::{Problem, SlotQueue},
    stream::{Collect, FailFast, Input, ResultStream, StreamMode},
    task::{
        refused::Refused,
        set::{Phase, TaskSet, accept, accept_blocking, check_keyless},
    },
    time::endless_if_vast,
};

/// A batch of tasks, of which a bounded number run at once. The first error stops the rest.
///
/// ```
/// use tower_bounded::Group;
///
/// # async fn fetch(url: &str) -> std::io::Result<usize> { Ok(url.len()) }
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// let mut group = Group::new("pages", 8);
/// for url in ["/", "/about"] {
///     if group.spawn(fetch(url)).await.is_break() {
///         break; // a task has failed, and `wait` has its error
///     }
/// }
/// assert_eq!(group.wait().await?, [1, 6]);
/// # Ok(()) }
/// ```
///
/// Tasks run on the runtime, in parallel if it has several threads, whether or not the owner is
/// looking. To stop one is to drop its future. Dropping the group stops them all, but only
/// [`wait`](Self::wait) knows when they have ended.
#[must_use = "dropping a group stops its tasks"]
pub struct Group<T: Send + 'static, E: Send + 'static, M = FailFast> {
    owner: Owner<T, E>,
    convert: Option<fn(Rejection) -> E>,
    /// Whether a result has been taken by `join_next`.
    has_joined: bool,
    mode: PhantomData<fn() -> M>,
}

impl<T: Send + 'static, E: Send + 'static> Group<T, E> {
    /// Makes a group that runs at most `limit` tasks at once. `name` labels its metrics.
    ///
    /// # Panics
    /// If the limit is 0.
    #[track_caller]
    pub fn new(name: impl Into<Arc<str>>, limit: impl Into<Limit>) -> Self {
        or_panic(Self::try_new(name, limit))
    }

    /// As [`new`](Self::new), for settings that come from outside the program.
    ///
    /// # Errors
    /// If the limit is 0.
    #[track_caller]
    pub fn try_new(
        name: impl Into<Arc<str>>,
        limit: impl Into<Limit>,
    ) -> Result<Self, ConfigError> {
        let (tool, limit) = (Identity::new(Kind::Group, name), limit.into());
        check_keyless(&tool, limit)?;
        let set = TaskSet::new(SlotQueue::for_batch(tool, limit)?, GroupShared::new());
        Ok(Self { owner: Owner(set), convert: None, has_joined: false, mode: PhantomData })
    }

    /// Runs every task whatever errors others return, so that [`wait`](Self::wait) gives a
    /// [`Collected`](crate::task::Collected). A panic still stops the group.
    pub fn collecting(self) -> Group<T, E, Collect> {
        self.owner.0.tool.results().is_collecting = true;
        Group { owner: self.owner, convert: None, has_joined: self.has_joined, mode: PhantomData }
    }
}

impl<T: Send + 'static, E: Send + 'static, M: Interruptible<E>> Group<T, E, M> {
    /// Stops the group this long from now, with a [`Rejection`] whose reason is `Deadline`. The
    /// waits in [`spawn`](Self::spawn) count.
    ///
    /// # Panics
    /// Outside a tokio runtime with its timer enabled.
    #[track_caller]
    pub fn deadline(self, deadline: Duration) -> Self {
        let sleep = tokio::time::sleep(endless_if_vast(deadline));
        let (set, at) = (&self.owner.0, sleep.deadline());
        set.tool.bound(|bounds| bounds.deadline = Some(bounds.deadline.unwrap_or(at).min(at)));
        set.watch(sleep, |set| set.stop_for(Reason::Deadline));
        Self { convert: M::CONVERT, ..self }
    }

    /// Stops the group when `parent` is cancelled, with a [`Rejection`] whose reason is `Cancelled`.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    #[track_caller]
    pub fn cancelled_by(self, parent: &CancellationToken) -> Self {
        let set = &self.owner.0;
        set.watch(parent.clone().cancelled_owned(), |set| set.stop_for(Reason::Cancelled));
        set.tool.bound(|bounds| bounds.parents.push(parent.clone()));
        Self { convert: M::CONVERT, ..self }
    }

    /// Makes each task take a slot of `limiter` as well as one of the group's, so that many groups
    /// respect one resource. If the limiter refuses a task, the group stops with that [`Rejection`].
    ///
    /// A group draws on one limiter, the last that it was given. A task that holds a slot must not
    /// wait for another group on the same limiter: with every slot so held, none would move.
    pub fn sharing(self, limiter: &Limiter) -> Self {
        let _earlier = self.owner.0.tool.bound(|bounds| bounds.shared.replace(limiter.clone()));
        Self { convert: M::CONVERT, ..self }
    }

    /// Refuses the backlog and every later task, with [`Reason::Closed`]. Running tasks go on, and
    /// [`wait`](Self::wait) gives that [`Rejection`] if any task was refused.
    pub fn close(&mut self) {
        self.convert = M::CONVERT;
        self.owner.0.close(Reason::Closed);
    }

    /// As [`wait`](Self::wait), but it refuses new tasks from this call on, and stops the group
    /// after `grace` as a [`deadline`](Self::deadline) would. The backlog gets its turn until then.
    ///
    /// # Panics
    /// As [`wait`](Self::wait), and outside a tokio runtime with its timer enabled.
    #[track_caller]
    pub fn drain(self, grace: Duration) -> impl Future<Output = M::Output> + Send
    where
        M: GroupMode<T, E>,
    {
        let group = self.deadline(grace);
        group.owner.0.wind_down(Phase::Draining);
        group.wait()
    }
}

impl<T: Send + 'static, E: Send + 'static, M> Group<T, E, M> {
    /// Lets running tasks go on for this long after the group stops, to see its
    /// [`token`](Self::token) and clean up. Without it they are dropped at once.
    ///
    /// # Panics
    /// Outside a tokio runtime with its timer enabled.
    #[track_caller]
    pub fn grace(self, grace: Duration) -> Self {
        let grace = endless_if_vast(grace);
        // A missing timer is better found now than in the middle of a failure.
        drop(tokio::time::sleep(grace));
        self.owner.0.set_grace(grace);
        self
    }

    /// A token that is cancelled when the group stops or ends. Cancelling it does not stop the group.
    pub fn token(&self) -> CancellationToken {
        self.owner.0.token()
    }

    /// Waits for a slot, then starts `task`. `Break` means that the group has stopped and
    /// starts nothing more; [`wait`](Self::wait) will say why.
    ///
    /// # Panics
    /// When polled outside a tokio runtime.
    ///
    /// # Cancel safety
    /// Dropping the future drops the task, which never became part of the group. No slot is lost.
    #[track_caller]
    pub fn spawn<F>(&mut self, task: F) -> impl Future<Output = ControlFlow<()>> + Send
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        let set = &self.owner.0;
        when_admitted(set, Claim::here(), move |own, record| {
            drop(accept(set, Arrival::Admitted(own), task, |task| (task, record)));
        })
    }

    /// As [`spawn`](Self::spawn), for a job that blocks. It runs on tokio's blocking threads.
    ///
    /// Nothing can interrupt it, so it keeps its slot, and holds up [`wait`](Self::wait), until it
    /// returns. A long one should look at the [`token`](Self::token).
    #[track_caller]
    pub fn spawn_blocking<F>(&mut self, job: F) -> impl Future<Output = ControlFlow<()>> + Send
    where
        F: FnOnce() -> Result<T, E> + Send + 'static,
    {
        let set = &self.owner.0;
        when_admitted(set, Claim::here(), move |own, record| accept_blocking(set, own, job, record))
    }

    /// Starts `task` if a slot is free now.
    ///
    /// # Errors
    /// Hands the task back. With [`Reason::Full`] the group goes on without it; with any other
    /// reason the group has stopped.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    #[track_caller]
    pub fn try_spawn<F>(&mut self, task: F) -> Result<(), Refused<F>>
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        let set = &self.owner.0;
        match try_admit(set, &Claim::here()) {
            Ok((own, record)) => {
                accept(set, Arrival::Admitted(own), task, |task| (task, record)).map(drop)
            }
            Err(rejection) => Err(Refused::new(rejection, task)),
        }
    }

    /// A handle with which tasks add tasks, as in a crawl. Up to `backlog` of those may wait for a
    /// slot, counted over all of the group's spawners.
    pub fn spawner(&self, backlog: usize) -> Spawner<T, E> {
        self.owner.0.tool.has_spawners.store(true, Relaxed);
        Spawner { set: self.owner.0.clone(), backlog }
    }

    /// Changes the limit, as [`Limiter::set_limit`] does.
    ///
    /// # Errors
    /// If `limit` is 0. The limit is then unchanged.
    pub fn set_limit(&self, limit: usize) -> Result<(), ConfigError> {
        let slots = &self.owner.0.slots;
        if limit == 0 {
            return Err(ConfigError::new(slots.account.tool(), Problem::ZeroBatchLimit));
        }
        slots.set_limit(limit)
    }

    /// The group's levels and counters, now.
    pub fn stats(&self) -> Stats {
        self.owner.0.slots.stats()
    }

    /// Waits for a task to finish, and takes its result, which [`wait`](Self::wait) then leaves out.
    ///
    /// It gives the task's index and value, or its index and `Result` if the group is
    /// [`collecting`](Group::collecting). `None` means that no task is left. The group may have
    /// stopped, so end with `wait`, which has the error.
    ///
    /// # Cancel safety
    /// Dropping the future loses no result.
    pub fn join_next(&mut self) -> impl Future<Output = Option<M::Joined>> + Send
    where
        M: GroupMode<T, E>,
    {
        poll_fn(move |cx| {
            // A task leaves its result before it ends, so whatever this look misses brings a wake-up.
            let unfinished = self.owner.0.observe(cx.waker(), |it| it.counts().unfinished);
            match self.try_join_next() {
                None if unfinished > 0 => Poll::Pending,
                joined => Poll::Ready(joined),
            }
        })
    }

    /// As [`join_next`](Self::join_next), but `None` also if no task has finished yet.
    pub fn try_join_next(&mut self) -> Option<M::Joined>
    where
        M: GroupMode<T, E>,
    {
        let (index, result) = self.owner.0.tool.results().pop()?;
        self.has_joined = true;
        M::joined(index, result)
    }

    /// Waits until every task has ended and its future has been dropped.
    ///
    /// It gives the values in order of submission, or a [`Collected`](crate::task::Collected) if the group
    /// is [`collecting`](Group::collecting).
    ///
    /// # Errors
    /// It is `Ok` only if every task ran and succeeded. Otherwise it has whatever stopped the group:
    /// a task's error, unchanged, or a [`Rejection`] converted into that type.
    ///
    /// If a task fails because another closed a [`channel`](crate::channel()) on it, the group lets
    /// that other task finish, and gives its error instead if it has one.
    ///
    /// # Panics
    /// With a task's panic, unless another task's error came first. Also if the tasks' runtime shut
    /// down under them, and the group has no [way to say so](Interruptible) because it is not
    /// collecting and has no deadline, parent or shared limiter.
    ///
    /// # Cancel safety
    /// The future owns the group, so dropping it stops the tasks.
    #[allow(clippy::manual_async_fn, reason = "the future is declared to be `Send`")]
    pub fn wait(self) -> impl Future<Output = M::Output> + Send
    where
        M: GroupMode<T, E>,
    {
        async move {
            let set = &self.owner.0;
            self.owner.seal();
            set.ended().await;
            let mut results = set.tool.take_results();
            let (failure, cut_short) = (results.take_failure(), self.owner.cut_short(&results));
            let Results { values, errors, aborted, .. } = results;
            let mut errors = Vec::from(errors);
            match failure {
                Some(Failure::Panic(panic)) => std::panic::resume_unwind(panic),
                Some(Failure::Error(error)) => errors.push((0, error)),
                None => {}
            }
            M::finish(Finished { values, errors, aborted, cut_short, convert: self.convert })
        }
    }
}

impl<T: Send + 'static, E: Send + 'static, M: StreamMode<T, E>> Group<T, E, M> {
    /// Runs each future of `input` as a task, and yields the results in input order.
    ///
    /// ```
    /// use futures::{StreamExt, TryStreamExt, stream};
    /// use tower_bounded::Group;
    ///
    /// # async fn fetch(id: u32) -> std::io::Result<u32> { Ok(id) }
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// let mut rows = Group::new("rows", 8).stream(stream::iter(0..100).map(fetch));
    /// while let Some(row) = rows.try_next().await? {
    ///     println!("{row}"); // the tasks go on meanwhile
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// The input is pulled in the consumer's task, so it may borrow. Whatever would make
    /// [`wait`](Self::wait) fail is the stream's last item, and a task's panic is resumed in the
    /// consumer in that same place, after the results that were ready.
    ///
    /// Tasks that were spawned earlier, or that a [`Spawner`] adds, take indexes and yield results
    /// too. After a [`join_next`](Self::join_next), the stream is unordered.
    #[track_caller]
    pub fn stream<St, F>(self, input: St) -> ResultStream<Tasks<St, F, T, E>, T, E, M>
    where
        St: Stream<Item = F>,
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        self.into_stream(Input::new(input, |input, cx| {
            input.poll_next(cx).map(|item| item.map(|task| Ok((Claim::new(), task))))
        }))
    }

    /// As [`stream`](Self::stream), for a source that can fail, such as database rows. An error of
    /// the source counts as the error of the item in its place.
    #[track_caller]
    pub fn try_stream<St, F, SourceError>(
        self,
        input: St,
    ) -> ResultStream<Tasks<St, F, T, E>, T, E, M>
    where
        St: Stream<Item = Result<F, SourceError>>,
        F: Future<Output = Result<T, E>> + Send + 'static,
        E: From<SourceError>,
    {
        self.into_stream(Input::new(input, |input, cx| {
            input.poll_next(cx).map_ok(|task| (Claim::new(), task)).map_err(E::from)
        }))
    }

    /// As [`stream`](Self::stream), where each item has a [`Claim`] on the limiter of
    /// [`sharing`](Self::sharing), such as its host as a key.
    ///
    /// An item waits for that limiter in a slot of the group's. So the group's limit is how far the
    /// stream looks ahead for an item whose key has room, and the limiter's is how many run.
    #[track_caller]
    pub fn stream_with<St, F>(self, input: St) -> ResultStream<Tasks<St, F, T, E>, T, E, M>
    where
        St: Stream<Item = (Claim, F)>,
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        self.into_stream(Input::new(input, |input, cx| input.poll_next(cx).map(|it| it.map(Ok))))
    }

    /// As [`stream_with`](Self::stream_with), for a source that can fail.
    #[track_caller]
    pub fn try_stream_with<St, F, SourceError>(
        self,
        input: St,
    ) -> ResultStream<Tasks<St, F, T, E>, T, E, M>
    where
        St: Stream<Item = Result<(Claim, F), SourceError>>,
        F: Future<Output = Result<T, E>> + Send + 'static,
        E: From<SourceError>,
    {
        self.into_stream(Input::new(input, |input, cx| input.poll_next(cx).map_err(E::from)))
    }

    #[track_caller]
    fn into_stream<St, F>(
        self,
        input: Input<St, (Claim, F), E>,
    ) -> ResultStream<Tasks<St, F, T, E>, T, E, M>
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        let results = ResultStream::new(Tasks::new(self.owner, self.convert, input));
        // Input order would wait for ever for the results that were taken.
        if self.has_joined { results.unordered() } else { results }
    }
}

impl<T: Send + 'static, E: Send + 'static, M> fmt::Debug for Group<T, E, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("name", self.owner.0.slots.account.name())
            .field("stats", &self.stats())
            .finish()
    }
}
