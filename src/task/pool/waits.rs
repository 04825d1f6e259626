//! What a pool's jobs wait for in that same pool, and which wait to fail if none can end.
//!
//! It takes no lock and wakes nobody.

use std::{collections::BTreeMap, task::Waker};

use crate::task::{current::JobKey, set::Registry};

#[derive(Default)]
pub(super) struct Waits {
    by_job: BTreeMap<JobKey, BTreeMap<u64, Dependency>>,
    next_number: u64,
}

/// Names one wait of one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct WaitKey {
    pub(super) job: JobKey,
    number: u64,
}

/// What a job waits for in its own pool, or keeps from it.
pub(super) enum Dependency {
    /// It awaits another job's answer.
    Answer(JobKey),
    /// It awaits room to submit a job. The waker is taken when the wait is failed.
    Room(Option<Waker>),
    /// It has reserved a slot, which stays idle for as long as the job waits.
    ReservedSlot,
    /// The same, for a place in the queue.
    ReservedPlace,
}

/// How much room a pool has.
#[derive(Clone, Copy)]
pub(super) struct Size {
    pub(super) slots: usize,
    /// The places that submitters wait for. It is 0 if they wait only for slots.
    pub(super) places: usize,
}

/// How to end a deadlock.
pub(super) enum Victim {
    Job(JobKey),
    Submitter(Waker),
}

impl Waits {
    pub(super) fn is_empty(&self) -> bool {
        self.by_job.is_empty()
    }

    pub(super) fn insert(&mut self, job: JobKey, dependency: Dependency) -> WaitKey {
        self.next_number += 1;
        self.by_job.entry(job).or_default().insert(self.next_number, dependency);
        WaitKey { job, number: self.next_number }
    }

    pub(super) fn get_mut(&mut self, key: WaitKey) -> Option<&mut Dependency> {
        self.by_job.get_mut(&key.job)?.get_mut(&key.number)
    }

    pub(super) fn remove(&mut self, key: WaitKey) -> Option<Dependency> {
        let waits = self.by_job.get_mut(&key.job)?;
        let removed = waits.remove(&key.number);
        if waits.is_empty() {
            self.by_job.remove(&key.job);
        }
        removed
    }

    /// Picks a wait to fail, if every slot is held or reserved by a job that waits for the pool.
    pub(super) fn find_victim(&mut self, registry: &Registry, size: Size) -> Option<Victim> {
        let counts = registry.counts();
        let running = counts.unfinished - counts.queued;
        if self.by_job.len() < running {
            return None;
        }
        let mut jobs = Vec::from_iter(
            self.by_job.iter_mut().filter_map(|(job, all)| registry.is_live(*job).then_some(all)),
        );
        let count = |is_it: fn(&Dependency) -> bool| {
            jobs.iter().flat_map(|all| all.values()).filter(|it| is_it(it)).count()
        };
        let slots = running + count(|it| matches!(it, Dependency::ReservedSlot));
        // A place that is neither is on its way to a submitter, who may be one of these jobs.
        let places = counts.queued + count(|it| matches!(it, Dependency::ReservedPlace));
        let is_pending = |dependency: &Dependency| match dependency {
            Dependency::Answer(job) => registry.is_live(*job),
            Dependency::Room(waker) => waker.is_some() && places >= size.places,
            Dependency::ReservedSlot | Dependency::ReservedPlace => false,
        };
        let blocked = jobs.iter().filter(|all| all.values().any(is_pending)).count();
        if slots < size.slots || blocked < running {
            return None;
        }
        // The newest job gives way, so that the older ones finish. It loses work that has not started
        // if it can. Running jobs are left to it only when they await each other in a circle.
        for spares_running_jobs in [true, false] {
            let victim = |dependency: &mut Dependency| match dependency {
                _ if !is_pending(dependency) => None,
                Dependency::Room(waker) => waker.take().map(Victim::Submitter),
                Dependency::Answer(job) if !spares_running_jobs || registry.is_queued(*job) => {
                    Some(Victim::Job(*job))
                }
                _ => None,
            };
            let mut newest_first = jobs.iter_mut().rev().flat_map(|it| it.values_mut().rev());
            if let Some(victim) = newest_first.find_map(victim) {
                return Some(victim);
            }
        }
        None
    }
}
