//! Setups that cannot work, and what `join` says about them.

use redis::{Client, ConnectionAddr, aio::ConnectionManager, cluster::ClusterClient};
use tower_bounded::{Claim, WhenFull, fleet::Connect};

use crate::rig::{Mode, PATIENCE, Redis, client, config, connect};

async fn error<C>(redis: impl Connect<C>) -> String {
    config(3, WhenFull::Wait).join(redis).await.unwrap_err().to_string()
}

#[tokio::test]
async fn joining_a_replica_names_the_primary() {
    let primary = Redis::settled().await;
    let replica = primary.replica().await;
    for error in [error(client(replica.port)).await, error(connect(replica.port)).await] {
        assert!(error.contains("is a replica") && error.contains("primary's address"), "{error}");
    }
}

#[tokio::test]
async fn any_missing_right_fails_the_join_with_a_command_that_grants_it() {
    let redis = Redis::settled().await;
    let url = format!("redis://app:secret@127.0.0.1:{}", redis.port);
    let set_user = async |rules: &[&str]| {
        redis.query::<()>(&[&["ACL", "SETUSER", "app"], rules].concat()).await;
    };
    set_user(&["on", ">secret"]).await;
    let first = error(&*url).await;
    let (_, rules) = first.split_once("`ACL SETUSER <user> ").expect(&first);
    let rules: Vec<_> = rules.trim_end_matches('`').split(' ').collect();

    set_user(&rules).await;
    redis.query::<()>(&["ACL", "LOG", "RESET"]).await;
    let join = async || config(3, WhenFull::Wait).join(&*url).await.unwrap();
    let (a, b) = (join().await, join().await);
    let all = Claim::new().cost(3);
    let held = a.limiter().acquire_with(all).await.unwrap();
    let mut waiter = b.limiter().acquire_with(all);
    assert!(futures::poll!(&mut waiter).is_pending());
    drop(held);
    drop(waiter.await.unwrap());
    b.drain(PATIENCE).await.unwrap();
    assert_eq!(redis.query::<Vec<redis::Value>>(&["ACL", "LOG"]).await, []);

    let optional = ["+info", "+exists", "+select", "+ping", "+role", "+cluster|slots"];
    for rule in rules.iter().filter(|rule| !optional.contains(rule)) {
        let lacking = rule.strip_prefix('+').map_or("resetkeys".to_owned(), |it| format!("-{it}"));
        set_user(&[&lacking]).await;
        let error = error(&*url).await;
        assert!(error.contains("lacks a right") && error.contains(rule), "{lacking}: {error}");
        set_user(&[rule]).await;
    }
}

#[tokio::test]
async fn tls_that_is_not_compiled_in_names_the_feature() {
    let redis = Redis::new(Mode::Standalone).await;
    let (host, port) = ("127.0.0.1".to_owned(), redis.port);
    let address = ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None };
    let errors = [
        error(format!("rediss://127.0.0.1:{port}")).await,
        error(Client::open(address.clone()).unwrap()).await,
        error(ClusterClient::new([address]).unwrap()).await,
    ];
    for error in errors {
        assert!(error.contains("turn on the `tokio-rustls-comp`"), "{error}");
    }
}

#[tokio::test]
async fn a_wrong_password_or_a_url_that_is_none_fails_the_join() {
    let redis = Redis::new(Mode::Cluster).await;
    redis.query::<()>(&["CONFIG", "SET", "requirepass", "right"]).await;
    for login in ["", ":wrong@"] {
        let url = format!("redis://{login}127.0.0.1:{}", redis.port);
        for error in [error(&*url).await, error(ClusterClient::new([&*url]).unwrap()).await] {
            assert!(error.contains("check the client's user and password"), "{error}");
        }
    }
    let error = error("not a URL").await;
    assert!(error.contains("URL"), "{error}");
}

#[tokio::test]
async fn a_connection_s_type_can_still_be_named_and_the_join_spawned() {
    let redis = Redis::settled().await;
    let joining = config(3, WhenFull::Wait).join::<ConnectionManager>(connect(redis.port));
    assert_eq!(tokio::spawn(joining).await.unwrap().unwrap().status().limit, 3);
}
