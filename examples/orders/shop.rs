//! A shop that takes orders faster than it ships them.

use std::time::Duration;

use tokio::time::sleep;
use tower::BoxError;
use tower_bounded::{
    Overflow, channel,
    channel::{Receiver, Sender},
};

use super::store::{Order, Store};

/// The most orders that wait in memory.
pub(crate) const CAPACITY: usize = 16;

/// Orders must not be dropped, and customers should not wait for the warehouse.
pub(crate) fn orders(store: &Store) -> (Sender<Order>, Receiver<Order>) {
    let store = store.clone();
    let save = move |order: &Order| store.clone().save(order.clone());
    channel("orders", CAPACITY, Overflow::spill(save))
}

pub(crate) fn order(id: i64) -> Order {
    Order { id, item: ["kettle", "teapot", "mug"][id as usize % 3].to_owned() }
}

/// Ships what is in memory until the channel ends, and then what was spilled. Says how many of each.
pub(crate) async fn warehouse(
    orders: Receiver<Order>,
    store: &Store,
    mut shipped: impl FnMut(&Order),
) -> Result<(u64, u64), BoxError> {
    let mut ship = async |order: &Order| {
        sleep(Duration::from_millis(4)).await;
        shipped(order);
    };
    while let Some(order) = orders.recv().await {
        ship(&order).await;
    }
    Ok((orders.stats().admitted, store.replay(ship).await?))
}
