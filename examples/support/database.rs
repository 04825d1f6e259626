//! A slow dependency, with nothing of its own to keep callers out.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::sync::Semaphore;

/// How many queries the database works on at once.
pub(crate) const WORKERS: usize = 8;
/// How long a worker spends on one.
pub(crate) const QUERY_TIME: Duration = Duration::from_millis(20);

/// Accepts any number of queries, and works through them in order.
#[derive(Clone)]
pub(crate) struct Database(Arc<Inner>);

struct Inner {
    workers: Semaphore,
    open: AtomicUsize,
    peak: AtomicUsize,
}

impl Database {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Inner { workers: Semaphore::new(WORKERS), open: 0.into(), peak: 0.into() }))
    }

    pub(crate) async fn row(&self, id: u64) -> String {
        let _query = OpenQuery::new(&self.0);
        let _worker = self.0.workers.acquire().await.expect("the semaphore is never closed");
        tokio::time::sleep(QUERY_TIME).await;
        format!("row {id}")
    }

    /// The most queries that were ever open at once, counted here and not by a limiter.
    pub(crate) fn peak(&self) -> usize {
        self.0.peak.load(Relaxed)
    }
}

/// A guard, since a query whose caller hangs up never reaches its last line.
struct OpenQuery<'a>(&'a Inner);

impl<'a> OpenQuery<'a> {
    fn new(database: &'a Inner) -> Self {
        database.peak.fetch_max(database.open.fetch_add(1, Relaxed) + 1, Relaxed);
        Self(database)
    }
}

impl Drop for OpenQuery<'_> {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Relaxed);
    }
}
