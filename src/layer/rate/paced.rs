//! A place in a rate's queue. It is charged only at the instant that its call is made, so one that
//! leaves has used nothing, and a service that was held up is not then hit by all who waited.

use std::{
    pin::Pin,
    sync::{Arc, atomic::Ordering::Release},
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::time::{Instant, Sleep};
use tower::Service;

use super::{
    buckets::Buckets,
    keys::Denial::{self, NoRoom, UsedUp},
    quota::Ticks,
};
use crate::{
    Claim, Permit, Reason,
    layer::{admission::Failure, shared::Desk},
    limiter::{Progress, Waiter},
    wake::discard,
};

/// Timers ring late. A waiter is charged as of when it was due, if that is no longer ago than this,
/// or each wait would lose some of the rate, and nothing above 1,000 a second could be kept up.
const LATENESS: Duration = Duration::from_millis(4);
/// tokio's timers do not reach the end of time.
const LONGEST_SLEEP: Duration = Duration::from_secs(86_400 * 365);

pub(crate) struct Paced {
    waiter: Waiter,
    buckets: Arc<Buckets>,
    claim: Claim,
    since: Ticks,
    /// Only the front of a lane has one.
    sleep: Option<Pin<Box<Sleep>>>,
    /// Its key in [`Desk::admitted`], while it is due and waits for the service.
    seat: Option<u64>,
}

impl Paced {
    pub(super) fn new(waiter: Waiter, buckets: Arc<Buckets>, claim: Claim, since: Ticks) -> Self {
        buckets.waiting.fetch_add(1, Release);
        Self { waiter, buckets, claim, since, sleep: None, seat: None }
    }

    pub(in crate::layer) fn poll<S: Service<Req>, Req>(
        &mut self,
        desk: &mut Desk<S>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Permit, Failure<S::Error>>> {
        let answer = match self.waiter.poll(cx) {
            Progress::Waiting => None,
            Progress::Answered(answer) => Some(answer),
            Progress::Front if desk.failed => Some(self.waiter.give_up(Reason::Closed)),
            Progress::Front => loop {
                let Poll::Ready(due) = self.poll_due() else { break None };
                match desk.poll_ready(cx) {
                    Poll::Pending => {
                        desk.seats += 1;
                        let seat = *self.seat.get_or_insert(desk.seats);
                        discard(desk.admitted.insert(seat, cx.waker().clone()));
                        return Poll::Pending;
                    }
                    Poll::Ready(Err(error)) => {
                        drop(self.waiter.give_up(Reason::Closed));
                        return Poll::Ready(Err(Failure::NotReady(error)));
                    }
                    Poll::Ready(Ok(())) if self.buckets.take(&self.claim, due).is_ok() => {
                        break Some(self.waiter.take_turn().map(Permit::spent));
                    }
                    // A newcomer of a higher priority got there first.
                    Poll::Ready(Ok(())) => {}
                }
            },
        };
        self.leave_seat(desk);
        let Some(answer) = answer else {
            desk.withdraw_if_idle();
            return Poll::Pending;
        };
        Poll::Ready(answer.map_err(|why| Failure::Refused(self.buckets.advise(why, &self.claim))))
    }

    /// Ready with the time to charge it at.
    fn poll_due(&mut self) -> Poll<Ticks> {
        let Self { buckets, claim, .. } = self;
        loop {
            let instant = Instant::now();
            let now = buckets.ticks(instant);
            let earliest = now.saturating_sub(buckets.pace.ticks(LATENESS)).max(self.since);
            let denial: Denial = match buckets.peek(claim, earliest, 0) {
                Ok(()) => return Poll::Ready(earliest),
                Err(UsedUp(due) | NoRoom(due)) if due <= now => return Poll::Ready(due),
                Err(denial) => denial,
            };
            let at = instant + buckets.explain(denial, now).1.min(LONGEST_SLEEP);
            let sleep = self.sleep.insert(Box::pin(tokio::time::sleep_until(at)));
            // The usher wakes whoever is at the front by then, and shows if nobody polls it.
            let usher = claim.lane().usher(&buckets.engine);
            ready!(sleep.as_mut().poll(&mut Context::from_waker(&usher)));
        }
    }

    pub(in crate::layer) fn leave_seat<S>(&mut self, desk: &mut Desk<S>) {
        self.seat.take().into_iter().for_each(|seat| desk.leave_seat(seat));
    }

    #[cfg(feature = "http")]
    pub(in crate::layer) fn give_up(&mut self, reason: Reason) -> crate::Rejection {
        self.waiter.give_up(reason).expect_err("only its own poll admits it")
    }
}

impl Drop for Paced {
    fn drop(&mut self) {
        self.buckets.waiting.fetch_sub(1, Release);
    }
}
