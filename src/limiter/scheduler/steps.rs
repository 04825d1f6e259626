//! What a limiter does at the end of each step, and when its timer rings.

use std::time::Duration;

use tokio::time::Instant;

use super::state::{FreeSlots, SlotScheduler};
use crate::{
    core::{
        account::{Account, Levels},
        claim::Claim,
        dispatcher::{Dispatcher, NEXT_TICK, ONE_TICK, REVIEW_INTERVAL, Scheduler, Settled},
        list::Id,
        queue::{Counting, Entry, Order, Phase, Standing, Step, Throughput, WaitList, expiry},
        stalls::ResourceId,
    },
    error::Reason,
    limiter::{
        cpu_line::CPU_LINE,
        key_line::KEY_LINE,
        lease::{self, Load},
        slot_cell::CellOwner,
        terms::{Grant, SlotData},
    },
    observe::{Level, Permits, Stats, census::Census},
};

/// How soon a waiter that could not be admitted on trust is tried again.
const RETRY: Duration = Duration::from_millis(10);

/// What a limiter's clones and permits share.
pub(crate) type SlotQueue = Dispatcher<SlotScheduler>;

impl CellOwner for SlotQueue {
    fn hand_on(&self) {
        self.step(|_, _| ());
    }
}

impl SlotScheduler {
    fn observe_backlogs(&mut self, now: Instant) {
        for line in self.waiters.busy_lines_now() {
            let work = match &self.routes {
                _ if line == KEY_LINE => continue,
                _ if line == CPU_LINE => self.cpu.throughput(),
                Some(routes) => routes.throughput(line),
                None => {
                    let (in_flight, ended) = (self.slots.unlocked().out(), self.slots.ended());
                    Throughput { in_flight, ended, service_seconds: None }
                }
            };
            self.waiters.observe(now, line, work);
        }
    }

    /// Brings the gauges up to date. If the limit has moved, returns it before and after, without the
    /// room made for streams.
    fn publish(&mut self, account: &Account) -> Option<(usize, usize)> {
        use std::mem::{replace, take};
        let (limit, surplus) = (self.limit(), self.slots.surplus());
        account.meter.count_permits(take(&mut self.returned), take(&mut self.taken));
        account.meter.shift(Level::InFlight, replace(&mut self.shown_surplus, surplus), surplus);
        self.waiters.largest_wave = limit;
        let before = replace(&mut self.shown_limit, limit);
        let for_calls = self.routes.as_ref().map_or(limit, |routes| routes.limit_for_calls());
        (before != limit || self.logged_limit != for_calls).then(|| {
            account.meter.set_limit(limit);
            (replace(&mut self.logged_limit, for_calls), for_calls)
        })
    }
}

impl Scheduler for SlotScheduler {
    type Unlocked = FreeSlots;
    type Data = SlotData;
    type Grant = Grant;

    fn waiters(&self) -> &WaitList<SlotData> {
        &self.waiters
    }

    fn waiters_mut(&mut self) -> &mut WaitList<SlotData> {
        &mut self.waiters
    }

    fn levels(&self) -> Levels {
        Levels {
            limit: Some(self.limit()),
            in_flight: self.slots.in_flight(),
            uncollected: self.uncollected,
            queued: self.waiters.queued(),
        }
    }

    fn complete_stats(&self, stats: &mut Stats) {
        stats.admitted += self.slots.unlocked_takes();
        stats.slow_clients = self.aside.len();
    }

    /// Even after a close, those who return need stalled work to stand aside for them.
    fn must_watch_work_aside(&self) -> bool {
        self.aside.is_anyone_waiting()
            || self.aside.len() > 0 && self.waiters.phase != Phase::Closed
    }

    /// Slow uploads may be what fills a route's limit.
    fn is_crowded(&self) -> bool {
        self.aside.full_routes().next().is_some()
            || self.routes.is_some() && !self.is_paused && self.lines_for_slots().next().is_some()
    }

    #[inline]
    fn begin(&mut self, step: &mut Step) {
        if let Some(lease) = &mut self.lease {
            lease::follow(&mut **lease, step.now, &mut self.slots, &mut self.waiters);
            while self.drop_one_for_want_of_a_lease(step) {}
        }
    }

    fn settle(&mut self, step: &mut Step, account: &Account) -> Settled {
        let has_next = self.dispatch(step).is_some();
        if self.waiters.policy.order == Order::Adaptive || self.cpu.is_in_use() {
            self.observe_backlogs(step.now);
        }
        if let Some(routes) = &mut self.routes {
            self.cpu.scheduling_delay().inspect(|&seconds| routes.set_scheduling_delay(seconds));
            routes.update_sampler();
        }
        // An uncounted call must not pass those who wait for their route's limit.
        let is_awaited = has_next
            || self.aside.is_anyone_waiting()
            || self.routes.is_some() && self.waiters.len() > 0;
        if let Some(lease) = &mut self.lease {
            step.wake_later(lease.note_load(step.now, Load::of(&self.slots, &self.waiters)));
        } else if self.waiters.phase == Phase::Open
            && !is_awaited
            && !self.is_paused
            && self.dry_run.is_none()
        {
            self.slots.open_gate();
        }
        let wants_next_tick = self.cpu.is_awaited(&self.waiters);
        Settled { limit_moved: self.publish(account), wants_next_tick }
    }

    fn drop_waiter(&mut self, step: &mut Step, id: Id, reason: Reason) {
        let Entry { line, claim: Claim { cost, key, .. }, .. } = self.waiters[id];
        let is_out_of_time = matches!(reason, Reason::Timeout | Reason::Deadline);
        let is_for_its_key = line == KEY_LINE && (is_out_of_time || reason == Reason::Evicted);
        let reason = if is_for_its_key { Reason::KeyLimit } else { reason };
        self.waiters.answer(step, id, Err(reason));
        self.review_key(key);
        if !is_out_of_time || line >= CPU_LINE {
            return;
        }
        // Its route's limit made it wait longer than it could, and must not do so to the next.
        self.stretch(step.now, line, cost);
        // If no slot ever came for it, the lender must still hear that one is wanted.
        if let Some(lease) = self.lease.as_mut().filter(|_| self.slots.limit() < cost) {
            lease.note_miss(step.now, cost, cost);
        }
    }

    #[inline]
    fn acts_on_poll(&self, id: Id) -> bool {
        self.waiters[id].standing == Standing::SetAside
    }

    #[inline]
    fn collect(&mut self, id: Id) -> Grant {
        let entry = &self.waiters[id];
        self.uncollected -= if entry.counting == Counting::Arrival { entry.claim.cost } else { 0 };
        Grant::of(entry)
    }

    fn take_back(&mut self, step: &mut Step, grant: Grant) {
        match grant {
            Grant::Slots(share, _) => self.give_back(step, share),
            Grant::Room { is_expected } => self.expected -= usize::from(is_expected),
        }
    }

    fn stop_admitting(&mut self) {
        self.slots.stop_takers();
    }

    fn is_idle(&self) -> bool {
        self.slots.in_flight() == 0 && self.aside.len() == 0
    }

    fn expects_calls(&self) -> bool {
        self.expected > 0
    }

    fn needs_timer(&self) -> bool {
        self.routes.is_some()
    }

    fn due_for(&self, id: Id) -> Option<Instant> {
        let Entry { line, since, .. } = self.waiters[id];
        if line == CPU_LINE {
            return Some(Instant::now() + ONE_TICK);
        }
        let routes = self.routes.as_ref().filter(|_| line != KEY_LINE)?;
        Some(routes.trust_at(&self.waiters, line)?.max(since + RETRY))
    }

    fn next_due(&self, now: Instant, has_runtime: bool) -> Option<Instant> {
        // An adaptive limit can be stuck, but that alone is no reason to demand a runtime.
        let routes =
            self.routes.as_ref().filter(|it| has_runtime && it.can_move() && !self.is_paused);
        let review = routes.map(|_| now + REVIEW_INTERVAL);
        let trust = self.lines_for_slots().filter_map(|line| routes?.trust_at(&self.waiters, line));
        let trust = trust.min().map(|at| if at > now { at } else { now + RETRY });
        let tick = self.cpu.is_awaited(&self.waiters).then(|| now + NEXT_TICK);
        let expiry = expiry::next(&self.waiters, |line| self.may_shed(line));
        [expiry, review, trust, tick].into_iter().flatten().min()
    }

    fn on_alarm(&mut self, step: &mut Step) -> Vec<(ResourceId, usize)> {
        let lines = self.lines_for_slots().filter(|_| !self.is_paused);
        if let Some(routes) = &mut self.routes {
            let lines = lines.chain(self.aside.full_routes());
            lines.for_each(|line| routes.review(step.now, line, true));
        }
        self.cpu.on_alarm(step.now, &self.waiters, self.uncollected);
        self.dispatch(step);
        // A stalled client is in the way only of those who wait for a slot.
        let is_in_the_way =
            !self.is_paused && (self.routes.is_none() || !self.slots.has_room_for(1));
        let waiting = self.lines_for_slots().map(|line| self.waiters.len_of(line)).sum();
        let newcomers = if is_in_the_way { waiting } else { 0 };
        vec![(ResourceId::ONLY, newcomers + self.aside.returning.len())]
    }

    fn describe(&self, census: &mut Census) -> usize {
        if let Some(routes) = &self.routes {
            let waiting = self.waiters.iter().filter(|entry| entry.is_waiting());
            census.routes = routes.describe(waiting.map(|entry| entry.data.route));
        }
        let is_uncollected = |entry: &&Entry<SlotData>| {
            (entry.standing, entry.counting) == (Standing::Answered(Ok(())), Counting::Arrival)
        };
        self.slots
            .unlocked()
            .out()
            .saturating_sub(self.waiters.iter().filter(is_uncollected).count())
    }
}
