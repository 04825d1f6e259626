//! A key at its ceiling does what the limiter's policy says, and harms no other key.

use std::collections::BTreeMap;

use tower::{Layer, Service};
use tower_bounded::{
    CeilingLayer, Limit, Limiter, Queue,
    Reason::*,
    WhenFull,
    testing::{self, Probe},
};

use crate::{fronts::*, support::*};

#[test]
fn it_waits_for_its_own_slots_and_holds_up_nobody() {
    testing::run(async {
        let (a, b) = (PLAIN.key("a"), PLAIN.key("b"));
        for front in CEILINGS {
            for policy in [WhenFull::Wait, Queue::fifo(8).into(), Queue::adaptive(8).into()] {
                let rig = front.rig(Limit::fixed(8).per_key(2), policy);
                let outcomes = rig.play(&[a, a, a, a, a, b, PLAIN]).await;
                assert_eq!(outcomes, [0, 0, 10, 10, 20, 0, 0].map(Ok), "{front:?} {policy:?}");
            }
        }
    });
}

#[test]
fn it_is_refused_for_its_key_when_its_places_are_used_or_its_wait_runs_out() {
    testing::run(async {
        let a = PLAIN.key("a");
        for front in CEILINGS {
            let rig = front.rig(Limit::fixed(8).per_key(1), Queue::fifo(2).max_wait(ms(15)));
            let expected = [Ok(0), Ok(10), Err((KeyLimit, 15)), Err((KeyLimit, 0))];
            assert_eq!(rig.play(&[a; 4]).await, expected, "{front:?}");
        }
    });
}

#[test]
fn it_gives_its_places_to_keys_that_are_under_their_ceiling() {
    testing::run(async {
        let [a, b, c, d] = ["a", "b", "c", "d"].map(|key| PLAIN.key(key));
        for front in CEILINGS {
            let rig = front.rig(Limit::fixed(1).per_key(1), Queue::fifo(2));
            let expected =
                [Ok(0), Err((KeyLimit, 0)), Err((KeyLimit, 0)), Ok(10), Ok(20), Err((Full, 0))];
            assert_eq!(rig.play(&[a, a, a, b, c, d]).await, expected, "{front:?}");
        }
    });
}

#[test]
fn keys_at_their_ceilings_share_the_spare_places() {
    testing::run(async {
        let rig = Front::Limiter.rig(Limit::fixed(8).per_key(1), Queue::fifo(4));
        let claims = [[PLAIN.key("a"); 6], [PLAIN.key("b"); 6]].concat();
        let outcomes = rig.play(&claims).await;
        assert_eq!(
            outcomes.chunks(6).map(|key| key.iter().flatten().count()).collect::<Vec<_>>(),
            [3, 3]
        );
    });
}

#[test]
fn calls_of_one_key_made_together_and_awaited_one_by_one_all_complete() {
    testing::run(async {
        for queue in [Queue::lifo(16), Queue::fifo(16)] {
            let limiter = Limiter::new("db", Limit::fixed(8).per_key(2), queue);
            let probe = Probe::taking(|_| ms(10));
            let layer = CeilingLayer::new(&limiter).claim(|_: &usize| PLAIN.key("a"));
            let mut service = layer.layer(probe.clone());
            let calls: Vec<_> = (0..10).map(|n| service.call(n)).collect();
            for (n, call) in calls.into_iter().enumerate() {
                assert_eq!(call.await.unwrap(), n);
            }
            assert_eq!(probe.peak(), 2);
        }
    });
}

#[test]
fn under_random_traffic_no_key_passes_its_ceiling_and_no_slot_idles() {
    let queues = [Queue::fifo(6), Queue::lifo(6), Queue::fifo(6).drop_oldest()].map(WhenFull::from);
    for (seed, policy) in (0..200).zip(queues.into_iter().chain([WhenFull::Wait]).cycle()) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (limit, per_key) = (random.usize(1..6), random.usize(1..4));
        let limiter = Limiter::new("db", Limit::fixed(limit).per_key(per_key), policy);
        let (mut waiters, mut held) = (Vec::new(), Vec::new());
        for _ in 0..300 {
            match random.u8(..10) {
                0..5 => {
                    let key = random.u8(..4).min(random.u8(..4));
                    let acquire = limiter.acquire_with(PLAIN.key(key).priority(random.i8(0..2)));
                    waiters.push((key, tokio_test::task::spawn(acquire), true));
                }
                5 if !waiters.is_empty() => drop(waiters.remove(random.usize(..waiters.len()))),
                _ if !held.is_empty() => drop(held.swap_remove(random.usize(..held.len()))),
                _ => {}
            }
            while let Some(at) = waiters.iter().position(|(_, it, is_new)| *is_new || it.is_woken())
            {
                waiters[at].2 = false;
                if let std::task::Poll::Ready(answer) = waiters[at].1.poll() {
                    let key = waiters.remove(at).0;
                    held.extend(answer.map(|permit| (key, permit)));
                }
            }
            let mut by_key = BTreeMap::<u8, usize>::new();
            held.iter().for_each(|(key, _)| *by_key.entry(*key).or_default() += 1);
            assert!(held.len() <= limit && by_key.values().all(|&held| held <= per_key), "{seed}");
            let is_capped = |key| by_key.get(key) == Some(&per_key);
            assert!(
                held.len() == limit || waiters.iter().all(|(key, ..)| is_capped(key)),
                "{seed}"
            );
            assert_eq!(levels(&limiter), (held.len(), waiters.len()), "{seed}");
        }
    }
}

#[test]
fn its_longest_wait_still_holds_once_it_has_joined_a_long_line_for_a_slot() {
    testing::run(async {
        let queue = Queue::fifo(256).max_wait(ms(200));
        let limiter = Limiter::new("db", Limit::fixed(1).per_key(1), queue);
        let held = limiter.try_acquire_with(PLAIN.key("a")).unwrap();
        let since = tokio::time::Instant::now();
        let mut early = waiting(limiter.acquire_with(PLAIN.key("a")));
        tokio::time::sleep(ms(150)).await;
        let _later: Vec<_> =
            (0..100).map(|_| waiting(limiter.acquire_with(PLAIN.priority(1)))).collect();
        drop(held);
        assert!(early.poll().is_pending());
        assert_eq!((refusal(early.await), since.elapsed()), (Timeout, ms(200)));
    });
}

#[test]
fn beneath_a_queue_layer_a_flood_of_one_key_is_bounded_and_makes_way_for_another() {
    testing::run(async {
        let limiter = Limiter::new("l", Limit::fixed(8).per_key(1), WhenFull::Wait);
        let work = tower::service_fn(async |_| {
            tokio::time::sleep(ms(1)).await;
            Ok::<_, tower::BoxError>(())
        });
        let ceiling = CeilingLayer::new(&limiter).claim(|key: &char| PLAIN.key(key)).layer(work);
        let mut service = tower_bounded::QueueLayer::new("q", Queue::fifo(8)).layer(ceiling);
        let keys = [vec!['a'; 3000], vec!['b'; 3]].concat();
        let calls = Vec::from_iter(keys.into_iter().map(|key| service.call(key)));
        assert_eq!(limiter.stats().queued, 1024);
        let answers = futures::future::join_all(calls).await;
        assert!(answers[3000..].iter().all(Result::is_ok));
        assert_eq!(limiter.stats().dropped_for(KeyLimit), 3003 - 1024 - 2);
    });
}
