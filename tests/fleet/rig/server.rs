//! A `redis-server` of one's own, on loopback.

use std::{
    net::TcpListener,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use redis::{
    Client, FromRedisValue,
    aio::{ConnectionManager, ConnectionManagerConfig},
};
use tower_bounded::{
    WhenFull,
    fleet::{Fleet, FleetConfig},
};

use super::{config, ms, until};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Standalone,
    Cluster,
    Sentinel,
}

pub(crate) struct Redis {
    pub(crate) port: u16,
    /// Where the other nodes of a cluster reach it.
    pub(crate) bus_port: u16,
    mode: Mode,
    directory: PathBuf,
    process: Option<Child>,
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub(crate) fn client(port: u16) -> Client {
    Client::open(("127.0.0.1", port)).unwrap()
}

/// It connects when first used, and leaves timeouts to the fleet.
pub(crate) fn connect(port: u16) -> ConnectionManager {
    let settings = ConnectionManagerConfig::new().set_number_of_retries(0);
    ConnectionManager::new_lazy_with_config(client(port), settings.set_response_timeout(None))
        .unwrap()
}

impl Redis {
    /// One that has only just started.
    pub(crate) async fn new(mode: Mode) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("fleet-{}-{}", std::process::id(), NEXT.fetch_add(1, Relaxed));
        let directory = std::env::temp_dir().join(name);
        std::fs::create_dir_all(&directory).unwrap();
        let mut redis = Self { port: 0, bus_port: 0, mode, directory, process: None };
        // Someone else may take the port first.
        until("Redis has a port", async || {
            (redis.port, redis.bus_port) = (free_port(), free_port());
            redis.try_start().await
        })
        .await;
        redis
    }

    /// One where the fleet exists and has no members, which spares a test with a long lease from
    /// waiting that lease out.
    pub(crate) async fn settled() -> Self {
        let redis = Self::new(Mode::Standalone).await;
        let first = config(usize::MAX, WhenFull::Reject).lease(ms(100));
        until("the fleet exists", async || redis.join(first.clone()).await.status().processes > 0)
            .await;
        // The least that the founder's lease takes to end.
        tokio::time::sleep(ms(110)).await;
        redis
    }

    /// A new server that has copied this one.
    pub(crate) async fn replica(&self) -> Self {
        let replica = Self::new(Mode::Standalone).await;
        replica.query::<()>(&["REPLICAOF", "127.0.0.1", &self.port.to_string()]).await;
        replica.until_it_reports(&["INFO"], "master_link_status:up").await;
        self.until_it_reports(&["INFO"], "state=online").await;
        replica
    }

    pub(crate) async fn until_it_reports(&self, command: &[&str], words: &str) {
        until(words, async || {
            // Sentinel closes every connection to a server that it promotes.
            let report =
                redis::Cmd::new().arg(command).query_async::<String>(&mut connect(self.port)).await;
            report.is_ok_and(|report| report.contains(words))
        })
        .await;
    }

    pub(crate) async fn join(&self, config: FleetConfig) -> Fleet {
        config.join(client(self.port)).await.unwrap()
    }

    async fn try_start(&mut self) -> bool {
        let mut command = Command::new("redis-server");
        if self.mode == Mode::Sentinel {
            // It insists on a file to keep its state in.
            std::fs::write(self.directory.join("sentinel.conf"), "").unwrap();
            command.args(["sentinel.conf", "--sentinel"]);
        } else {
            command.args(["--save", "", "--repl-diskless-sync-delay", "0"]);
        }
        command.args(["--bind", "127.0.0.1", "--port", &self.port.to_string()]);
        if self.mode == Mode::Cluster {
            command.args(["--cluster-enabled", "yes", "--cluster-announce-ip", "127.0.0.1"]);
            command.args(["--cluster-port", &self.bus_port.to_string()]);
        }
        let process = command.current_dir(&self.directory).stdout(Stdio::null()).spawn();
        let process = self.process.insert(process.expect("`redis-server` is installed"));
        let (ours, mut is_up) = (format!("process_id:{}\r", process.id()), false);
        until("Redis is up or gone", async || {
            let info = redis::cmd("INFO").query_async::<String>(&mut connect(self.port)).await;
            is_up = info.is_ok_and(|info| info.contains(&ours) && !info.contains("\nloading:1"));
            is_up || process.try_wait().unwrap().is_some()
        })
        .await;
        is_up
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// Its sockets stay open, and it never answers again.
    pub(crate) fn freeze(&self) {
        let stop = format!("kill -STOP {}", self.process.as_ref().unwrap().id());
        assert!(Command::new("sh").args(["-c", &stop]).status().unwrap().success());
    }

    /// It comes back with only what was last `SAVE`d.
    pub(crate) async fn restart(&mut self) {
        self.kill();
        until("Redis has its port again", async || self.try_start().await).await;
    }

    pub(crate) async fn query<T: FromRedisValue>(&self, words: &[&str]) -> T {
        redis::Cmd::new().arg(words).query_async(&mut connect(self.port)).await.unwrap()
    }

    /// A number from `INFO`, which follows each of `labels` in turn.
    pub(crate) async fn figure(&self, labels: &[&str]) -> f64 {
        let info: String = self.query(&["INFO", "all"]).await;
        let rest = labels.iter().try_fold(&*info, |text, label| Some(text.split_once(label)?.1));
        rest.map_or(0.0, |rest| rest.split([',', '\r']).next().unwrap().parse().unwrap())
    }

    pub(crate) async fn scripts_run(&self) -> f64 {
        self.figure(&["cmdstat_evalsha:", "calls="]).await
    }

    pub(crate) async fn cpu_seconds(&self) -> f64 {
        self.figure(&["used_cpu_sys:"]).await + self.figure(&["used_cpu_user:"]).await
    }

    pub(crate) async fn uptime_seconds(&self) -> f64 {
        self.figure(&["uptime_in_seconds:"]).await
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
        let _ = std::fs::remove_dir_all(&self.directory);
    }
}
