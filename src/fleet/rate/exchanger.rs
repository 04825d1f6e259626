//! Carries questions and answers between one rate's ledger and Redis.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::oneshot,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    ledger::{AnyKey, Ledger},
    loan::Ask,
    store::{self, Reply, Request},
};
use crate::{
    core::claim::Claim,
    error::Reason,
    fleet::{
        error::{Cause, FleetError},
        link::Link,
    },
    rate::{
        Buckets, Quota, plan,
        rule::{self, Ticks},
    },
    sync::Mutex,
};

/// An idle process asks this often, to hear of a new rate and to notice a broken connection.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// One that is cut off tries this often.
const RETRY: Duration = Duration::from_millis(250);
/// Redis does nothing else during a script, so one takes no more keys than this.
const MOST_KEYS: usize = 128;
/// How many keys are looked at in each heartbeat, to forget them when no new keys come.
const SWEPT: usize = 1024;

#[derive(Debug)]
pub(super) struct Exchanger {
    pub(super) link: Link,
    pub(super) buckets: Arc<Buckets>,
    ledger: Arc<Ledger>,
    /// The fleet's own rate as text. It is held for a whole exchange, so replies are acted on in order.
    known_rate: tokio::sync::Mutex<String>,
    errors: Mutex<Errors>,
}

#[derive(Debug, Default)]
struct Errors {
    of_exchange: Option<FleetError>,
    /// The fleet's rate cannot be read, so the one before it is still in force.
    of_rate: Option<FleetError>,
}

/// Its runtime may be shutting down, and then nothing else would answer the waiters.
struct CloseOnDrop(Arc<Exchanger>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.buckets.queue.close(Reason::Closed);
    }
}

impl Exchanger {
    pub(super) fn new(link: Link, buckets: Arc<Buckets>, ledger: Arc<Ledger>) -> Self {
        Self { link, buckets, ledger, known_rate: Default::default(), errors: Mutex::default() }
    }

    pub(super) fn error(&self) -> Option<FleetError> {
        let errors = self.errors.lock();
        errors.of_exchange.clone().or_else(|| errors.of_rate.clone())
    }

    /// The first exchange. A Redis that is merely away is no error.
    pub(super) async fn introduce(&self) -> Result<(), FleetError> {
        let error = self.exchange(Vec::new(), true).await.err();
        self.note(error.clone());
        error.filter(FleetError::is_lasting).map_or(Ok(()), Err)
    }

    /// Exchanges until told to leave, and then gives back what it has not spent.
    pub(super) fn run(self: Arc<Self>, leave: oneshot::Receiver<()>) -> impl Future<Output = ()> {
        let this = CloseOnDrop(self);
        async move {
            this.0.serve(leave).await;
            let _it_comes_back_anyway = timeout(this.0.link.timeouts.reply(), this.0.leave()).await;
        }
    }

    async fn serve(&self, mut leave: oneshot::Receiver<()>) {
        let (mut heartbeat, mut is_retry) = (Instant::now() + HEARTBEAT, false);
        loop {
            tokio::select! {
                biased;
                _ = &mut leave => return,
                () = self.rest(heartbeat) => {}
            }
            let (began, now) = (Instant::now(), self.buckets.now());
            let is_heartbeat = began >= heartbeat;
            let (keys, is_cut_off) = {
                let mut book = self.ledger.book.lock();
                book.expire(now, MOST_KEYS);
                if is_heartbeat {
                    heartbeat = began + HEARTBEAT;
                    book.sweep(now, SWEPT);
                }
                // Debts are sent again only to a Redis that answers, so that none is charged many times.
                let is_cut_off = book.is_cut_off;
                (book.take_listed(if is_cut_off { 0 } else { MOST_KEYS }), is_cut_off)
            };
            if keys.is_empty() && !is_heartbeat && !is_cut_off {
                tokio::task::yield_now().await;
                continue;
            }
            let error = self.exchange(keys, is_heartbeat).await.err();
            // A connection that Redis has closed fails at once, and a new one may well work.
            let was_quick = began.elapsed() < self.link.timeouts.reply() / 2;
            is_retry = error.is_some() && was_quick && !is_retry && !is_cut_off;
            if is_retry {
                self.buckets.queue.wake_waiters();
            } else {
                self.note(error);
            }
        }
    }

    /// Waits until there is something to do.
    async fn rest(&self, heartbeat: Instant) {
        let (is_cut_off, has_listed, next_ending) = {
            let book = self.ledger.book.lock();
            (book.is_cut_off, book.has_listed(), book.next_ending())
        };
        if is_cut_off {
            return sleep(RETRY).await;
        }
        if !has_listed {
            let wait = next_ending.map(|at| rule::duration(at.saturating_sub(self.buckets.now())));
            let until = wait.map_or(heartbeat, |wait| heartbeat.min(Instant::now() + wait));
            tokio::select! {
                () = self.ledger.news.notified() => {}
                () = sleep_until(until) => {}
            }
        }
    }

    async fn leave(&self) {
        self.ledger.book.lock().expire(Ticks::MAX, usize::MAX);
        loop {
            let keys = self.ledger.book.lock().take_listed(MOST_KEYS);
            if keys.is_empty() || self.exchange(keys, false).await.is_err() {
                return;
            }
        }
    }

    /// Asks for keys that have been taken off the ledger's list, and wakes their waiters.
    async fn exchange(&self, keys: Vec<AnyKey>, is_heartbeat: bool) -> Result<(), FleetError> {
        let mut known_rate = self.known_rate.lock().await;
        self.link.prepare().await;
        let waiting: Vec<_> = keys.iter().map(|&key| self.buckets.cost_waiting(key)).collect();
        let sent = self.buckets.now();
        let (total, asks) = {
            let mut book = self.ledger.book.lock();
            let asks = keys.iter().zip(waiting).map(|(&key, it)| (key, book.ask(key, sent, it)));
            let asks: Vec<_> = asks.collect();
            (book.rules.of_total.clone(), asks)
        };
        let request = Request { known_rate: &known_rate, is_heartbeat, total, asks: &asks };
        let fail = |may_have_acted| {
            let mut book = self.ledger.book.lock();
            asks.iter().for_each(|(key, ask)| book.fail(*key, ask, may_have_acted));
        };
        let reply = store::exchange(&self.link, request, || self.buckets.now()).await;
        match reply.inspect_err(|_| fail(true))? {
            Reply::NewRate(text) => {
                fail(false);
                self.adopt(text, &mut known_rate);
            }
            Reply::Granted { grants, total } => {
                let mut book = self.ledger.book.lock();
                book.hear_of_total(total);
                asks.iter().zip(grants).for_each(|((key, ask), it)| book.hear(*key, ask, sent, it));
            }
        }
        keys.into_iter().for_each(|key| _ = self.buckets.wake_key(key));
        Ok(())
    }

    /// Reads a key's buckets in Redis, and the fleet's rate with them. The ledger takes no part, so it
    /// can be cancelled.
    pub(super) async fn quota(&self, claim: &Claim) -> Result<Quota, FleetError> {
        let Ok(plan) = plan::rule_of(claim) else { return Ok(Quota::default()) };
        // As long as one exchange can take. With no bound, questions to a silent Redis would pile up
        // ahead of the exchange that callers wait for.
        let longest = 2 * self.link.timeouts.reply();
        let turn = timeout(longest, self.known_rate.lock()).await;
        let mut known_rate = turn.map_err(|_| self.link.error(Cause::Silence(longest)))?;
        loop {
            self.link.prepare().await;
            let (total, asks) = {
                let book = self.ledger.book.lock();
                (book.rules.of_total.clone(), [(claim.key, Ask::nothing(book.rule_for(plan)))])
            };
            let request =
                Request { known_rate: &known_rate, is_heartbeat: false, total, asks: &asks };
            match store::exchange(&self.link, request, || self.buckets.now()).await? {
                Reply::NewRate(text) => self.adopt(text, &mut known_rate),
                Reply::Granted { grants, total } => {
                    let (heard, total) = (&grants[0].heard, total.map(|heard| heard.usage));
                    return Ok(Quota::of(&heard.usage, total.as_ref(), heard.at));
                }
            }
        }
    }

    fn adopt(&self, text: String, known_rate: &mut String) {
        let rate = (!text.is_empty()).then(|| text.parse()).transpose();
        self.errors.lock().of_rate = rate.clone().err().map(|it| self.link.error(Cause::Rate(it)));
        rate.into_iter().for_each(|rate| self.buckets.set_fleet_rate(rate));
        *known_rate = text;
    }

    /// Notes how the last exchange went. If that cuts it off, or ends that, the waiters look again.
    fn note(&self, error: Option<FleetError>) {
        let was_cut_off =
            std::mem::replace(&mut self.ledger.book.lock().is_cut_off, error.is_some());
        crate::fleet::error::report_exchange(
            self.buckets.queue.account.name(),
            was_cut_off,
            error.as_ref(),
        );
        let has_changed = was_cut_off != error.is_some();
        self.errors.lock().of_exchange = error;
        if has_changed {
            self.buckets.queue.wake_waiters();
        }
    }
}
