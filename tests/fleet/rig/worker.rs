//! A member of a fleet in a process of its own: this executable, run again.
//!
//! It takes orders on its input, and ends with it. It prints when work starts and ends, from inside
//! the slot and on the machine's clock, so that several processes' work can be added up.

use std::{
    convert::Infallible,
    io::{BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use tokio::{
    io::{AsyncBufReadExt, stdin},
    task::JoinSet,
    time::sleep,
};
use tower::{Layer, ServiceExt, service_fn};
use tower_bounded::{
    CeilingLayer, Queue,
    fleet::{FleetConfig, WithoutRedis},
};

use super::{NAME, client, ms, until};

const SETTINGS: &str = "FLEET_WORKER";
/// The test that calls [`take_over_if_asked`].
const HOST: &str = "faults::a_killed_process_s_slots_return_within_one_lease";
pub(crate) const FOR_EVER: Duration = Duration::from_secs(3600);

pub(crate) fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

fn say(what: &str) {
    // One write, so that a killed process leaves no half line.
    let line = format!("\n@ {what} {}\n", now().as_micros());
    std::io::stdout().write_all(line.as_bytes()).unwrap();
}

fn numbers<const N: usize>(text: &str) -> [u64; N] {
    text.split(' ').map(|word| word.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap()
}

struct Running;

impl Drop for Running {
    fn drop(&mut self) {
        say("end");
    }
}

/// Never returns in a worker.
pub(crate) async fn take_over_if_asked() {
    let Ok(settings) = std::env::var(SETTINGS) else { return };
    let [port, limit, lease, local] = numbers(&settings);
    let without_redis =
        if local == 0 { WithoutRedis::Refuse } else { WithoutRedis::LocalLimit(local as usize) };
    let config = FleetConfig::new(NAME, limit as usize, Queue::fifo(1000), without_redis);
    let fleet = config.lease(ms(lease)).join(client(port as u16)).await.unwrap();
    let service = CeilingLayer::new(fleet.limiter()).layer(service_fn(|work| async move {
        say("start");
        let _running = Running;
        sleep(work).await;
        Ok::<_, Infallible>(())
    }));
    say("joined");

    let (mut orders, mut callers) = (tokio::io::BufReader::new(stdin()).lines(), JoinSet::new());
    while let Some(order) = orders.next_line().await.unwrap() {
        callers.shutdown().await;
        let [count, work, rest] = numbers(&order);
        for caller in 0..count {
            let (service, mut random) = (service.clone(), fastrand::Rng::with_seed(caller));
            let mut about = move |millis| ms(millis).mul_f64(0.5 + random.f64());
            callers.spawn(async move {
                loop {
                    if service.clone().oneshot(about(work)).await.is_err() {
                        say("refused");
                        sleep(ms(20)).await;
                    } else if rest > 0 {
                        sleep(about(rest)).await;
                    }
                }
            });
        }
        say("obeyed");
    }
    std::process::exit(0);
}

pub(crate) struct Worker {
    process: Child,
    said: Arc<Mutex<Vec<(String, Duration)>>>,
}

impl Worker {
    /// A `local` limit of 0 refuses without Redis.
    pub(crate) async fn join(port: u16, limit: usize, lease: Duration, local: usize) -> Self {
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", HOST, "--nocapture"])
            .env(SETTINGS, format!("{port} {limit} {} {local}", lease.as_millis()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let worker = Self { process, said: Arc::default() };
        let said = worker.said.clone();
        std::thread::spawn(move || {
            for line in output.lines().map_while(Result::ok) {
                if let Some((what, at)) = line.strip_prefix("@ ").and_then(|l| l.split_once(' ')) {
                    let at = Duration::from_micros(at.parse().unwrap());
                    said.lock().unwrap().push((what.to_owned(), at));
                }
            }
        });
        worker.until_it_says("joined", 1).await;
        worker
    }

    /// Cancels its callers, and starts others that each work and rest in turn, for about this long.
    pub(crate) fn load(&self, callers: usize, work: Duration, rest: Duration) {
        let mut input = self.process.stdin.as_ref().unwrap();
        writeln!(input, "{callers} {} {}", work.as_millis(), rest.as_millis()).unwrap();
    }

    pub(crate) fn keep_busy(&self, callers: usize, work: Duration) {
        self.load(callers, work, Duration::ZERO);
    }

    pub(crate) fn signal(&self, signal: &str) {
        let kill = format!("kill -{signal} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub(crate) fn times(&self, what: &str) -> Vec<Duration> {
        let said = self.said.lock().unwrap();
        said.iter().filter(|(said, _)| said == what).map(|(_, at)| *at).collect()
    }

    pub(crate) async fn until_it_says(&self, what: &str, times: usize) {
        until(what, async || self.times(what).len() >= times).await;
    }

    pub(crate) async fn until_it_has_done(&self, more: usize) {
        self.until_it_says("end", self.times("end").len() + more).await;
    }

    pub(crate) async fn until_it_runs(&self, count: usize) {
        let running = || levels(&[self]).last().map_or(0, |(_, level)| *level);
        until(&format!("it runs {count}"), async || running() == count).await;
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

/// How much they ran together, from each change on.
pub(crate) fn levels(workers: &[&Worker]) -> Vec<(Duration, usize)> {
    let mut changes = Vec::new();
    for worker in workers {
        let said = worker.said.lock().unwrap();
        let of_work = said.iter().filter(|(what, _)| what == "start" || what == "end");
        changes.extend(of_work.map(|(what, at)| (*at, what == "start")));
    }
    changes.sort_by_key(|(at, _)| *at);
    let add_up = |level: &mut usize, (at, is_start)| {
        *level = if is_start { *level + 1 } else { *level - 1 };
        Some((at, *level))
    };
    changes.into_iter().scan(0, add_up).collect()
}

/// Stops their load first, so that no end is still on its way.
pub(crate) async fn peak(workers: &[&Worker]) -> usize {
    for worker in workers {
        worker.keep_busy(0, FOR_EVER);
    }
    for worker in workers {
        worker.until_it_runs(0).await;
    }
    levels(workers).into_iter().map(|(_, level)| level).max().unwrap_or(0)
}

/// The mean of what they ran between two times.
pub(crate) fn mean(workers: &[&Worker], from: Duration, to: Duration) -> f64 {
    let levels = levels(workers);
    let spell = |pair: &[(Duration, usize)]| {
        (pair[1].0.clamp(from, to) - pair[0].0.clamp(from, to)).as_secs_f64() * pair[0].1 as f64
    };
    levels.windows(2).map(spell).sum::<f64>() / (to - from).as_secs_f64()
}
