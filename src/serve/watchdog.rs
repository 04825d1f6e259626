//! When one connection must close: every timeout, as one state machine.

use std::{mem::take, time::Duration};

use tokio::time::Instant;

use super::{
    cause::Cause,
    min_rate::Progress,
    settings::Settings,
    work::{Phase, Protocol, Work},
};

/// How long a closing connection with nothing in progress waits for what its client has already
/// sent: a first request, or the answer to HTTP/2's `GOAWAY`.
pub(super) const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// Look again at this time, or when something changes.
    Wait(Option<Instant>),
    /// Tell the client to send no more requests, and then look again.
    Announce,
    Close,
}

#[derive(Debug)]
struct Closing {
    linger: Duration,
    announced_at: Option<Instant>,
}

#[derive(Debug)]
pub(super) struct Watchdog {
    phase: Phase,
    protocol: Option<Protocol>,
    /// When something was last in progress, or else when the connection was accepted.
    active_at: Instant,
    /// When a slow client will have read the last response.
    delivered_at: Instant,
    head_began_at: Option<Instant>,
    retire_at: Option<Instant>,
    progress: Progress,
    closing: Option<Closing>,
    cause: Option<Cause>,
}

impl Watchdog {
    pub(super) fn new(now: Instant, max_age: Option<Duration>, settings: &Settings) -> Self {
        Self {
            phase: Phase::Idle,
            protocol: None,
            active_at: now,
            delivered_at: now,
            head_began_at: Some(now),
            retire_at: max_age.map(|age| now + age),
            progress: Progress::new(now, settings.min_rate),
            closing: None,
            cause: None,
        }
    }

    /// The phase at the last look.
    pub(super) fn phase(&self) -> Phase {
        self.phase
    }

    pub(super) fn cause(&self) -> Option<Cause> {
        self.cause
    }

    pub(super) fn is_old(&self, now: Instant) -> bool {
        self.retire_at.is_some_and(|at| at <= now)
    }

    /// Whether only its client keeps the connection from moving on. One that lingers with no cause, after
    /// a refusal or at a shutdown, is in no newcomer's way.
    pub(super) fn awaits_client(&self) -> bool {
        self.phase.awaits_client() || (self.phase == Phase::Idle && self.cause.is_some())
    }

    /// `None` if something is in progress. It is in the future if a close must wait for the client.
    pub(super) fn idle_since(&self) -> Option<Instant> {
        let since = if self.closing.is_some() { self.safe_to_close_at() } else { self.active_at };
        (self.phase == Phase::Idle).then_some(since)
    }

    /// Closes once nothing is in progress. The first cause and the shortest linger stand.
    pub(super) fn close_gracefully(&mut self, cause: Option<Cause>, linger: Duration) {
        if let Some(closing) = &mut self.closing {
            closing.linger = closing.linger.min(linger);
        } else {
            (self.closing, self.cause) = (Some(Closing { linger, announced_at: None }), cause);
        }
    }

    /// For when HTTP begins, since a handshake has no way to announce a close.
    pub(super) fn announce_again(&mut self) {
        if let Some(closing) = &mut self.closing {
            closing.announced_at = None;
        }
    }

    pub(super) fn step(&mut self, now: Instant, work: &mut Work, settings: &Settings) -> Action {
        self.observe(now, work, settings);
        let mut next = None;
        let mut is_due = |at: Instant| {
            next = Some(next.map_or(at, |next| at.min(next)));
            at <= now
        };
        if self.phase.awaits_client() && is_due(self.progress.deadline()) {
            let is_upload = self.phase == Phase::AwaitingUpload;
            self.cause = Some(if is_upload { Cause::SlowUpload } else { Cause::SlowDownload });
            return Action::Close;
        }
        let (is_idle, safe_at) = (self.phase == Phase::Idle, self.safe_to_close_at());
        let retire_at = self.retire_unasked_at();
        match &mut self.closing {
            None => {
                let (at, cause) = match self.head_began_at {
                    Some(began) => (began + settings.head_timeout, Cause::HeadTimeout),
                    None => (self.active_at + settings.idle_timeout, Cause::Idle),
                };
                let timed_out = (is_idle && is_due(at)).then_some(cause);
                let too_old = retire_at.is_some_and(&mut is_due).then_some(Cause::MaxAge);
                if let Some(cause) = timed_out.or(too_old) {
                    self.closing = Some(Closing { linger: LINGER, announced_at: Some(now) });
                    self.cause = Some(cause);
                    return Action::Announce;
                }
            }
            // hyper closes a connection that has sent nothing, though a request may be on its way.
            Some(Closing { linger, announced_at: announced_at @ None }) => {
                if self.protocol.is_some() || is_due(self.active_at + *linger) {
                    *announced_at = Some(now);
                    return Action::Announce;
                }
            }
            Some(Closing { linger, announced_at: Some(at) }) => {
                if is_idle && is_due(safe_at.max(*at) + *linger) {
                    return Action::Close;
                }
            }
        }
        Action::Wait(next)
    }

    fn observe(&mut self, now: Instant, work: &mut Work, settings: &Settings) {
        let traffic = take(&mut work.traffic);
        if self.phase.awaits_client() {
            self.progress.waited(now);
        } else if self.phase == Phase::Idle && traffic.has_new_request {
            self.progress.restore_grace(settings.min_rate);
        }
        self.progress.moved(now, traffic.read + traffic.written, settings.min_rate);
        if self.phase != Phase::Idle || traffic.has_new_request {
            (self.active_at, self.head_began_at) = (now, None);
            self.delivered_at = self.progress.caught_up_at();
        } else if traffic.read > 0 && work.protocol == Some(Protocol::Http1) {
            self.head_began_at.get_or_insert(now);
        }
        (self.phase, self.protocol) = (work.phase(), work.protocol);
    }

    /// HTTP/1 can announce a close only in a response's head. Any other close may cross the client's
    /// next request, so it is kept for a connection that has gone quiet.
    fn retire_unasked_at(&self) -> Option<Instant> {
        let at = self.retire_at?;
        if self.protocol != Some(Protocol::Http1) {
            return Some(at);
        }
        (self.phase == Phase::Idle).then(|| at.max(self.active_at + LINGER))
    }

    /// An HTTP/2 client writes while it reads. A closed socket would answer with a reset, which
    /// discards the end of a response that is still in a buffer.
    fn safe_to_close_at(&self) -> Instant {
        if self.protocol == Some(Protocol::Http2) { self.delivered_at } else { self.active_at }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::work::Item, *};

    struct Rig {
        start: Instant,
        work: Work,
        watchdog: Watchdog,
    }

    impl Rig {
        fn new(max_age: Option<u64>) -> Self {
            let (start, max_age) = (Instant::now(), max_age.map(Duration::from_secs));
            let watchdog = Watchdog::new(start, max_age, &Settings::default());
            Self { start, work: Work::default(), watchdog }
        }

        fn after_a_request(protocol: Protocol) -> Self {
            let mut rig = Self::new(None);
            rig.work.note_request(protocol);
            rig.step(0);
            rig
        }

        fn step(&mut self, second: u64) -> Action {
            let now = self.start + Duration::from_secs(second);
            self.watchdog.step(now, &mut self.work, &Settings::default())
        }

        /// The second at which it closes, and why, if the client sends a byte each second.
        fn trickle(&mut self, from: u64) -> Option<(u64, Option<Cause>)> {
            let closes = |&second: &u64| {
                self.work.traffic.read = 1;
                let mut action = self.step(second);
                // A timer may ring before the next byte.
                let next_byte = self.start + Duration::from_secs(second + 1);
                if let Action::Wait(Some(at)) = action
                    && at < next_byte
                {
                    action = self.watchdog.step(at, &mut self.work, &Settings::default());
                }
                action == Action::Close
            };
            let second = (from..4000).find(closes)?;
            Some((second, self.watchdog.cause()))
        }
    }

    #[test]
    fn a_head_is_timed_from_its_start_however_it_trickles() {
        assert_eq!(Rig::new(None).trickle(0), Some((31, Some(Cause::HeadTimeout))));
        let mut rig = Rig::after_a_request(Protocol::Http1);
        assert_eq!(rig.trickle(60), Some((91, Some(Cause::HeadTimeout))));
    }

    #[test]
    fn pings_do_not_keep_an_idle_http2_connection_open() {
        let mut rig = Rig::after_a_request(Protocol::Http2);
        assert_eq!(rig.trickle(1), Some((76, Some(Cause::Idle))));
    }

    #[test]
    fn a_handler_at_work_outlasts_every_timeout() {
        let mut rig = Rig::new(Some(10));
        rig.work.note_request(Protocol::Http1);
        rig.work.add(Item::Request);
        assert_eq!(rig.trickle(0), None);
        assert_eq!(rig.watchdog.idle_since(), None);
        rig.work.remove(Item::Request);
        assert_eq!(rig.trickle(4000 - 3), Some((3999, Some(Cause::MaxAge))));
    }

    #[test]
    fn an_old_http1_connection_is_not_closed_between_one_request_and_the_next() {
        let mut rig = Rig::new(Some(10));
        rig.work.note_request(Protocol::Http1);
        assert_eq!(rig.step(10), Action::Wait(Some(rig.start + Duration::from_secs(11))));
        assert_eq!(rig.step(11), Action::Announce);
    }

    #[test]
    fn the_time_that_a_handler_takes_is_not_held_against_its_upload() {
        let mut rig = Rig::new(None);
        rig.work.note_request(Protocol::Http1);
        rig.work.add(Item::Request);
        assert_eq!(rig.step(0), Action::Wait(None));
        rig.work.add(Item::AwaitedUpload);
        assert_eq!(rig.trickle(600), Some((620, Some(Cause::SlowUpload))));
    }

    #[test]
    fn a_close_waits_for_the_first_request_of_a_new_connection() {
        let mut rig = Rig::new(None);
        rig.watchdog.close_gracefully(None, LINGER);
        assert_eq!(rig.step(0), Action::Wait(Some(rig.start + LINGER)));
        rig.work.note_request(Protocol::Http1);
        rig.work.add(Item::Request);
        assert_eq!([rig.step(0), rig.step(0)], [Action::Announce, Action::Wait(None)]);
    }

    #[test]
    fn an_eviction_waits_for_what_an_http2_client_may_still_be_reading() {
        let mut rig = Rig::new(None);
        rig.work.note_request(Protocol::Http2);
        rig.work.traffic.written = 160_000;
        rig.step(0);
        rig.watchdog.close_gracefully(Some(Cause::Evicted), Duration::ZERO);
        assert_eq!(rig.trickle(1), Some((10, Some(Cause::Evicted))));
    }
}
