//! What is asked of a dependency, and what it can do, over time.

use std::time::Duration;

use fastrand::Rng;

use super::Tail;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Calm,
    Steady,
    Bursts,
    /// Most workers are lost for the middle third.
    Outage,
    /// Several times slower, and as much wider, for the middle third.
    Slower,
    /// One request in five is several times slower than the rest.
    Mix,
    Narrow,
    Wide,
}

impl Kind {
    pub(crate) const ALL: [Self; 8] = {
        use Kind::*;
        [Calm, Steady, Bursts, Outage, Slower, Mix, Narrow, Wide]
    };
}

/// What the dependency does with more work than it has workers. With twice as much, all work takes
/// longer by the share given, and so on in proportion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Crowding {
    /// The excess waits for a worker, oldest first.
    Queues(f64),
    /// Everything runs at once, and shares the workers.
    Shares(f64),
}

impl Crowding {
    pub(crate) const ALL: [Self; 6] = {
        use Crowding::*;
        [Queues(0.1), Shares(0.2), Queues(0.3), Shares(0.0), Queues(1.0), Shares(0.6)]
    };
}

/// Times are in mean service times, and rates are shares of the usual capacity.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scenario {
    pub(crate) kind: Kind,
    pub(crate) crowding: Crowding,
    pub(crate) workers: usize,
    pub(crate) service_time: Duration,
    pub(crate) tail: Tail,
    pub(crate) length: f64,
    pub(crate) patience: f64,
    pub(crate) load: f64,
    /// How many times higher, fewer or slower, for the kinds that have such a number.
    pub(crate) factor: f64,
    pub(crate) seed: u64,
}

impl Scenario {
    /// A run of 30 s, with everything else drawn from `seed`.
    pub(crate) fn draw(kind: Kind, crowding: Crowding, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed.wrapping_mul(1009) + kind as u64);
        let mut between = |low: f64, high: f64| low * (high / low).powf(rng.f64());
        let (workers, load, factor) = match kind {
            Kind::Calm => (between(4.0, 200.0), 0.7, 1.0),
            Kind::Steady => (between(8.0, 80.0), 3.0, 1.0),
            Kind::Bursts => (between(8.0, 80.0), 0.5, between(6.0, 16.0)),
            Kind::Outage => (between(16.0, 100.0), between(0.7, 2.0), between(3.0, 8.0)),
            Kind::Slower => (between(8.0, 80.0), between(0.7, 2.0), between(2.5, 5.0)),
            Kind::Mix => (between(8.0, 80.0), 2.0, between(5.0, 25.0)),
            Kind::Narrow => (between(2.0, 5.0), between(1.5, 3.0), 1.0),
            Kind::Wide => (between(150.0, 800.0), between(1.5, 3.0), 1.0),
        };
        let seconds = if kind == Kind::Wide { between(0.04, 0.08) } else { between(0.01, 0.05) };
        Self {
            kind,
            crowding,
            workers: workers.round() as usize,
            service_time: Duration::from_secs_f64(seconds),
            tail: Tail::USUAL,
            length: 30.0 / seconds,
            patience: between(7.0, 30.0),
            load,
            factor,
            seed: rng.u64(..),
        }
    }

    pub(crate) fn with_a_heavy_tail(self) -> Self {
        Self { tail: Tail::draw_heavy(&mut Rng::with_seed(self.seed)), ..self }
    }

    pub(crate) fn duration(&self, service_times: f64) -> Duration {
        self.service_time.mul_f64(service_times)
    }

    /// How many workers there are at `time`, and how many times slower than usual they are.
    pub(crate) fn workers_at(&self, time: f64) -> (f64, f64) {
        let workers = self.workers as f64;
        let is_midway = (1.0..2.0).contains(&(3.0 * time / self.length));
        match self.kind {
            Kind::Outage if is_midway => ((workers / self.factor).ceil(), 1.0),
            Kind::Slower if is_midway => ((workers * self.factor).round(), self.factor),
            _ => (workers, 1.0),
        }
    }

    /// When each request arrives, and how much work it is.
    pub(crate) fn requests(self) -> impl Iterator<Item = (f64, f64)> + Send {
        let (mut rng, mut time) = (Rng::with_seed(self.seed), 0.0);
        std::iter::from_fn(move || {
            let is_burst = self.kind == Kind::Bursts && (50.0..54.0).contains(&(time % 80.0));
            let load = if is_burst { self.load * self.factor } else { self.load };
            time -= (1.0 - rng.f64()).ln() / (load * self.workers as f64);
            let mut work = self.tail.sample(&mut rng);
            if self.kind == Kind::Mix {
                let size = if rng.f64() < 0.2 { self.factor } else { 1.0 };
                work *= size / (0.8 + 0.2 * self.factor);
            }
            (time < self.length).then_some((time, work))
        })
    }

    /// The most answers in time that are possible: no worker idles or is crowded while any caller
    /// still waits, and there is no bound on how many wait. Nobody can tell a heavy tail's
    /// longest calls in advance, so they take their workers even though their callers will leave.
    pub(crate) fn most_possible(&self) -> f64 {
        const STEP: f64 = 0.1;
        let mut waiting = std::collections::VecDeque::new();
        let mut requests = self.requests().peekable();
        let (mut served, mut spare) = (0.0, 0.0);
        // What starts in the last service time does not end within the run.
        for step in 1..=((self.length - 1.0) / STEP) as usize {
            let now = step as f64 * STEP;
            let (workers, slowness) = self.workers_at(now);
            waiting.extend(std::iter::from_fn(|| requests.next_if(|(at, _)| *at <= now)));
            spare += STEP * workers / slowness;
            while spare >= 1.0
                && let Some((at, work)) = waiting.pop_back()
            {
                if now - at + work * slowness <= self.patience {
                    served += 1.0;
                    spare -=
                        if self.tail == Tail::USUAL { 1.0 } else { work.min(self.length - now) };
                } else if self.tail != Tail::USUAL && work * slowness > self.patience {
                    spare -= work.min(self.length - now);
                }
            }
            spare = f64::min(spare, 1.0);
        }
        served
    }
}
