//! Spilled orders, in SQLite.

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use rusqlite::{Connection, OptionalExtension};
use tower::BoxError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Order {
    pub(crate) id: i64,
    pub(crate) item: String,
}

#[derive(Clone)]
pub(crate) struct Store(Arc<Mutex<Connection>>);

impl Store {
    pub(crate) fn open(path: &Path) -> Result<Self, BoxError> {
        let connection = Connection::open(path)?;
        // With `FULL`, a commit returns only once it is on the disk.
        connection.execute_batch(
            "PRAGMA journal_mode = WAL;
             PRAGMA synchronous = FULL;
             CREATE TABLE IF NOT EXISTS spilled (id INTEGER PRIMARY KEY, item TEXT NOT NULL);",
        )?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    /// Returns once the order is committed.
    pub(crate) async fn save(self, order: Order) -> Result<(), BoxError> {
        let insert = "INSERT INTO spilled VALUES (?1, ?2)";
        self.run(move |db| db.execute(insert, (order.id, order.item)).map(drop)).await
    }

    /// Hands each stored order to `ship`, oldest first, and says how many there were.
    ///
    /// An order is deleted only after it has shipped, so a crash between the two ships it again.
    pub(crate) async fn replay(&self, mut ship: impl AsyncFnMut(&Order)) -> Result<u64, BoxError> {
        let oldest = |db: &Connection| {
            let select = "SELECT id, item FROM spilled ORDER BY id LIMIT 1";
            db.query_row(select, (), |row| Ok(Order { id: row.get(0)?, item: row.get(1)? }))
                .optional()
        };
        let mut replayed = 0;
        while let Some(order) = self.run(oldest).await? {
            ship(&order).await;
            self.run(move |db| db.execute("DELETE FROM spilled WHERE id = ?1", [order.id])).await?;
            replayed += 1;
        }
        Ok(replayed)
    }

    async fn run<R: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<R> + Send + 'static,
    ) -> Result<R, BoxError> {
        let connection = self.0.clone();
        let job = move || Ok(query(&*connection.lock().map_err(|_| "a query panicked")?)?);
        tokio::task::spawn_blocking(job).await?
    }
}
