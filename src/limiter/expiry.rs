//! When the queue gives up on a waiter.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    backlog::{Backlog, Levels},
    lane::Lane,
    list::Id,
    policy::Order,
    state::State,
    step::Step,
};
use crate::{Reason, slots::Slots};

/// What counts as one service time in the line for the CPU: about a turn of the scheduler.
const CPU_INTERVAL: Duration = Duration::from_millis(6);

impl State {
    #[inline]
    pub(super) fn expire(&mut self, step: &mut Step<'_>) {
        if self.queue.max_wait.is_none()
            && self.queue.order != Order::Adaptive
            && self.cpu.is_none()
        {
            return;
        }
        for lane in self.waiters.busy_lanes() {
            while let Some((id, _)) = self.next_expiry_by(step.slots, lane, Some(step.now)) {
                self.answer(step, id, Err(Reason::Timeout));
            }
        }
    }

    /// The next in a lane's line that the queue will give up on, and when.
    pub(super) fn next_expiry(&self, slots: &Slots, lane: Lane) -> Option<(Id, Instant)> {
        self.next_expiry_by(slots, lane, None)
    }

    #[inline]
    fn next_expiry_by(
        &self,
        slots: &Slots,
        lane: Lane,
        by: Option<Instant>,
    ) -> Option<(Id, Instant)> {
        let (line, oldest) = (self.waiters.line(lane)?, self.waiters.oldest_in(lane)?);
        let after = |id, wait| {
            let at = self.waiters[id].since.checked_add(wait)?;
            by.is_none_or(|by| at <= by).then_some((id, at))
        };
        let Some(backlog) = &line.backlog else { return after(oldest, self.queue.max_wait?) };
        let latest = match self.queue.max_wait {
            Some(max_wait) => after(oldest, max_wait),
            None => after(oldest, Backlog::LEAST_WAIT)
                .and_then(|_| after(oldest, backlog.longest_wait())),
        };
        // One that slots are saved for is never stale: saving up takes that long.
        let is_saved = line.saving_for == Some(oldest);
        let first = if is_saved { self.waiters.next_oldest(oldest) } else { Some(oldest) };
        let stale = backlog.stale_after().filter(|_| self.may_shed(slots, lane));
        let stale = first.zip(stale).and_then(|(first, stale)| after(first, stale));
        latest.into_iter().chain(stale).min_by_key(|&(_, at)| at)
    }

    /// A route that is still growing sheds nobody, unless the maximum holds it back.
    fn may_shed(&self, slots: &Slots, lane: Lane) -> bool {
        let Some(adapting) = self.adapting.as_ref().filter(|_| lane != Lane::CPU) else {
            return true;
        };
        adapting.limits.is_overloaded(lane.route()) || !slots.has_room_for(1)
    }

    #[inline]
    pub(super) fn note_joining(&mut self, lane: Lane) {
        // However the user's queue is ordered, it was not sized for this wait.
        if self.queue.order == Order::Adaptive || lane == Lane::CPU {
            self.backlog_of(lane).join();
        }
    }

    fn backlog_of(&mut self, lane: Lane) -> &mut Backlog {
        self.waiters.line_mut(lane).backlog.get_or_insert_with(|| {
            Box::new(if lane == Lane::CPU {
                Backlog::paced(CPU_INTERVAL)
            } else {
                Backlog::default()
            })
        })
    }

    /// A waiter leaves without a slot: of its own accord, or because its time is up.
    #[inline]
    pub(super) fn note_giving_up(&mut self, step: &Step<'_>, id: Id, has_left: bool) {
        let (lane, since, cost) =
            (self.waiters[id].lane, self.waiters[id].since, self.waiters[id].claim.cost);
        if self.waiters.oldest_in(lane) == Some(id)
            && let Some(backlog) = &mut self.waiters.line_mut(lane).backlog
        {
            backlog.lose_oldest(step.now, (step.now - since).as_secs_f64(), has_left);
        }
        if !has_left && lane != Lane::CPU {
            // Its route's limit made it wait longer than it could, and must not do so to the next.
            self.stretch(step, lane, cost);
        }
    }

    #[inline(never)]
    pub(super) fn watch_backlogs(&mut self, step: &Step<'_>) {
        for lane in self.waiters.busy_lanes() {
            let (in_flight, ended) = match (&self.cpu, &self.adapting) {
                (Some(cpu), _) if lane == Lane::CPU => (0, cpu.passed),
                _ if self.queue.order != Order::Adaptive => continue,
                (_, Some(adapting)) => {
                    (adapting.limits.working(lane.route()), adapting.limits.freed(lane.route()))
                }
                (_, None) => {
                    let (taken, in_flight) = step.slots.counts();
                    (in_flight, (taken - in_flight as u64).saturating_sub(self.phantoms))
                }
            };
            let Some(oldest) = self.waiters.oldest_in(lane) else { continue };
            let (queued, since) = (self.waiters.len_of(lane), self.waiters[oldest].since);
            let is_saving = self.waiters.line_mut(lane).saving_for.is_some();
            let limits = self
                .adapting
                .as_ref()
                .filter(|_| lane != Lane::CPU)
                .map(|adapting| &adapting.limits);
            let service_seconds = limits.and_then(|limits| limits.shared_seconds(lane.route()));
            let levels =
                Levels { now: step.now, queued, in_flight, ended, is_saving, service_seconds };
            self.backlog_of(lane).observe(levels, since);
        }
    }
}
