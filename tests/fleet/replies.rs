//! Replies that no fleet's script would give, from a connection that is no Redis.

use fastrand::Rng;
use redis::{Cmd, Pipeline, RedisFuture, Value, aio::ConnectionLike};
use tokio::time::{sleep, timeout};
use tower_bounded::{
    Claim, Queue, Reason, WhenFull,
    fleet::{FleetConfig, WithoutRedis},
};

use crate::rig::{PATIENCE, Redis, config, ms};

struct Replying<F>(F);

impl<F: FnMut() -> Value> ConnectionLike for Replying<F> {
    fn req_packed_command<'a>(&'a mut self, _: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(std::future::ready(Ok((self.0)())))
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        _: &'a Pipeline,
        _: usize,
        _: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        unreachable!("a fleet sends no pipeline")
    }

    fn get_db(&self) -> i64 {
        0
    }
}

fn grant(slots: i64, limit: i64) -> Vec<Value> {
    let mut values = Vec::from([slots, slots, limit, 1, 100, 0, 0, 0].map(Value::Int));
    values[6] = Value::BulkString(b"epoch".into());
    values
}

#[tokio::test(start_paused = true)]
async fn a_grant_that_cannot_be_is_an_error_and_admits_nothing() {
    for (slots, limit) in [(5, 4), (5, 5), (0, 0)] {
        let connection = Replying(move || Value::Array(grant(slots, limit)));
        let fleet = config(4, WhenFull::Wait).join(connection).await.unwrap();
        assert_eq!(fleet.limiter().try_acquire().unwrap_err().reason(), Reason::NoLease);
        let error = fleet.status().error.unwrap().to_string();
        assert!(error.contains(&format!("granted {slots} slots of a limit of {limit}")), "{error}");
    }
}

fn any_value(random: &mut Rng) -> Value {
    match random.u8(..8) {
        0 => Value::Nil,
        1 => Value::Okay,
        2 => Value::Double([f64::NAN, f64::INFINITY, -1.5, 1e300][random.usize(..4)]),
        3 => Value::BulkString((0..random.usize(..4)).map(|_| random.u8(..)).collect()),
        4 => Value::BulkString(u64::MAX.to_string().into()),
        5 => Value::Array(Vec::new()),
        _ => Value::Int([0, 1, 4, 5, -1, i64::MIN, i64::MAX][random.usize(..7)]),
    }
}

#[tokio::test(start_paused = true)]
async fn no_reply_lifts_the_limit_or_stops_the_renewals() {
    let mut admitted = 0;
    for seed in 0..20 {
        let mut random = Rng::with_seed(seed);
        let connection = Replying(move || {
            let mut values = grant(random.i64(0..=4), 4);
            for _ in 0..random.usize(..3) {
                values[random.usize(..8)] = any_value(&mut random);
            }
            values.resize([8, 8, 8, 8, 0, 7, 9][random.usize(..7)], Value::Nil);
            if random.u8(..8) == 0 { any_value(&mut random) } else { Value::Array(values) }
        });
        let config = config(4, Queue::fifo(4).max_wait(ms(50))).lease(ms(200));
        let fleet = config.join(connection).await.unwrap();
        let limiter = fleet.limiter();
        let caller = async |cost| {
            for _ in 0..20 {
                let work = async {
                    assert!(limiter.stats().in_flight <= 4, "seed {seed}");
                    sleep(ms(10)).await;
                };
                if let Err(refusal) = limiter.run_with(Claim::new().cost(cost), work).await {
                    assert_ne!(refusal.reason(), Reason::Closed, "seed {seed}");
                    sleep(ms(10)).await;
                }
            }
        };
        futures::future::join_all([1, 1, 1, 2, 4, usize::MAX].map(caller)).await;
        admitted += limiter.stats().admitted;
        fleet.drain(PATIENCE).await.unwrap();
    }
    assert!(admitted > 200, "only {admitted} were admitted");
}

#[tokio::test]
async fn the_largest_settings_work_in_both_of_redis_s_protocols() {
    for protocol in ["resp2", "resp3"] {
        let redis = Redis::settled().await;
        let url = format!("redis://127.0.0.1:{}/?protocol={protocol}", redis.port);
        let connection = redis::Client::open(url).unwrap().get_connection_manager().await.unwrap();
        let queue = Queue::adaptive(usize::MAX).max_wait(std::time::Duration::MAX);
        let config =
            FleetConfig::new("db", usize::MAX, queue, WithoutRedis::LocalLimit(usize::MAX));
        let fleet = config.lease(ms(3_600_000)).join(connection).await.unwrap();
        for cost in [1, u32::MAX as usize, fleet.status().limit] {
            let acquire = fleet.limiter().acquire_with(Claim::new().cost(cost));
            let _permit = timeout(PATIENCE, acquire).await.unwrap().unwrap();
            assert_eq!(fleet.limiter().stats().in_flight, cost);
        }
        assert!(fleet.status().error.is_none());
    }
}
