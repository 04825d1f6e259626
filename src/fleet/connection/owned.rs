//! A connection that the fleet opens from a client, and replaces after any failure.

use std::sync::Arc;

use redis::{Cmd, Value};
use tokio::{task::JoinSet, time::timeout};

use super::{
    connector::{Connection, Connector, Health},
    timeouts::Timeouts,
};
use crate::fleet::error::Cause;

pub(in crate::fleet) struct Owned {
    connector: Arc<Connector>,
    /// One that failed is kept until there is another. It may only have been slow, and a cluster's
    /// knows of nodes that its client does not.
    connection: Option<Connection>,
    health: Health,
    /// At most one. It is a task so that a slow attempt can go on over several exchanges.
    attempt: JoinSet<Result<Connection, Cause>>,
    /// Why this exchange has no new connection.
    connect_error: Option<Cause>,
}

impl From<Connector> for Owned {
    fn from(connector: Connector) -> Self {
        Self {
            connector: Arc::new(connector),
            connection: None,
            health: Health::Failed,
            attempt: JoinSet::new(),
            connect_error: None,
        }
    }
}

impl Owned {
    pub(super) async fn prepare(&mut self, timeouts: Timeouts) {
        self.connect_error = None;
        if self.health == Health::Working {
            return;
        }
        if self.attempt.is_empty() {
            let (connector, last) = (self.connector.clone(), self.health);
            let longest = timeouts.discovery();
            self.attempt.spawn(async move {
                let connection = timeout(longest, connector.connect(last, timeouts)).await;
                Ok(connection.map_err(|_| Cause::Silence(longest))??)
            });
        }
        match timeout(timeouts.reply(), self.attempt.join_next()).await {
            Ok(Some(Ok(Ok(connection)))) => self.connection = Some(connection),
            Ok(Some(Ok(Err(cause)))) => self.connect_error = Some(cause),
            // As rustls does when it has no crypto provider. Trying again would hide that.
            Ok(Some(Err(error))) if error.is_panic() => {
                std::panic::resume_unwind(error.into_panic())
            }
            _ => self.connect_error = Some(Cause::Silence(timeouts.reply())),
        }
    }

    pub(super) async fn query(
        &mut self,
        command: &Cmd,
        timeouts: Timeouts,
    ) -> Result<Value, Cause> {
        let reply = match &mut self.connection {
            Some(connection) => timeouts.await_reply(connection.req_packed_command(command)).await,
            None => Err(Cause::Silence(timeouts.reply())),
        };
        // A new connection cures more faults than could be listed, and costs little if it does not.
        self.health = match reply {
            Ok(_) => Health::Working,
            Err(Cause::Replica(_)) => Health::OnAReplica,
            Err(_) => Health::Failed,
        };
        if self.health == Health::Working {
            self.attempt = JoinSet::new();
        }
        // A refused password says more than the broken pipe that it leaves us with.
        reply.map_err(|cause| match cause {
            Cause::NoScript(_) => cause,
            _ => self.connect_error.take().unwrap_or(cause),
        })
    }
}
