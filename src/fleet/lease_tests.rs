//! What a process may use of its lease, and what it asks the fleet for.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    WithoutRedis,
    lease::{FleetLease, Grant},
};
use crate::limiter::lease::{Lease, Load};

const LIMIT: usize = 16;
const CAPACITY: usize = 2;
const TERM: Duration = Duration::from_secs(5);

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn load(in_flight: usize, waiting: usize) -> Load {
    Load { in_flight, waiting, demand: in_flight + waiting, next_cost: waiting.min(1) }
}

fn grant(slots: usize, now: Instant) -> Grant {
    Grant { slots, share: slots, limit: LIMIT, until: now + TERM, is_recovering: false }
}

/// One that has just asked for `slots`, and got them.
fn leased(slots: usize, fallback: usize) -> (FleetLease, Instant) {
    let now = Instant::now();
    let fallback =
        if fallback == 0 { WithoutRedis::Refuse } else { WithoutRedis::LocalLimit(fallback) };
    let mut lease = FleetLease::new(LIMIT, fallback, CAPACITY, now);
    lease.ask(now, load(0, slots), true);
    lease.hear(now, Some(grant(slots, now)));
    (lease, now)
}

#[test]
fn slots_last_until_the_lease_ends_and_the_fallback_needs_redis_to_be_silent_too() {
    for (fallback, is_silent, later, expected) in [
        (2, false, TERM - ms(1), (4, false)),
        (2, true, TERM - ms(1), (4, false)),
        (2, false, TERM, (0, false)),
        (2, true, TERM, (2, false)),
        (0, true, TERM, (0, true)),
    ] {
        let (mut lease, now) = leased(4, fallback);
        if is_silent {
            lease.hear(now, None);
        }
        let found = (lease.terms(now + later, 0).slots, lease.rules_out(1));
        assert_eq!(found, expected, "fallback {fallback}, silent {is_silent}, after {later:?}");
    }
}

#[test]
fn a_fallback_stays_in_use_until_redis_has_recovered() {
    let (mut lease, start) = leased(4, 2);
    let now = start + TERM;
    lease.hear(now, None);
    assert_eq!(lease.terms(now, 0).slots, 2);
    for (is_recovering, slots) in [(true, 2), (false, 1)] {
        lease.hear(now, Some(Grant { is_recovering, ..grant(1, now) }));
        assert_eq!(lease.terms(now, 0).slots, slots);
    }
}

#[test]
fn it_keeps_what_it_may_be_using_needs_its_demand_and_wants_a_margin() {
    for (load, is_open, expected) in [
        (load(4, 0), true, (4, 4, 6)),
        (load(4, 4), true, (4, 8, 11)),
        (load(4, 4), false, (4, 8, 8)),
        (load(6, 0), true, (6, 6, 8)),
        (load(4, 100), false, (4, LIMIT, LIMIT)),
        (load(0, 0), true, (4, 2, 6)),
    ] {
        let (mut lease, now) = leased(4, 0);
        let ask = lease.ask(now, load, is_open);
        assert_eq!((ask.keep, ask.need, ask.want), expected, "{load:?}");
    }
}

#[test]
fn slots_that_were_taken_away_are_given_back_once_their_work_has_ended() {
    let (mut lease, now) = leased(4, 0);
    lease.ask(now, load(4, 0), true);
    lease.hear(now, Some(grant(2, now)));
    assert_eq!([4, 3, 2].map(|in_flight| lease.has_news(now, in_flight)), [false, false, true]);
}

#[test]
fn places_for_slots_on_their_way_last_only_250_ms() {
    let (mut lease, now) = leased(4, 0);
    lease.note_load(now, load(4, CAPACITY + 1));
    assert_eq!(lease.next_due(), Some(now + ms(250)));
    let lasting = [249, 250].map(|later| lease.terms(now + ms(later), 4).lasting_places);
    assert_eq!(lasting, [CAPACITY + LIMIT - 4, CAPACITY]);
}

#[test]
fn refused_work_is_asked_for_until_a_slot_has_been_kept_for_it_a_while() {
    let start = Instant::now();
    let mut lease = FleetLease::new(LIMIT, WithoutRedis::Refuse, CAPACITY, start);
    lease.note_miss(start, 3, 3);
    let now = start + TERM;
    assert_eq!(lease.ask(now, load(0, 0), true).least, 3);
    lease.hear(now, Some(grant(3, now)));
    assert_eq!([249, 250].map(|later| lease.ask(now + ms(later), load(0, 0), true).need), [3, 0]);
}
