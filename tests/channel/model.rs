//! Random histories, against a channel written as two plain lists.

use std::{collections::VecDeque, task::Poll};

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use tokio::task::coop::{Unconstrained, unconstrained};
use tokio_test::task::{self, Spawn};
use tower_bounded::{
    Reason, channel,
    channel::{Receiving, SendError, Sending, Sent},
};

use crate::support::{every_policy, ledger};

#[derive(Clone, Copy, Debug)]
enum Act {
    Send,
    TrySend,
    Recv,
    TryRecv,
    CancelSend(usize),
    CancelRecv(usize),
    Close,
}

type Outcome = Result<Sent<usize>, (Reason, usize)>;

/// What the acts so far were told.
#[derive(Debug, Default, PartialEq)]
struct History {
    sends: Vec<(usize, Outcome)>,
    receives: Vec<(usize, Option<usize>)>,
}

#[derive(Default)]
struct Model {
    capacity: usize,
    /// An index into `every_policy`.
    policy: usize,
    values: VecDeque<usize>,
    senders: VecDeque<usize>,
    receivers: VecDeque<usize>,
    is_closed: bool,
    sent: u64,
    history: History,
}

impl Model {
    fn has_room(&self) -> bool {
        self.values.len() < self.capacity || !self.receivers.is_empty()
    }

    fn send(&mut self, value: usize, may_wait: bool) {
        self.sent += 1;
        let outcome = match self.policy {
            _ if self.is_closed => Err((Reason::Closed, value)),
            _ if self.has_room() => Ok(Sent::Queued),
            0 if may_wait => return self.senders.push_back(value),
            2 if !self.values.is_empty() => Ok(Sent::Evicted(self.values.pop_front().unwrap())),
            3 if may_wait => Ok(Sent::Spilled),
            _ => Err((Reason::Full, value)),
        };
        if matches!(outcome, Ok(Sent::Queued | Sent::Evicted(_))) {
            self.values.push_back(value);
        }
        self.history.sends.push((value, outcome));
    }

    fn apply(&mut self, at: usize, act: Act) {
        match act {
            Act::Send | Act::TrySend => self.send(at, matches!(act, Act::Send)),
            Act::Recv => self.receivers.push_back(at),
            Act::TryRecv => self.history.receives.push((at, self.values.pop_front())),
            Act::CancelSend(nth) => drop(self.senders.remove(nth)),
            Act::CancelRecv(nth) => drop(self.receivers.remove(nth)),
            Act::Close => self.is_closed = true,
        }
        loop {
            if !self.receivers.is_empty() && (self.is_closed || !self.values.is_empty()) {
                let receiver = self.receivers.pop_front().unwrap();
                self.history.receives.push((receiver, self.values.pop_front()));
            } else if !self.senders.is_empty() && (self.is_closed || self.has_room()) {
                let value = self.senders.pop_front().unwrap();
                self.sent -= 1;
                self.send(value, true);
            } else {
                return;
            }
        }
    }
}

/// Futures in order of arrival, with the act that made each.
struct Waiting<F>(VecDeque<(usize, Spawn<Unconstrained<F>>, bool)>);

impl<F: Future> Waiting<F> {
    fn add(&mut self, at: usize, future: F) {
        self.0.push_back((at, task::spawn(unconstrained(future)), true));
    }

    /// Polls the first that is new or woken, and no other. `None` if there is none.
    fn poll(&mut self) -> Option<Option<(usize, F::Output)>> {
        let nth = self.0.iter().position(|(_, task, is_new)| *is_new || task.is_woken())?;
        self.0[nth].2 = false;
        let Poll::Ready(output) = self.0[nth].1.poll() else { return Some(None) };
        Some(self.0.remove(nth).map(|(at, ..)| (at, output)))
    }
}

fn plain(outcome: Result<Sent<usize>, SendError<usize>>) -> Outcome {
    outcome.map_err(|error| (error.reason(), error.into_inner()))
}

fn check(capacity: usize, policy: usize, acts: &[Act]) {
    let mut model = Model { capacity, policy, ..Model::default() };
    let (tx, rx) = channel("model", capacity, every_policy().into_iter().nth(policy).unwrap());
    let mut sends = Waiting::<Sending<'_, usize>>(VecDeque::new());
    let mut receives = Waiting::<Receiving<'_, usize>>(VecDeque::new());
    let mut history = History::default();
    for (at, &act) in acts.iter().enumerate() {
        match act {
            Act::Send => sends.add(at, tx.send(at)),
            Act::TrySend => history.sends.push((at, plain(tx.try_send(at)))),
            Act::Recv => receives.add(at, rx.recv()),
            Act::TryRecv => history.receives.push((at, rx.try_recv().ok())),
            Act::CancelSend(nth) => drop(sends.0.remove(nth)),
            Act::CancelRecv(nth) => drop(receives.0.remove(nth)),
            Act::Close => tx.close(),
        }
        loop {
            if let Some(ended) = sends.poll() {
                history.sends.extend(ended.map(|(at, outcome)| (at, plain(outcome))));
            } else if let Some(ended) = receives.poll() {
                history.receives.extend(ended);
            } else {
                break;
            }
        }
        model.apply(at, act);
        assert_eq!(history, model.history);
        let received = history.receives.iter().filter(|(_, value)| value.is_some()).count() as u64;
        let queued = model.values.len() + model.senders.len();
        assert_eq!(ledger(tx.stats()), (received, model.sent - received - queued as u64, queued));
    }
}

fn act() -> impl Strategy<Value = Act> {
    prop_oneof![
        30 => Just(Act::Send),
        8 => Just(Act::TrySend),
        24 => Just(Act::Recv),
        8 => Just(Act::TryRecv),
        8 => (0..3_usize).prop_map(Act::CancelSend),
        8 => (0..3_usize).prop_map(Act::CancelRecv),
        1 => Just(Act::Close),
    ]
}

proptest! {
    #![proptest_config(Config {
        cases: 1000,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn any_history_matches_the_model(
        capacity in prop::sample::select(&[0, 1, 2, 5, usize::MAX][..]),
        policy in 0..4_usize,
        acts in prop::collection::vec(act(), 0..80),
    ) {
        check(capacity, policy, &acts);
        // In a runtime, a value wakes only one receiver.
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(async { check(capacity, policy, &acts) });
    }
}
