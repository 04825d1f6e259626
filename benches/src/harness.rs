//! Interleaved timing, and the table.

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::runtime::{Builder, Runtime};

const ROUNDS: usize = 41;
const ROUND: Duration = Duration::from_millis(10);

static RECORDER: OnceLock<PrometheusHandle> = OnceLock::new();

pub fn install_recorder() {
    RECORDER.get_or_init(|| {
        let builder = PrometheusBuilder::new().set_buckets(&[0.001, 0.01, 0.1, 1.0]);
        builder.and_then(PrometheusBuilder::install_recorder).expect("the only recorder")
    });
}

pub fn runtime(threads: usize) -> Runtime {
    let mut builder =
        if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.worker_threads(threads).enable_all().build().expect("a runtime")
}

/// Does about this many operations, and gives the nanoseconds that each took.
pub type Contender = Box<dyn FnMut(u64) -> f64>;

/// Times `run` on a runtime of its own. It is given a number of operations to aim for, and returns
/// how many it did.
pub fn timed<T: 'static>(
    threads: usize,
    set_up: impl FnOnce() -> T,
    mut run: impl AsyncFnMut(&mut T, u64) -> u64 + 'static,
) -> Contender {
    let runtime = runtime(threads);
    let mut state = runtime.block_on(async { set_up() });
    Box::new(move |operations| {
        let start = Instant::now();
        let done = runtime.block_on(run(&mut state, operations));
        start.elapsed().as_nanos() as f64 / done as f64
    })
}

pub struct Case<'a> {
    pub name: &'a str,
    pub peer: &'a str,
    /// How many times faster than the peer ours should be.
    pub target: Option<f64>,
}

pub struct Table {
    filter: String,
}

impl Table {
    pub fn new(filter: String) -> Self {
        println!("| Case | Peer | Ours | Theirs | Times faster | Target |");
        println!("|---|---|---|---|---|---|");
        Self { filter }
    }

    pub fn wants(&self, case: &Case<'_>) -> bool {
        case.name.to_lowercase().contains(&self.filter.to_lowercase())
    }

    /// Prints the medians of many short rounds, in which the two take turns to go first.
    pub fn compare(&mut self, case: Case<'_>, ours: Contender, theirs: Contender) {
        if !self.wants(&case) {
            return;
        }
        let mut sides = [ours, theirs].map(|mut contender| {
            contender(1000);
            let operations = (ROUND.as_nanos() as f64 / contender(10_000)) as u64;
            move || {
                RECORDER.get().inspect(|recorder| recorder.run_upkeep());
                contender(operations.max(1))
            }
        });
        let rounds = interleave(ROUNDS, |side| sides[side]());
        self.print(case, "ns", &rounds);
    }

    /// Each round is our cost and theirs.
    pub fn print(&mut self, case: Case<'_>, unit: &str, rounds: &[[f64; 2]]) {
        let median = |of: fn(&[f64; 2]) -> f64| {
            let mut values: Vec<f64> = rounds.iter().map(of).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        };
        let (ours, theirs) = (median(|round| round[0]), median(|round| round[1]));
        let ratio = median(|round| round[1] / round[0]);
        let target = case.target.map_or(String::new(), |target| {
            format!("{target}{}", if ratio < target { ", missed" } else { "" })
        });
        let Case { name, peer, .. } = case;
        println!(
            "| {name} | {peer} | {ours:.0} {unit} | {theirs:.0} {unit} | {ratio:.2} | {target} |"
        );
    }
}

/// Measures sides 0 and 1 once a round.
pub fn interleave(rounds: usize, mut measure: impl FnMut(usize) -> f64) -> Vec<[f64; 2]> {
    let round = |round: usize| {
        let mut costs = [0.0; 2];
        for side in [round % 2, 1 - round % 2] {
            costs[side] = measure(side);
        }
        costs
    };
    (0..rounds).map(round).collect()
}
