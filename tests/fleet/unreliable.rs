//! Requests and replies that are lost, late or repeated.

use std::{sync::mpsc, time::Duration};

use fastrand::Rng;
use redis::{
    Cmd, Pipeline, RedisFuture, Value,
    aio::{ConnectionLike, ConnectionManager},
};
use tokio::{task::JoinSet, time::sleep};
use tower_bounded::{Claim, WhenFull};

use crate::rig::{Redis, config, connect, ms, until};

const LEASE: Duration = ms(300);

struct Unreliable {
    connection: ConnectionManager,
    random: Rng,
    stragglers: JoinSet<()>,
    /// If set, every request arrives, and a copy goes here.
    tap: Option<mpsc::Sender<Cmd>>,
}

impl Unreliable {
    fn new(redis: &Redis, seed: u64) -> Self {
        let (connection, random) = (connect(redis.port), Rng::with_seed(seed));
        Self { connection, random, stragglers: JoinSet::new(), tap: None }
    }
}

impl ConnectionLike for Unreliable {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        if let Some(tap) = &self.tap {
            tap.send(command.clone()).unwrap();
            return self.connection.req_packed_command(command);
        }
        Box::pin(async move {
            let lost = || Err(std::io::Error::other("lost").into());
            let (fate, delay) = (self.random.u8(..12), ms(self.random.u64(..60)));
            if fate <= 1 {
                let (mut connection, command) = (self.connection.clone(), command.clone());
                let delay = if self.random.u8(..8) == 0 { 2 * LEASE } else { delay };
                self.stragglers.spawn(async move {
                    sleep(delay).await;
                    let _unheard = connection.req_packed_command(&command).await;
                });
            }
            if fate == 0 || fate == 2 {
                return lost();
            }
            let reply = self.connection.req_packed_command(command).await;
            if fate == 3 {
                sleep(delay).await;
            }
            if fate == 4 || fate == 5 { lost() } else { reply }
        })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        self.connection.req_packed_commands(pipeline, offset, count)
    }

    fn get_db(&self) -> i64 {
        self.connection.get_db()
    }
}

#[tokio::test]
async fn leases_never_sum_past_the_limit_whatever_becomes_of_messages() {
    const LIMIT: usize = 12;
    let redis = Redis::settled().await;
    let mut members = Vec::new();
    for seed in 0..6 {
        let connection = Unreliable::new(&redis, seed);
        let fleet = config(LIMIT, WhenFull::Wait).lease(LEASE).join(connection).await.unwrap();
        members.push((fleet, JoinSet::new()));
    }
    let (mut random, mut looks, mut full) = (Rng::with_seed(7), 0, 0);
    until("the slots have often all been lent", async || {
        if random.u8(..6) == 0 {
            let (fleet, callers) = &mut members[random.usize(..6)];
            *callers = JoinSet::new();
            for _ in 0..random.usize(..2 * LIMIT).saturating_sub(LIMIT / 2) {
                let limiter = fleet.limiter().clone();
                callers.spawn(async move { while limiter.run(sleep(ms(3))).await.is_ok() {} });
            }
        }
        // Setting the limit makes each look at its clock. No reply is heard in between.
        let limiters = members.iter().map(|(fleet, _)| fleet.limiter());
        let leased: usize =
            limiters.map(|it| it.set_limit(LIMIT).map(|()| it.stats().limit).unwrap()).sum();
        assert!(leased <= LIMIT, "{leased} are leased");
        (looks, full) = (looks + 1, full + usize::from(leased == LIMIT));
        looks > 600 && full > 20
    })
    .await;
}

#[tokio::test]
async fn a_request_that_arrives_again_frees_nothing() {
    let redis = Redis::settled().await;
    let (tap, sent) = mpsc::channel();
    let connection = Unreliable { tap: Some(tap), ..Unreliable::new(&redis, 0) };
    let fleet = config(8, WhenFull::Wait).join(connection).await.unwrap();
    let _permit = fleet.limiter().acquire_with(Claim::new().cost(8)).await.unwrap();

    // Both have been answered, since the slots were granted.
    let requests = [sent.recv().unwrap(), sent.recv().unwrap()];
    for request in requests {
        let refusal = request.exec_async(&mut connect(redis.port)).await.unwrap_err();
        assert_eq!(refusal.code(), Some("BOUNDEDLATE"));
        assert_eq!(redis.query::<usize>(&["HGET", "bounded:{fleet:db}:v1:state", "held"]).await, 8);
    }
}
