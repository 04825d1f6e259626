//! A Redis Cluster of three primaries.

use redis::cluster::ClusterClient;
use tokio::time::Instant;
use tower_bounded::{WhenFull, fleet::Fleet};

use crate::{
    rig::{Mode, Redis, client, config, until},
    serving::{self, LIMIT, assert_back_within_two_leases, until_it_fails},
};

const KEY: &str = "bounded:{fleet:db}:format";

async fn id(node: &Redis) -> String {
    node.query(&["CLUSTER", "MYID"]).await
}

/// Three primaries, of which the first has the fleet's keys, and a fourth node that has no slots.
async fn nodes() -> [Redis; 4] {
    let node = || Redis::new(Mode::Cluster);
    let mut nodes: [Redis; 4] = tokio::join!(node(), node(), node(), node()).into();
    let ranges = [0..=5460, 5461..=10922, 10923..=16383];
    for (epoch, (node, range)) in (1..).zip(nodes.iter().zip(&ranges)) {
        let (first, last) = (range.start().to_string(), range.end().to_string());
        node.query::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &epoch.to_string()]).await;
        node.query::<()>(&["CLUSTER", "ADDSLOTSRANGE", &first, &last]).await;
    }
    for (at, node) in nodes.iter().enumerate() {
        for other in &nodes[..at] {
            let (port, bus_port) = (other.port.to_string(), other.bus_port.to_string());
            node.query::<()>(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus_port]).await;
        }
    }
    for node in &nodes {
        node.until_it_reports(&["CLUSTER", "INFO"], "cluster_state:ok").await;
    }
    let slot: u16 = nodes[0].query(&["CLUSTER", "KEYSLOT", KEY]).await;
    nodes.swap(0, ranges.iter().position(|range| range.contains(&slot)).unwrap());
    nodes
}

async fn join(seeds: &[Redis]) -> Fleet {
    let cluster = ClusterClient::new(seeds.iter().map(|node| ("127.0.0.1", node.port))).unwrap();
    serving::join(cluster).await
}

/// Each fleet's client is given that many of the primaries, beginning with the one that fails.
async fn fail_over(what: &str, seeds: [usize; 2], fail: fn(&mut Redis)) {
    let mut nodes = nodes().await;
    let owner = id(&nodes[0]).await;
    nodes[3].query::<()>(&["CLUSTER", "REPLICATE", &owner]).await;
    nodes[3].until_it_reports(&["INFO"], "master_link_status:up").await;
    for node in &nodes[..3] {
        node.until_it_reports(&["CLUSTER", "NODES"], &format!("slave {owner}")).await;
    }
    let fleets = [join(&nodes[..seeds[0]]).await, join(&nodes[..seeds[1]]).await];

    fail(&mut nodes[0]);
    for fleet in &fleets {
        until_it_fails(fleet).await;
    }
    nodes[3].query::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"]).await;
    let promoted = Instant::now();
    for fleet in &fleets {
        assert_back_within_two_leases(fleet, what, promoted).await;
    }
    until("they are one fleet", async || fleets.iter().all(|it| it.status().processes == 2)).await;
}

#[tokio::test]
async fn a_fleet_outlives_the_primary_of_its_slot() {
    tokio::join!(
        fail_over("Cluster, primary killed", [3, 1], Redis::kill),
        fail_over("Cluster, primary frozen", [3, 2], |node| node.freeze()),
    );
}

#[tokio::test]
async fn a_fleet_follows_its_keys_to_another_node_and_a_plain_client_is_told_why_it_cannot() {
    let nodes = nodes().await;
    let [from, to, ..] = &nodes;
    let error = config(LIMIT, WhenFull::Wait).join(client(to.port)).await.unwrap_err().to_string();
    assert!(error.contains("give `join` a `ClusterClient`"), "{error}");

    let fleet = join(&nodes[..3]).await;
    let slot = from.query::<u16>(&["CLUSTER", "KEYSLOT", KEY]).await.to_string();
    let (to_id, port) = (id(to).await, to.port.to_string());
    to.query::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(from).await]).await;
    from.query::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &to_id]).await;
    until("the keys have moved", async || {
        let keys: Vec<String> = from.query(&["CLUSTER", "GETKEYSINSLOT", &slot, "10"]).await;
        for key in &keys {
            from.query::<()>(&["MIGRATE", "127.0.0.1", &port, key, "0", "20000"]).await;
        }
        keys.is_empty()
    })
    .await;
    for node in [to, from] {
        node.query::<()>(&["CLUSTER", "SETSLOT", &slot, "NODE", &to_id]).await;
    }
    let moved = Instant::now();
    until("it has noticed", async || fleet.status().is_recovering).await;
    assert_back_within_two_leases(&fleet, "a moved slot", moved).await;
}
