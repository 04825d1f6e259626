//! The `orders` example's shop, killed while it spills.

#[path = "../../examples/orders/shop.rs"]
mod shop;
#[path = "../../examples/orders/store.rs"]
mod store;

use std::{
    collections::BTreeSet,
    env, fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{self, Command, Stdio},
};

use tower_bounded::channel::Sent;

use self::store::Store;

/// Set for the child process, which is this test run again.
const DATABASE: &str = "ORDERS_TEST_DATABASE";
const KILL_TEST: &str = "orders::killing_the_process_loses_no_order_whose_spill_was_acknowledged";

fn scratch(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{}", process::id()));
    fs::create_dir_all(&path).unwrap();
    path
}

/// Takes orders until it is killed, or until nobody reads what it prints.
async fn trade(store: &Store) {
    let (orders, to_ship) = shop::orders(store);
    let customers = async {
        for id in 0.. {
            println!("\n{:?} {id}", orders.send(shop::order(id)).await.unwrap());
        }
    };
    let warehouse = shop::warehouse(to_ship, store, |order| println!("\nShipped {}", order.id));
    tokio::join!(customers, warehouse).1.unwrap();
}

/// The orders that were spilled, queued and shipped, by all that the child said before it died.
fn kill_after(spills: usize, database: &Path) -> [BTreeSet<i64>; 3] {
    let mut child = Command::new(env::current_exe().unwrap())
        .args(["--exact", KILL_TEST, "--nocapture"])
        .env(DATABASE, database)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut said: [BTreeSet<i64>; 3] = Default::default();
    for line in BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap) {
        for (ids, word) in said.iter_mut().zip(["Spilled ", "Queued ", "Shipped "]) {
            ids.extend(line.strip_prefix(word).map(|id| id.parse::<i64>().unwrap()));
        }
        if said[0].len() >= spills {
            child.kill().unwrap();
        }
    }
    assert!(!child.wait().unwrap().success() && said[0].len() >= spills, "it ended by itself");
    said
}

#[tokio::test]
async fn killing_the_process_loses_no_order_whose_spill_was_acknowledged() {
    if let Some(database) = env::var_os(DATABASE) {
        return trade(&Store::open(database.as_ref()).unwrap()).await;
    }
    let directory = scratch("killed");
    for spills in [1, 20, 100] {
        let database = directory.join(format!("{spills}.db"));
        let [spilled, queued, shipped] = kill_after(spills, &database);

        let mut recovered = BTreeSet::new();
        let recover = async |order: &store::Order| {
            assert_eq!(*order, shop::order(order.id));
            recovered.insert(order.id);
        };
        Store::open(&database).unwrap().replay(recover).await.unwrap();
        assert_eq!(&spilled - &recovered, BTreeSet::new());
        assert!((&recovered - &spilled).len() <= 1, "only one spill was under way");

        // What was only in memory is gone, as the example says.
        let lost = &(&queued - &shipped) - &recovered;
        assert!((1..=shop::CAPACITY + 1).contains(&lost.len()), "{lost:?}");
    }
    fs::remove_dir_all(directory).unwrap();
}

#[tokio::test]
async fn left_alone_the_shop_ships_every_order_once() {
    let directory = scratch("whole");
    let store = Store::open(&directory.join("shop.db")).unwrap();
    let (orders, to_ship) = shop::orders(&store);
    for id in 0..40 {
        let expected = if id < 16 { Sent::Queued } else { Sent::Spilled };
        assert_eq!(orders.send(shop::order(id)).await.unwrap(), expected);
    }
    drop(orders);
    let mut shipped = Vec::new();
    let counts = shop::warehouse(to_ship, &store, |order| shipped.push(order.id)).await.unwrap();
    assert_eq!((counts, shipped), ((16, 24), Vec::from_iter(0..40)));
    assert_eq!(store.replay(async |_| ()).await.unwrap(), 0);
    fs::remove_dir_all(directory).unwrap();
}
