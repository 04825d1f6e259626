//! Work that reports on itself.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::{runtime::Handle, time::sleep};
use tower::BoxError;
use tower_bounded::{Reason, Rejection};

pub(crate) const FOR_EVER: u64 = 1_000_000_000;

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Counts work from the inside, so that no test takes the library's word for it.
#[derive(Clone, Default)]
pub(crate) struct Probe(Arc<Counts>);

#[derive(Default)]
struct Counts {
    started: AtomicUsize,
    running: AtomicUsize,
    peak: AtomicUsize,
}

pub(crate) struct Running(Probe);

impl Probe {
    pub(crate) fn enter(&self) -> Running {
        self.0.started.fetch_add(1, SeqCst);
        self.0.peak.fetch_max(self.0.running.fetch_add(1, SeqCst) + 1, SeqCst);
        Running(self.clone())
    }

    /// Gives `output` after `millis`.
    pub(crate) fn work<T>(&self, millis: u64, output: T) -> impl Future<Output = T> + use<T> {
        let probe = self.clone();
        async move {
            let _running = probe.enter();
            sleep(ms(millis)).await;
            output
        }
    }

    pub(crate) fn ok(
        &self,
        millis: u64,
        value: usize,
    ) -> impl Future<Output = Result<usize, BoxError>> + use<> {
        self.work(millis, Ok(value))
    }

    pub(crate) fn started(&self) -> usize {
        self.0.started.load(SeqCst)
    }

    pub(crate) fn running(&self) -> usize {
        self.0.running.load(SeqCst)
    }

    pub(crate) fn peak(&self) -> usize {
        self.0.peak.load(SeqCst)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.0.running.fetch_sub(1, SeqCst);
    }
}

/// Panics when it is dropped.
#[derive(Debug)]
pub(crate) struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        panic!("bomb");
    }
}

pub(crate) fn alive_tasks() -> usize {
    Handle::current().metrics().num_alive_tasks()
}

pub(crate) fn reason<T: std::fmt::Debug>(result: Result<T, BoxError>) -> Reason {
    result.unwrap_err().downcast_ref::<Rejection>().expect("a rejection").reason()
}

/// The message of the panic that `future` ends in.
pub(crate) async fn panic_of(future: impl Future + Send + 'static) -> String {
    let payload = tokio::spawn(async { drop(future.await) }).await.unwrap_err().into_panic();
    let text = payload.downcast_ref::<&str>().map(|text| (*text).to_owned());
    text.or_else(|| payload.downcast_ref::<String>().cloned()).expect("text")
}
