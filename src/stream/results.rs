//! The stream of results: its order, its buffer and how it stops.

use std::{
    fmt,
    future::poll_fn,
    marker::PhantomData,
    ops::ControlFlow,
    panic::resume_unwind,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_core::{FusedStream, Stream};
use tokio::{task::coop, time::Sleep};

use super::{
    buffer::Buffer,
    checkpoint::Checkpoint,
    mode::{FailFast, StreamMode},
    work::{Outlet, Why, Work, WorkEnd},
};
use crate::{Stats, time::endless_if_vast};

/// In input order, this many results may wait for each slot. That keeps every slot busy behind an
/// item that takes 16 times as long as the mean.
const RESULTS_PER_SLOT: usize = 16;

/// The results of a fan-out's or a group's work on a stream of items.
///
/// It pulls an item only when there is room to run it, so the input may be endless. Results come in
/// input order, unless it is [`unordered`](Self::unordered). Dropping it stops the work.
///
/// | Mode | Item | At an error |
/// |---|---|---|
/// | By default | `Result<T, E>` | The work stops at once. The stream yields the results that were ready in order, then the error, and ends. |
/// | Collecting | `(usize, Result<T, E>)`, with the item's index | The work goes on. |
///
/// # Cancel safety
/// Dropping a `next()` future loses no result.
// `T` and `E` repeat what `W` knows. With `W::Error` in a field, rustc cannot prove that a task which
// holds the stream is `Send` once a type has a lifetime in it, as `BoxError` does.
#[must_use = "streams do nothing unless polled"]
pub struct ResultStream<W: Work, T, E, M = FailFast> {
    work: W,
    waiting: Waiting<T, E>,
    /// The user's bound on waiting results. Without one, it follows the limit.
    bound: Option<usize>,
    stop: Stop,
    /// Set when the work has ended.
    end: Option<End<E>>,
    mode: PhantomData<fn() -> M>,
}

struct Waiting<T, E> {
    buffer: Buffer<Result<T, E>>,
    most: usize,
    stops_at_an_error: bool,
}

enum Stop {
    Never,
    On(Pin<Box<dyn Future<Output = ()> + Send>>, Duration),
    Grace(Pin<Box<Sleep>>),
    Aborted,
}

struct End<E> {
    checkpoint: Checkpoint,
    /// Why it ended, until that has been yielded.
    untold: Option<Why<E>>,
}

// Every pinned part is boxed.
impl<W: Work, T, E, M> Unpin for ResultStream<W, T, E, M> {}

impl<T, E> Outlet<T, E> for Waiting<T, E> {
    fn has_room(&self) -> bool {
        self.buffer.len() <= self.most
    }

    fn put(&mut self, index: usize, result: Result<T, E>) -> ControlFlow<E> {
        match result {
            Err(error) if self.stops_at_an_error => return ControlFlow::Break(error),
            result => self.buffer.push(index, result),
        }
        ControlFlow::Continue(())
    }
}

impl<W: Work<Value = T, Error = E>, T, E, M: StreamMode<T, E>> ResultStream<W, T, E, M> {
    pub(crate) fn new(work: W) -> Self {
        let waiting =
            Waiting { buffer: Buffer::new(), most: 0, stops_at_an_error: M::STOPS_AT_AN_ERROR };
        let mut stream =
            Self { work, waiting, bound: None, stop: Stop::Never, end: None, mode: PhantomData };
        stream.update_bound();
        stream
    }
}

impl<W: Work<Value = T, Error = E>, T, E, M> ResultStream<W, T, E, M> {
    /// Yields each result as it finishes, so that none waits for a slower item before it.
    pub fn unordered(mut self) -> Self {
        self.waiting.buffer.close_gaps();
        self.update_bound();
        self
    }

    /// Starts no item while more than `results` finished ones wait, for the consumer or for an earlier
    /// item. Running items still finish, so the stream holds at most `results` plus the limit, and
    /// one more if the limit is adaptive.
    ///
    /// The default is 16 times the limit, or the limit itself if the stream is unordered.
    pub fn buffer(mut self, results: usize) -> Self {
        self.bound = Some(results);
        self.update_bound();
        self
    }

    /// Stops gracefully when `signal` completes: it pulls no more input, gives running items `grace`
    /// to finish, and drops the rest.
    ///
    /// The stream then yields every result that it has, even one behind an item that was dropped, and
    /// ends with no error of its own. [`stop`](Self::stop) tells what was left undone.
    ///
    /// `signal` cannot borrow, so give it a token's `cancelled_owned()`. A later `stop_on` replaces
    /// this one, so join several signals with `select!`.
    ///
    /// # Panics
    /// When the signal comes, if the stream is polled outside a tokio runtime with its timer enabled.
    pub fn stop_on(
        mut self,
        signal: impl Future<Output = ()> + Send + 'static,
        grace: Duration,
    ) -> Self {
        self.stop = Stop::On(Box::pin(signal), endless_if_vast(grace));
        self
    }

    /// Stops whatever still runs, waits until that has been dropped, and tells what became of each
    /// item. On a stream that has ended, it only tells.
    ///
    /// # Panics
    /// With the panic of a group's task.
    pub async fn stop(mut self) -> Checkpoint {
        if self.end.is_none() {
            self.work.abort();
            poll_fn(|cx| self.poll_work(cx)).await;
        }
        let End { mut checkpoint, untold } = self.end.take().expect("the work has ended");
        if let Some(Why::Panicked(panic)) = untold {
            resume_unwind(panic);
        }
        let unread = self.waiting.buffer.take_all();
        self.discard(unread, &mut checkpoint);
        checkpoint
    }

    /// The levels and counters of the fan-out or the group, now. A result that was discarded counts
    /// as `aborted`.
    pub fn stats(&self) -> Stats {
        self.work.stats()
    }

    fn update_bound(&mut self) {
        let per_slot = if self.waiting.buffer.is_ordered() { RESULTS_PER_SLOT } else { 1 };
        self.waiting.most =
            self.bound.unwrap_or_else(|| self.work.limit().saturating_mul(per_slot));
    }

    fn poll_work(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let WorkEnd { why, taken, unfinished } = ready!(self.work.poll_work(cx, &mut self.waiting));
        let mut checkpoint = Checkpoint { taken, unfinished, ..Checkpoint::default() };
        let mut out_of_order = Vec::new();
        match &why {
            Why::Finished => {}
            // A collecting stream gives each result its index, so a gap misleads nobody.
            Why::Panicked(_) if !self.waiting.stops_at_an_error => {}
            Why::Failed(_) | Why::Panicked(_) => {
                out_of_order = self.waiting.buffer.take_behind_a_gap()
            }
            Why::CutShort(rejection, _) => checkpoint.cut_short = Some(rejection.clone()),
        }
        self.discard(out_of_order, &mut checkpoint);
        self.waiting.buffer.close_gaps();
        let stop = std::mem::replace(&mut self.stop, Stop::Never);
        let was_asked_for =
            checkpoint.cut_short.is_some() && matches!(stop, Stop::Grace(_) | Stop::Aborted);
        self.end = Some(End { checkpoint, untold: (!was_asked_for).then_some(why) });
        Poll::Ready(())
    }

    fn discard(&self, results: Vec<(usize, Result<T, E>)>, into: &mut Checkpoint) {
        self.work.count_discarded(results.len());
        for (index, result) in results {
            if result.is_ok() { &mut into.discarded } else { &mut into.unfinished }.push(index);
        }
        into.discarded.sort_unstable();
        into.unfinished.sort_unstable();
    }

    /// The work is polled even while results are ready, or a fan-out's calls would stand still until
    /// the consumer had taken them all.
    fn advance(&mut self, cx: &mut Context<'_>) {
        if let Stop::On(signal, grace) = &mut self.stop
            && signal.as_mut().poll(cx).is_ready()
        {
            self.stop = Stop::Grace(Box::pin(tokio::time::sleep(*grace)));
            self.work.close();
        }
        if !self.waiting.has_room() {
            // An adaptive limit may have risen.
            self.update_bound();
        }
        // An item that finishes just as the grace period ends is in time.
        if self.poll_work(cx).is_pending()
            && let Stop::Grace(grace) = &mut self.stop
            && grace.as_mut().poll(cx).is_ready()
        {
            self.stop = Stop::Aborted;
            self.work.abort();
            let _ended = self.poll_work(cx);
        }
    }
}

impl<W: Work<Value = T, Error = E>, T, E, M: StreamMode<T, E>> Stream for ResultStream<W, T, E, M> {
    type Item = M::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<M::Item>> {
        let this = self.get_mut();
        // Items that never wait would otherwise keep the consumer's thread for ever.
        let budget = ready!(coop::poll_proceed(cx));
        if this.end.is_none() {
            this.advance(cx);
        }
        if let Some((index, result)) = this.waiting.buffer.pop() {
            budget.made_progress();
            return Poll::Ready(Some(M::item(index, result)));
        }
        let Some(End { checkpoint, untold }) = &mut this.end else { return Poll::Pending };
        Poll::Ready(match untold.take() {
            None | Some(Why::Finished) => None,
            Some(Why::Failed(error) | Why::CutShort(_, Some(error))) => {
                Some(M::item(checkpoint.taken, Err(error)))
            }
            Some(Why::Panicked(panic)) => resume_unwind(panic),
            Some(Why::CutShort(rejection, None)) => M::cut_short(rejection),
        })
    }
}

impl<W: Work<Value = T, Error = E>, T, E, M: StreamMode<T, E>> FusedStream
    for ResultStream<W, T, E, M>
{
    fn is_terminated(&self) -> bool {
        self.waiting.buffer.len() == 0 && self.end.as_ref().is_some_and(|end| end.untold.is_none())
    }
}

impl<W: Work, T, E, M> Drop for ResultStream<W, T, E, M> {
    fn drop(&mut self) {
        self.work.count_discarded(self.waiting.buffer.len());
    }
}

impl<W: Work, T, E, M> fmt::Debug for ResultStream<W, T, E, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResultStream")
            .field("waiting", &self.waiting.buffer.len())
            .field("stats", &self.work.stats())
            .finish_non_exhaustive()
    }
}
