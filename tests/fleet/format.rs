//! The keys, the kinds of connection, and settings that cannot work.

use std::{collections::BTreeSet, time::Duration};

use redis::{
    aio::{ConnectionManager, ConnectionManagerConfig},
    cluster::ClusterClient,
};
use tower_bounded::{
    Claim, Reason, WhenFull,
    fleet::{FleetConfig, WithoutRedis},
};

use crate::rig::{Mode, PATIENCE, Redis, config, connect, ms, until};

#[tokio::test]
async fn the_keys_are_as_documented() {
    let redis = Redis::settled().await;
    let plain = redis::Client::open(("127.0.0.1", redis.port)).unwrap();
    let plain = plain.get_multiplexed_async_connection().await.unwrap();
    let fleet = config(3, WhenFull::Wait).join(plain).await.unwrap();
    let _permit = fleet.limiter().acquire_with(Claim::new().cost(3)).await.unwrap();

    let keys: BTreeSet<String> = redis.query(&["KEYS", "*"]).await;
    let names = ["format", "v1:expiries", "v1:limits", "v1:line", "v1:members", "v1:state"];
    assert_eq!(keys, names.map(|name| format!("bounded:{{fleet:db}}:{name}")).into());
    assert_eq!(redis.query::<String>(&["GET", "bounded:{fleet:db}:format"]).await, "1");
    let records: Vec<String> = redis.query(&["HVALS", "bounded:{fleet:db}:v1:members"]).await;
    let fields: Vec<_> = records[0].split(' ').collect();
    assert_eq!((records.len(), fields.len(), &fields[1..3]), (1, 6, &["3", "3"][..]));
}

#[tokio::test]
async fn an_unknown_format_is_refused_and_left_alone() {
    let redis = Redis::settled().await;
    let member = redis.join(config(3, WhenFull::Wait).lease(ms(400))).await;
    redis.query::<()>(&["SET", "bounded:{fleet:db}:format", "2"]).await;
    let error = config(3, WhenFull::Wait).join(connect(redis.port)).await.unwrap_err().to_string();
    assert_eq!(
        error,
        "fleet \"db\": its keys are in format \"2\", and this release knows only format 1; \
         upgrade, or stop the other processes and delete the fleet's keys"
    );
    let refusal = || member.limiter().try_acquire().err().map(|refusal| refusal.reason());
    until("the member has stopped", async || refusal() == Some(Reason::NoLease)).await;
    assert_eq!(redis.query::<String>(&["GET", "bounded:{fleet:db}:format"]).await, "2");
}

#[tokio::test]
async fn a_user_needs_scripts_and_can_do_without_info() {
    let redis = Redis::new(Mode::Standalone).await;
    redis.query::<()>(&["ACL", "SETUSER", "default", "-info"]).await;
    let fleet = redis.join(config(3, WhenFull::Wait).lease(ms(400))).await;
    until("it admits", async || fleet.limiter().try_acquire().is_ok()).await;
    redis.query::<()>(&["ACL", "SETUSER", "default", "-@scripting"]).await;
    let error = config(3, WhenFull::Wait).join(connect(redis.port)).await.unwrap_err();
    assert!(error.to_string().contains("evalsha"), "{error}");
}

#[tokio::test]
async fn a_missing_or_wrong_password_fails_the_join() {
    let redis = Redis::new(Mode::Standalone).await;
    redis.query::<()>(&["CONFIG", "SET", "requirepass", "right"]).await;
    for (login, words) in [("", "authenticat"), (":wrong@", "wrongpass")] {
        let client =
            redis::Client::open(format!("redis://{login}127.0.0.1:{}", redis.port)).unwrap();
        let settings = ConnectionManagerConfig::new().set_number_of_retries(0);
        let connection = ConnectionManager::new_lazy_with_config(client, settings).unwrap();
        let error = config(3, WhenFull::Wait).join(connection).await.unwrap_err().to_string();
        assert!(error.to_lowercase().contains(words), "{error}");
    }
}

#[tokio::test]
async fn any_name_is_a_fleet_of_its_own_on_a_cluster() {
    let redis = Redis::new(Mode::Cluster).await;
    redis.query::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]).await;
    let info = async || redis.query::<String>(&["CLUSTER", "INFO"]).await;
    until("the cluster is up", async || info().await.contains("cluster_state:ok")).await;
    let cluster = ClusterClient::new([("127.0.0.1", redis.port)]).unwrap();
    let cluster = cluster.get_async_connection().await.unwrap();

    let names = ["", "}", "%7D", "{a}{b}", "a}:v1", "') error('", "naïve \n\0"];
    let fleets = futures::future::join_all(names.map(async |name| {
        let config = FleetConfig::new(name, 1, WhenFull::Wait, WithoutRedis::Refuse);
        let fleet = config.lease(ms(1500)).join(cluster.clone()).await.unwrap();
        (fleet.limiter().acquire().await.unwrap(), fleet)
    }))
    .await;
    for (permit, fleet) in fleets {
        assert_eq!(fleet.status().processes, 1);
        drop(permit);
        fleet.drain(PATIENCE).await.unwrap();
    }
    assert_eq!(redis.query::<usize>(&["DBSIZE"]).await, 0);
}

#[test]
fn a_setting_that_cannot_work_names_its_value_and_the_remedy() {
    let new =
        |limit, without_redis| FleetConfig::try_new("db", limit, WhenFull::Wait, without_redis);
    let lease = |lease| new(8, WithoutRedis::LocalLimit(8)).unwrap().try_lease(lease);
    let cases = [
        (new(0, WithoutRedis::Refuse), "a limit of 0", "use 1 or more"),
        (new(8, WithoutRedis::LocalLimit(0)), "LocalLimit(0)", "use 1 to 8"),
        (new(8, WithoutRedis::LocalLimit(9)), "LocalLimit(9)", "use 1 to 8"),
        (lease(ms(99)), "a lease of 99ms", "use 100ms to 3600s"),
        (lease(Duration::MAX), "a lease of 18446744073709551615.", "use 100ms to 3600s"),
    ];
    for (result, value, remedy) in cases {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(value) && message.contains(remedy), "{message}");
    }
}

#[test]
#[should_panic(expected = "limiter \"db\": a lease of 0ns")]
fn the_plain_form_panics() {
    let _ = config(8, WhenFull::Wait).lease(Duration::ZERO);
}
