//! Two streams outrun their consumers. Telemetry drops, while orders spill to SQLite and are
//! replayed.
//!
//! ```text
//! cargo run --example orders               with a database that it removes afterwards
//! cargo run --example orders -- shop.db    kill it, and run it again to see the replay
//! ```
//!
//! If the process is killed, every order whose spill was acknowledged is shipped or still in the
//! database. **Orders still in memory are lost**: up to 16 in the channel, and the one being shipped.

mod shop;
mod store;

use std::{env, fs, path::Path, process, time::Duration};

use tokio::time::sleep;
use tower::BoxError;
use tower_bounded::{Overflow, Reason, channel, channel::Sent};

use crate::store::Store;

const ORDERS: i64 = 400;
const READINGS_PER_ORDER: i64 = 10;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    if let Some(path) = env::args_os().nth(1) {
        return run(path.as_ref()).await;
    }
    let directory = env::temp_dir().join(format!("orders-{}", process::id()));
    fs::create_dir(&directory)?;
    let result = run(&directory.join("shop.db")).await;
    fs::remove_dir_all(directory)?;
    result
}

async fn run(database: &Path) -> Result<(), BoxError> {
    let store = Store::open(database)?;
    let left = store.replay(async |order| println!("recovered {order:?}")).await?;
    println!("{left} orders were left by an earlier run");

    let (orders, to_ship) = shop::orders(&store);
    // A newer reading is worth more than an older one.
    let (telemetry, readings) = channel("telemetry", 64, Overflow::DropOldest);

    // It owns both senders, so its end is the end of both streams.
    let customers = async move {
        let mut spilled = 0;
        for id in 1..=ORDERS {
            spilled += u64::from(orders.send(shop::order(id)).await? == Sent::Spilled);
            for _ in 0..READINGS_PER_ORDER {
                telemetry.send(orders.stats().queued).await?;
            }
            if id % 100 == 0 {
                let dropped = telemetry.stats().dropped;
                println!("took {id} orders: {spilled} spilled, {dropped} readings dropped");
            }
            sleep(Duration::from_micros(500)).await;
        }
        Ok::<_, BoxError>(())
    };
    let dashboard = async {
        let mut deepest = 0;
        while let Some(depth) = readings.recv().await {
            deepest = deepest.max(depth);
            sleep(Duration::from_millis(1)).await;
        }
        Ok(deepest)
    };
    let mut shipped = 0;
    let warehouse = shop::warehouse(to_ship, &store, |_| {
        shipped += 1;
        if shipped % 100 == 0 {
            println!("shipped {shipped}");
        }
    });
    let ((), deepest, (direct, replayed)) = tokio::try_join!(customers, dashboard, warehouse)?;

    let stats = readings.stats();
    let (shown, evicted) = (stats.admitted, stats.dropped_for(Reason::Evicted));
    println!(
        "\ntelemetry: {} sent = {shown} shown + {evicted} dropped",
        ORDERS * READINGS_PER_ORDER
    );
    println!("orders:    {ORDERS} taken = {direct} shipped from memory + {replayed} replayed");
    println!(
        "Up to {deepest} orders waited in memory. A crash loses those, and none that spilled."
    );
    Ok(())
}
