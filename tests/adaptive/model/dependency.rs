//! A dependency that slows down when crowded, and finishes work whose caller has left.

use std::{
    collections::{BTreeMap, VecDeque},
    task::{Context, Poll},
};

use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until},
};
use tower::Service;

use super::{Crowding, Scenario};

/// A request: its work, in mean service times.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Job(pub(crate) f64);

type Answer = oneshot::Sender<()>;

#[derive(Clone, Debug)]
pub(crate) struct Dependency(mpsc::UnboundedSender<(Job, Answer)>);

impl Dependency {
    /// It stops when its last clone is dropped.
    pub(crate) fn start(scenario: Scenario) -> Self {
        let (sender, mut jobs) = mpsc::unbounded_channel();
        let start = Instant::now();
        let mut floor = Floor {
            scenario,
            now: 0.0,
            progress: 0.0,
            started: 0,
            running: BTreeMap::new(),
            waiting: VecDeque::new(),
        };
        tokio::spawn(async move {
            loop {
                let next = floor.next_end().unwrap_or(floor.now + scenario.length);
                let job = tokio::select! {
                    biased;
                    job = jobs.recv() => if job.is_some() { job } else { return },
                    () = sleep_until(start + scenario.duration(next + 1e-5)) => None,
                };
                floor.advance(start.elapsed().div_duration_f64(scenario.service_time));
                floor.waiting.extend(job);
                floor.start_jobs();
            }
        });
        Self(sender)
    }
}

impl Service<Job> for Dependency {
    type Response = ();
    type Error = oneshot::error::RecvError;
    type Future = oneshot::Receiver<()>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, job: Job) -> Self::Future {
        let (answer, answered) = oneshot::channel();
        self.0.send((job, answer)).expect("it runs while it has a clone");
        answered
    }
}

/// Keeps exact time, so that the timer's rounding delays an answer but idles no worker.
struct Floor {
    scenario: Scenario,
    now: f64,
    /// The work done for a job that had been running since the start.
    progress: f64,
    started: u64,
    /// By the bits of the progress at which each ends, which sort as the number does.
    running: BTreeMap<(u64, u64), Answer>,
    waiting: VecDeque<(Job, Answer)>,
}

impl Floor {
    /// How many jobs there are for each worker, or 1 if there are workers to spare.
    fn crowd(&self) -> f64 {
        let jobs = (self.running.len() + self.waiting.len()) as f64;
        (jobs / self.scenario.workers_at(self.now).0).max(1.0)
    }

    fn speed(&self) -> f64 {
        let crowd = self.crowd();
        match self.scenario.crowding {
            Crowding::Queues(_) => 1.0,
            Crowding::Shares(penalty) => 1.0 / crowd / (1.0 + penalty * (crowd - 1.0)),
        }
    }

    fn next_end(&self) -> Option<f64> {
        let (&(end, _), _) = self.running.first_key_value()?;
        Some(self.now + (f64::from_bits(end) - self.progress).max(0.0) / self.speed())
    }

    fn advance(&mut self, to: f64) {
        loop {
            let end = self.next_end().filter(|&end| end <= to);
            self.progress += (end.unwrap_or(to) - self.now) * self.speed();
            self.now = end.unwrap_or(to);
            let Some((_, answer)) = end.and_then(|_| self.running.pop_first()) else { return };
            let _caller_may_have_left = answer.send(());
            self.start_jobs();
        }
    }

    fn start_jobs(&mut self) {
        let (workers, slowness) = self.scenario.workers_at(self.now);
        let (places, slowness) = match self.scenario.crowding {
            Crowding::Queues(penalty) => {
                (workers as usize, slowness * (1.0 + penalty * (self.crowd() - 1.0)))
            }
            Crowding::Shares(_) => (usize::MAX, slowness),
        };
        while self.running.len() < places
            && let Some((Job(work), answer)) = self.waiting.pop_front()
        {
            self.started += 1;
            let end = self.progress + work * slowness;
            self.running.insert((end.to_bits(), self.started), answer);
        }
    }
}
