//! A connection that the user opened. The fleet cannot replace it, and does what it can with it.

use std::time::Duration;

use redis::{Cmd, Value, aio::ConnectionLike, cmd};
use tokio::time::Instant;

use super::timeouts::Timeouts;
use crate::fleet::error::Cause;

/// A timeout reported sooner than this is an earlier attempt to connect, told again.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(20);

pub(in crate::fleet) struct Provided {
    connection: Box<dyn ConnectionLike + Send>,
    /// Whether it is known to open another socket when Redis closes this one.
    reconnects: bool,
    is_on_a_replica: bool,
    last_quit: Option<Instant>,
    /// The connection's own timeout, once it has run out.
    built_in_timeout: Option<Duration>,
}

impl Provided {
    pub(in crate::fleet) fn new(connection: Box<dyn ConnectionLike + Send>) -> Self {
        Self {
            connection,
            reconnects: false,
            is_on_a_replica: false,
            last_quit: None,
            built_in_timeout: None,
        }
    }

    pub(in crate::fleet) fn reconnecting(connection: Box<dyn ConnectionLike + Send>) -> Self {
        Self { reconnects: true, ..Self::new(connection) }
    }

    /// After a failover, has the old primary close the socket, so that the address is looked up again.
    pub(super) async fn prepare(&mut self, timeouts: Timeouts) {
        // The user's commands may share the socket, and those in flight fail with it.
        let is_due = self.last_quit.is_none_or(|last| last.elapsed() >= timeouts.lease / 2);
        if self.reconnects && self.is_on_a_replica && is_due {
            self.last_quit = Some(Instant::now());
            // It reconnects only once a command has failed, which had better be ours.
            for command in [cmd("QUIT"), cmd("PING")] {
                let _ = timeouts.await_reply(self.connection.req_packed_command(&command)).await;
            }
        }
    }

    pub(super) async fn query(
        &mut self,
        command: &Cmd,
        timeouts: Timeouts,
    ) -> Result<Value, Cause> {
        let (sent, request) = (Instant::now(), self.connection.req_packed_command(command));
        let reply = match self.built_in_timeout {
            Some(built_in) => timeouts.await_reply(timeouts.outlast(built_in, request)).await,
            None => timeouts.await_reply(request).await,
        };
        self.is_on_a_replica = matches!(reply, Err(Cause::Replica(_)));
        if matches!(&reply, Err(Cause::Redis(error)) if error.is_timeout())
            && sent.elapsed() >= SHORTEST_TIMEOUT
        {
            // One that we outlasted in vain seems longer than it is.
            let waited = sent.elapsed();
            self.built_in_timeout = Some(self.built_in_timeout.map_or(waited, |it| it.min(waited)));
        }
        reply
    }
}
