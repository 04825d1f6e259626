//! A Redis that has reached its `maxmemory`.

use tokio::time::timeout;
use tower_bounded::{Claim, WhenFull};

use crate::rig::{PATIENCE, Redis, config, connect, ms, until};

/// The limit ends up well below what is stored, so that no freed buffer makes room.
async fn fill(redis: &Redis, policy: &str) {
    redis.query::<()>(&["SETRANGE", "ballast", "8000000", "x"]).await;
    redis.query::<()>(&["CONFIG", "SET", "maxmemory-policy", policy]).await;
    redis.query::<()>(&["CONFIG", "SET", "maxmemory", "4mb"]).await;
}

#[tokio::test]
async fn a_full_redis_goes_on_sharing_slots_and_taking_members() {
    for policy in ["noeviction", "volatile-lru"] {
        let redis = Redis::settled().await;
        let old = redis.join(config(4, WhenFull::Wait)).await;
        fill(&redis, policy).await;
        redis.query::<()>(&["SCRIPT", "FLUSH"]).await;
        let new = redis.join(config(4, WhenFull::Wait)).await;
        for fleet in [&old, &new, &old] {
            let all = fleet.limiter().acquire_with(Claim::new().cost(4));
            drop(timeout(PATIENCE, all).await.unwrap().unwrap());
            assert!(fleet.status().error.is_none(), "{:?}", fleet.status());
        }
        let write = redis::cmd("SET").arg(&["a", "b"]).exec_async(&mut connect(redis.port)).await;
        assert_eq!(write.unwrap_err().code(), Some("OOM"));
    }
}

#[tokio::test]
async fn a_key_that_is_evicted_costs_no_slot_and_lends_none_twice() {
    for key in ["state", "members", "expiries", "limits", "line"] {
        let redis = Redis::settled().await;
        let holder = redis.join(config(4, WhenFull::Wait)).await;
        let rival = redis.join(config(4, WhenFull::Wait)).await;
        let all = Claim::new().cost(4);
        let held = holder.limiter().acquire_with(all).await.unwrap();
        assert_eq!(redis.query::<u8>(&["DEL", &format!("bounded:{{fleet:db}}:v1:{key}")]).await, 1);
        until("it has noticed", async || holder.status().is_recovering).await;

        let mut waiter = rival.limiter().acquire_with(all);
        assert!(timeout(ms(50), &mut waiter).await.is_err(), "{key}");
        drop(held);
        drop(timeout(PATIENCE, waiter).await.expect(key).unwrap());
    }
}
