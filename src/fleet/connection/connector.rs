//! Finds the primary and opens a connection to it, for each kind of client.

use std::time::Duration;

use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, RedisResult, Role,
    aio::{ConnectionLike, MultiplexedConnection},
    cluster::ClusterClient,
    sentinel::SentinelClient,
};
use tokio::{sync::Mutex, time::timeout};

use super::timeouts::Timeouts;

pub(super) type Connection = Box<dyn ConnectionLike + Send>;

/// The redis crate gives each reply this long while it asks Sentinel for the primary.
const SENTINEL_TIMEOUT: Duration = Duration::from_millis(500);

pub(in crate::fleet) enum Connector {
    /// The error is that of a URL, which `join` reports as it does any other.
    Single(RedisResult<Client>),
    Cluster(Box<ClusterClient>),
    Sentinel(Mutex<Box<SentinelClient>>),
}

/// How the last command went.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Health {
    Working,
    Failed,
    OnAReplica,
}

impl Connector {
    /// Looks the primary up afresh: in DNS, in the cluster's map of slots, or from Sentinel.
    pub(super) async fn connect(
        &self,
        last: Health,
        timeouts: Timeouts,
    ) -> RedisResult<Connection> {
        Ok(match self {
            Self::Single(client) => {
                let client = client.clone()?;
                let mut connection = open(&client, timeouts).await?;
                if last == Health::OnAReplica
                    && let Some(primary) = primary_of(&client, &mut connection, timeouts).await
                {
                    connection = primary;
                }
                Box::new(connection)
            }
            Self::Cluster(client) => Box::new(client.get_async_connection().await?),
            Self::Sentinel(client) => {
                let mut client = client.lock().await;
                let primary = timeouts.outlast(SENTINEL_TIMEOUT, client.async_get_client()).await?;
                Box::new(open(&primary, timeouts).await?)
            }
        })
    }
}

async fn open(client: &Client, timeouts: Timeouts) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(timeouts.handshake()))
        .set_response_timeout(None);
    client.get_multiplexed_async_connection_with_config(&config).await
}

/// An address may stay with the old primary after a failover, and that server knows its successor.
async fn primary_of(
    client: &Client,
    replica: &mut MultiplexedConnection,
    timeouts: Timeouts,
) -> Option<MultiplexedConnection> {
    let role = timeout(timeouts.reply(), redis::cmd("ROLE").query_async(replica)).await;
    let Role::Replica { primary_ip, primary_port, replication_state, .. } = role.ok()?.ok()? else {
        return None;
    };
    // Our password goes only to a server that the replica has itself logged in to.
    if replication_state != "connected" {
        return None;
    }
    let info = client.get_connection_info().clone();
    let mut address = info.addr().clone();
    let (ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. }) =
        &mut address
    else {
        return None;
    };
    (*host, *port) = (primary_ip, primary_port);
    open(&Client::open(info.set_addr(address)).ok()?, timeouts).await.ok()
}
