//! When the adaptive queue turns from oldest first to newest first, and back.

use tokio::{task::JoinHandle, time::sleep};
use tower::ServiceExt;
use tower_bounded::{Claim, Limiter, Queue, testing::Probe};

use crate::support::{ms, offer};

/// Numbered calls of 10 ms each.
struct Line {
    limiter: Limiter,
    probe: Probe,
    calls: Vec<JoinHandle<()>>,
}

impl Line {
    /// Its queue has measured the service time.
    async fn new(slots: usize) -> Self {
        let limiter = Limiter::new("turning", slots, Queue::adaptive(512));
        offer(10 * slots, 1, |_| limiter.run(async { sleep(ms(10)).await })).await;
        Self { limiter, probe: Probe::taking(|_| ms(10)), calls: Vec::new() }
    }

    /// Adds `count` calls, and waits `gap` after each.
    async fn join(&mut self, count: usize, gap: u64) {
        for _ in 0..count {
            let call = self.limiter.run(self.probe.clone().oneshot(self.calls.len()));
            self.calls.push(tokio::spawn(async { drop(call.await) }));
            sleep(ms(gap)).await;
        }
    }

    /// Those who have neither started nor left, oldest first.
    fn waiting(&self) -> Vec<usize> {
        let started = self.probe.started();
        let waits = |n: &usize| !started.contains(n) && !self.calls[*n].is_finished();
        (0..self.calls.len()).filter(waits).collect()
    }

    async fn give_up(&mut self, place: usize) {
        let n = self.waiting()[place];
        self.calls[n].abort();
        assert!((&mut self.calls[n]).await.is_err());
    }

    async fn serves_the_newest_next(&self) -> bool {
        let newest = self.waiting().pop();
        sleep(ms(10)).await;
        self.probe.started().pop() == newest
    }
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_drains_stays_oldest_first_while_others_join() {
    let mut line = Line::new(1).await;
    line.join(30, 0).await;
    line.join(12, 23).await;
    sleep(ms(200)).await;
    assert_eq!(line.probe.started(), Vec::from_iter(0..42));
}

#[tokio::test(start_paused = true)]
async fn it_turns_newest_first_when_its_oldest_gives_up_after_two_service_times() {
    for (place, after, turns) in [(0, 25, true), (0, 15, false), (1, 25, false)] {
        let mut line = Line::new(1).await;
        line.join(20, 0).await;
        sleep(ms(after)).await;
        line.give_up(place).await;
        assert_eq!(line.serves_the_newest_next().await, turns, "place {place}, after {after} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn it_turns_back_after_a_burst_unless_its_oldest_are_near_the_age_at_which_others_left() {
    // One who leaves within a few service times says nothing of the patience of the rest.
    for (others_left_at, turns_back) in [(305, true), (205, false), (75, false), (55, true)] {
        let mut line = Line::new(1).await;
        line.join(40, 0).await;
        sleep(ms(others_left_at)).await;
        line.give_up(0).await;
        sleep(ms(500)).await;

        line.join(40, 2).await;
        assert!(line.serves_the_newest_next().await);
        // The oldest has then waited about 200 ms.
        sleep(ms(115)).await;
        assert_eq!(line.serves_the_newest_next().await, !turns_back, "{others_left_at} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn the_stale_are_shed_from_behind_one_that_slots_are_saved_for() {
    let mut line = Line::new(2).await;
    // The timers of the first waits have rung by then.
    sleep(ms(60_000)).await;
    let held = line.limiter.try_acquire().unwrap();
    let costly = tokio::spawn(line.limiter.acquire_with(Claim::new().cost(2)));
    line.join(50, 2).await;
    sleep(ms(600)).await;
    assert_eq!((line.waiting(), line.limiter.stats().queued), (vec![], 1));
    drop(held);
    assert!(costly.await.unwrap().is_ok());
}
