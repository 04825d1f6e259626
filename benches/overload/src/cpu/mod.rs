//! Servers that run out of their own CPU, in real time. Each is a process on one core, and its load
//! comes from another.

mod load;
mod server;

use std::{
    io::{BufRead, BufReader},
    net::SocketAddr,
    process::{Child, Command, Stdio},
    time::Duration,
};

use tokio::runtime::Builder;
use tower::BoxError;

const RUN: Duration = Duration::from_secs(5);

/// Milliseconds of computing, waiting and computing again.
#[derive(Clone, Copy, Debug)]
struct Handler {
    before: f64,
    waits: f64,
    after: f64,
}

impl Handler {
    fn calls_to_fill_a_core(self) -> usize {
        // A timer adds up to a millisecond.
        let waits = if self.waits > 0.0 { self.waits + 1.0 } else { 0.0 };
        (1.0 + 1.5 * waits / (self.before + self.after)).ceil() as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Protocol {
    Http1,
    Http2,
    Tonic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Front {
    Adaptive,
    /// A limit of 64, and a queue of 256 for 200 ms.
    Queue,
    /// A limit of 64, and no queue.
    Reject,
    Nothing,
    /// `LoadShed`, and a limit chosen for the handler.
    Tower,
    TooBusy,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    handler: Handler,
    protocol: Protocol,
    front: Front,
    workers: usize,
}

const fn handler(before: f64, waits: f64, after: f64) -> Handler {
    Handler { before, waits, after }
}

const HANDLERS: [Handler; 6] = [
    handler(0.2, 0.0, 0.0),
    handler(2.0, 0.0, 0.0),
    handler(10.0, 0.0, 0.0),
    handler(0.7, 6.0, 0.7),
    handler(0.0, 12.0, 2.5),
    handler(5.0, 30.0, 0.0),
];
const PROTOCOLS: [Protocol; 3] = [Protocol::Http1, Protocol::Http2, Protocol::Tonic];
const FRONTS: [Front; 6] =
    [Front::Adaptive, Front::Queue, Front::Reject, Front::Nothing, Front::Tower, Front::TooBusy];

/// A server process, which ends when this is dropped.
struct Server(Child, SocketAddr);

impl Server {
    fn start(
        [handler, protocol, front, workers]: [usize; 4],
        turns_per_ms: f64,
    ) -> Result<Self, BoxError> {
        let mut child = Command::new(std::env::current_exe()?)
            .arg("serve")
            .args([handler, protocol, front, workers, turns_per_ms as usize].map(|n| n.to_string()))
            .stdout(Stdio::piped())
            .spawn()?;
        let mut address = String::new();
        BufReader::new(child.stdout.take().ok_or("no output")?).read_line(&mut address)?;
        Ok(Self(child, address.trim().parse()?))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _has_ended = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn pin_to_core(id: usize) {
    core_affinity::set_for_current(core_affinity::CoreId { id });
}

pub fn become_a_server_if_asked() -> Result<(), BoxError> {
    if std::env::args().nth(1).as_deref() != Some("serve") {
        return Ok(());
    }
    let numbers: Result<Vec<usize>, _> = std::env::args().skip(2).map(|n| n.parse()).collect();
    let [handler, protocol, front, workers, turns_per_ms] = numbers?[..] else {
        return Err("five numbers must follow".into());
    };
    let case = Case {
        handler: HANDLERS[handler],
        protocol: PROTOCOLS[protocol],
        front: FRONTS[front],
        workers,
    };
    if workers == 1 {
        pin_to_core(0);
    }
    Builder::new_multi_thread().worker_threads(workers).enable_all().build()?.block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        println!("{}", listener.local_addr()?);
        // As a task, or connections would be accepted on a thread that handlers never keep busy.
        tokio::spawn(server::serve(listener, case, turns_per_ms as f64)).await?
    })
}

/// Runs `load` on the other core. A server that it starts must not inherit that.
fn from_the_other_core<F: Future<Output: Send>>(load: impl FnOnce() -> F + Send) -> F::Output {
    let run = || {
        pin_to_core(1);
        Builder::new_current_thread().enable_all().build().expect("a runtime").block_on(load())
    };
    std::thread::scope(|scope| scope.spawn(run).join().expect("the load does not panic"))
}

/// `CPU_CASES=Adaptive,Http2` runs only the rows that mention all of those words.
pub fn compare(seed: u64) -> Result<(), BoxError> {
    let (wanted, turns_per_ms) =
        (std::env::var("CPU_CASES").unwrap_or_default(), server::turns_per_ms());
    println!(
        "\n| Computes, waits, computes (ms) | Protocol | Workers | Load | In front | Goodput | Unanswered | Urgent served |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    let one_worker = (0..HANDLERS.len()).flat_map(|at| [0, 1, 2].map(|protocol| (at, protocol, 1)));
    for (at, protocol_at, workers) in one_worker.chain([(1, 1, 2), (4, 0, 2)]) {
        let (Handler { before, waits, after }, protocol) = (HANDLERS[at], PROTOCOLS[protocol_at]);
        let start = |front| Server::start([at, protocol_at, front, workers], turns_per_ms);
        let mut capacity = None;
        for (front, load) in (0..FRONTS.len()).map(|front| (front, 3.0)).chain([(0, 0.7), (2, 0.7)])
        {
            let row = format!(
                "| {before}, {waits}, {after} | {protocol:?} | {workers} | {load}x | {:?} |",
                FRONTS[front]
            );
            if !wanted.split(',').all(|word| row.contains(word)) {
                continue;
            }
            if capacity.is_none() {
                let (bare, callers) =
                    (start(3)?, 16.max(3 * workers * HANDLERS[at].calls_to_fill_a_core()));
                capacity =
                    Some(from_the_other_core(|| load::closed_loop(bare.1, protocol, callers)));
            }
            let (server, capacity) = (start(front)?, capacity.unwrap_or_default());
            let tally = from_the_other_core(|| {
                load::open_loop(server.1, protocol, load * capacity, RUN, seed)
            });
            println!(
                "{row} {:.1}% | {:.1}% | {:.1}% |",
                100.0 * tally.served / tally.offered.min(capacity * RUN.as_secs_f64()),
                100.0 * tally.unanswered / tally.offered,
                100.0 * tally.urgent_served / tally.urgent,
            );
        }
    }
    Ok(())
}
