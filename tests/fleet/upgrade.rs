//! A fleet in the middle of an upgrade, where some processes run the first release's script.

use redis::{
    Arg, Cmd, Pipeline, RedisFuture, Value,
    aio::{ConnectionLike, ConnectionManager},
};
use tokio::time::timeout;
use tower_bounded::{Claim, WhenFull};

use crate::rig::{PATIENCE, Redis, config, connect, ms, until};

/// Never to be edited: it defines format 1.
const FIRST_RELEASE: &str = include_str!("first_release.lua");

/// Sends the keys and arguments of each request to that script.
struct FirstRelease(ConnectionManager);

impl ConnectionLike for FirstRelease {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        let mut old = redis::cmd("EVAL");
        old.arg(FIRST_RELEASE);
        for argument in command.args_iter().skip(2) {
            let Arg::Simple(bytes) = argument else { unreachable!("a fleet uses no cursor") };
            old.arg(bytes);
        }
        Box::pin(async move { self.0.req_packed_command(&old).await })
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

#[tokio::test]
async fn the_first_release_and_this_one_share_one_ceiling() {
    let redis = Redis::settled().await;
    let epoch = async || redis.query(&["HGET", "bounded:{fleet:db}:v1:state", "epoch"]).await;
    let first_epoch: String = epoch().await;
    let old = config(4, WhenFull::Wait).join(FirstRelease(connect(redis.port))).await.unwrap();
    let new = redis.join(config(4, WhenFull::Wait)).await;

    let all = Claim::new().cost(4);
    let mut held = old.limiter().acquire_with(all).await.unwrap();
    for next in [&new, &old, &new] {
        let mut waiter = next.limiter().acquire_with(all);
        assert!(timeout(ms(150), &mut waiter).await.is_err());
        drop(held);
        held = timeout(PATIENCE, waiter).await.unwrap().unwrap();
    }
    old.drain(PATIENCE).await.unwrap();
    until("the old one has left", async || new.status().processes == 1).await;
    assert_eq!(epoch().await, first_epoch, "one took the other's keys for damaged");
}
