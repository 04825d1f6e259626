//! How likely each capacity is, given the latencies seen so far.
//!
//! The model has a knee. Up to the capacity, latency stays at a base; past it, latency rises as a
//! power of the load. Neither the capacity, the base nor the power is known, so every pair of a
//! capacity and a power keeps a chance, and the base that it would imply. No base is ever taken
//! on trust, so there is none to go stale.
//!
//! Loads, capacities and latencies are logarithms here, unless they are called slots.

/// Sharing the workers gives a power of 1. Contention, and fast calls stuck behind slow, give more.
/// A queue that only some calls wait in gives less.
const POWERS: [f64; 4] = [0.7, 1.15, 1.8, 3.5];
/// Each capacity considered is this much above the last, and at least one slot.
const SPACING: f64 = 1.04;

// The chances, for each reading, that the dependency has changed in some way.
const SMALL_MOVE: f64 = 0.0035;
const LARGE_MOVE: f64 = 0.002;
const NEW_BASE: f64 = 0.0007;
const ALL_NEW: f64 = 0.009;
/// That it does its best throughput again: lost workers are back, or slower ones are more.
const RECOVERY: f64 = 0.04;
/// That it is as fast as it ever was, and only seems slower because it is crowded.
const OLD_BASE: f64 = 0.1;
/// That it has not changed, but we were wrong. This is what undoes drift.
const MISTAKE: f64 = 0.0015;

const SMALL_MOVE_SIZE: f64 = 0.15;
const BASE_WANDER: f64 = 0.0015;
/// How far off the model may be, as a share of the rise that it predicts.
const MISFIT: f64 = 0.073;
/// A capacity this close is not worth a probe, and one further than the other is worth no more.
const NEAR_ENOUGH: f64 = 0.056;
const FAR_ENOUGH: f64 = 0.54;

/// The latency at one load.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    pub(super) slots: f64,
    pub(super) latency: f64,
    pub(super) variance: f64,
}

/// One account of the readings: its chance, and the base that it implies.
#[derive(Clone, Copy, Debug)]
struct Account {
    chance: f64,
    base: f64,
    variance: f64,
}

impl Account {
    /// A Kalman step. The likelihood has heavy tails, so that no one reading settles everything.
    fn given(self, base: f64, noise: f64) -> Self {
        let (miss, spread) = (base - self.base, self.variance + noise);
        let fit = (1.0 + miss * miss / spread / 15.0).powi(-8) / spread.sqrt();
        let gain = self.variance / spread;
        let chance = self.chance * fit + 1e-200;
        Self { chance, base: self.base + gain * miss, variance: gain * noise }
    }

    fn merge<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let (mut chance, mut sum, mut squares) = (0.0, 0.0, 0.0);
        for one in all {
            chance += one.chance;
            sum += one.chance * one.base;
            squares += one.chance * (one.variance + one.base * one.base);
        }
        let base = sum / chance;
        Self { chance, base, variance: (squares / chance - base * base).max(0.0) }
    }
}

#[derive(Debug)]
struct Candidate {
    slots: f64,
    capacity: f64,
    /// The distance to the next.
    width: f64,
    by_power: [Account; POWERS.len()],
}

impl Candidate {
    fn chance(&self) -> f64 {
        self.by_power.iter().map(|account| account.chance).sum()
    }

    /// Its share of a bell with heavy tails.
    fn share(&self, centre: f64, scale: f64) -> f64 {
        let distance = (self.capacity - centre) / scale;
        0.37 * self.width / scale / (1.0 + distance * distance / 3.0).powi(2)
    }
}

#[derive(Debug)]
pub(super) struct Belief {
    candidates: Vec<Candidate>,
    /// All accounts as one, once there has been a reading.
    overall: Option<Account>,
    /// The highest throughput seen, slowly forgotten.
    best_throughput: f64,
    /// The lowest base seen, forgotten likewise.
    best_base: f64,
}

impl Belief {
    pub(super) fn new(most_slots: f64) -> Self {
        let next = |slots: f64| (slots * SPACING).round().max(slots + 1.0);
        let candidate = |slots: f64| {
            let width = (next(slots) / slots).ln();
            let account = Account { chance: width, base: 0.0, variance: 1e4 };
            Candidate { slots, capacity: slots.ln(), width, by_power: [account; POWERS.len()] }
        };
        let all = std::iter::successors(Some(1.0), |&at| (at < most_slots).then(|| next(at)));
        let mut candidates: Vec<_> = all.map(candidate).collect();
        candidates.shrink_to_fit();
        let mut belief = Self { candidates, overall: None, best_throughput: -1e3, best_base: 1e3 };
        belief.normalise();
        belief
    }

    pub(super) fn learn(&mut self, reading: Reading, limit: f64) {
        let load = reading.slots.ln();
        let Some(overall) = self.overall else { return self.begin(load, reading) };
        if overall.variance < 0.02 {
            let throughput = self.quantile(0.2).ln().min(load) - overall.base;
            self.best_throughput = throughput.max(self.best_throughput - 0.001);
            self.best_base = overall.base.min(self.best_base + 0.001);
        }
        // Nothing above the limit is ever seen, so changes there must not build on each other.
        let centre = self.quantile(0.5).min(1.3 * limit).ln();
        let recovered = self.best_throughput + overall.base;
        let recovery = if recovered > centre + 0.4 { RECOVERY } else { 0.0 };
        let old = Account { base: self.best_base.min(overall.base), variance: 0.01, ..overall };
        let old_base = if overall.base > old.base + 0.4 { OLD_BASE } else { 0.0 };
        // Noisy readings each say little, so they must be remembered for longer.
        let pace = (0.02 / reading.variance).min(1.0).powf(0.65);
        let wander = pace * BASE_WANDER * BASE_WANDER;
        let powers = self.power_chances().map(|chance| 0.9 * chance + 0.1 / POWERS.len() as f64);

        for candidate in &mut self.candidates {
            let near = candidate.share(centre, SMALL_MOVE_SIZE.max(0.7 * candidate.width));
            let far = candidate.share(centre, 1.0);
            let mistake = pace * MISTAKE * (near + far) / 2.0;
            let moved = pace * (SMALL_MOVE * near + LARGE_MOVE * far)
                + recovery * candidate.share(recovered, 0.15);
            let new_base = pace * NEW_BASE;
            let all_new = pace * ALL_NEW * far;
            let excess = (load - candidate.capacity).max(0.0);
            for ((account, power), share) in candidate.by_power.iter_mut().zip(POWERS).zip(powers) {
                let rise = power * excess;
                let noise = reading.variance + (MISFIT * rise).powi(2);
                let after = |chance, Account { base, variance, .. }, doubt| {
                    Account { chance, base, variance: variance + doubt }
                        .given(reading.latency - rise, noise)
                };
                *account = Account::merge(&[
                    after(account.chance + share * mistake, *account, wander),
                    after(share * moved, overall, wander),
                    after(account.chance * new_base + share * all_new, overall, 0.7),
                    after(share * old_base * far, old, 0.0),
                ]);
            }
        }
        self.overall = Some(self.normalise());
    }

    fn begin(&mut self, load: f64, reading: Reading) {
        for candidate in &mut self.candidates {
            for (account, power) in candidate.by_power.iter_mut().zip(POWERS) {
                let rise = power * (load - candidate.capacity).max(0.0);
                account.base = reading.latency - rise;
                account.variance = reading.variance + (MISFIT * rise).powi(2);
            }
        }
        self.overall = Some(self.normalise());
    }

    /// The dependency has done this well before.
    pub(super) fn remember(&mut self, reading: Reading) {
        self.best_throughput = self.best_throughput.max(reading.slots.ln() - reading.latency);
        self.best_base = self.best_base.min(reading.latency + reading.variance.sqrt() / 2.0);
    }

    /// The lowest latency that it has had with room to spare.
    pub(super) fn best_base(&self) -> f64 {
        self.best_base
    }

    /// Word from outside the model: the capacity is about `slots`, and less than `too_many`.
    pub(super) fn overrule(&mut self, slots: f64, too_many: f64) {
        let overall = self.normalise();
        for candidate in &mut self.candidates {
            let chance = 0.1 * candidate.share(slots.ln(), 0.5);
            let weight = if candidate.slots < too_many { 1.0 } else { 0.01 };
            for account in &mut candidate.by_power {
                let likelier = if chance > account.chance { overall } else { *account };
                *account = Account { chance: weight * (account.chance + chance), ..likelier };
            }
        }
        self.overall = self.overall.and(Some(self.normalise()));
    }

    fn normalise(&mut self) -> Account {
        let overall = Account::merge(self.candidates.iter().flat_map(|one| &one.by_power));
        for account in self.candidates.iter_mut().flat_map(|one| &mut one.by_power) {
            account.chance /= overall.chance;
        }
        overall
    }

    fn power_chances(&self) -> [f64; POWERS.len()] {
        std::array::from_fn(|at| self.candidates.iter().map(|one| one.by_power[at].chance).sum())
    }

    /// The slots that the capacity does not exceed, with this chance.
    pub(super) fn quantile(&self, mut chance: f64) -> f64 {
        let found = self.candidates.iter().find(|candidate| {
            chance -= candidate.chance();
            chance <= 0.0
        });
        found.or(self.candidates.last()).map_or(1.0, |candidate| candidate.slots)
    }

    /// The slots that the best throughput seen would take now.
    pub(super) fn slots_for_best_throughput(&self) -> f64 {
        self.overall.map_or(0.0, |overall| (self.best_throughput + overall.base).exp())
    }

    /// The expected loss from `slots` being too few, and from their being too many.
    pub(super) fn regrets(&self, slots: f64) -> [f64; 2] {
        let load = slots.ln();
        [1.0, -1.0].map(|side| {
            let loss = |candidate: &Candidate| {
                let gap = side * (candidate.capacity - load) - NEAR_ENOUGH;
                candidate.chance() * gap.clamp(0.0, FAR_ENOUGH)
            };
            self.candidates.iter().map(loss).sum()
        })
    }
}
