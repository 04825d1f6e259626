//! A service loses slots on one line. The difference of two dumps names it.
//!
//! ```sh
//! cargo run --example find_the_leak
//! ```

use std::{sync::Mutex, time::Duration};

use tokio::time::sleep;
use tower::BoxError;
use tower_bounded::{Dump, Limiter, Permit, Rejection, WhenFull};

const QUERY_TIME: Duration = Duration::from_millis(2);

struct Shop {
    db: Limiter,
    /// Orders to try again. Nothing ever does.
    declined: Mutex<Vec<(u32, Permit)>>,
}

impl Shop {
    async fn browse(&self) -> Result<(), Rejection> {
        self.db.run(sleep(QUERY_TIME)).await
    }

    async fn pay(&self, order: u32) -> Result<(), Rejection> {
        let permit = self.db.acquire().await?; // the leak: a declined order keeps this
        sleep(QUERY_TIME).await;
        if order.is_multiple_of(5) {
            self.declined.lock().expect("nothing panics under it").push((order, permit));
        }
        Ok(())
    }

    async fn serve(&self, orders: std::ops::Range<u32>) -> Result<(), Rejection> {
        for order in orders {
            tokio::try_join!(self.browse(), self.pay(order))?;
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    Dump::track_holders(true);
    let shop = Shop { db: Limiter::new("db", 32, WhenFull::Reject), declined: Mutex::default() };
    // These hold more slots than the leak does, but no more as time passes.
    let _subscriptions: Vec<_> = (0..16).map(|_| shop.db.try_acquire()).collect();

    shop.serve(0..10).await?;
    let before = Dump::take();
    shop.serve(10..60).await?;
    let after = Dump::take();

    println!("The second dump:\n{after}");
    print!("What grew since the first:\n{}", after.since(&before));
    Ok(())
}
