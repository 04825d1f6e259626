//! What `join` accepts as its way to Redis.

use std::{any::TypeId, fmt};

use redis::{
    Client,
    aio::{ConnectionLike, ConnectionManager, MultiplexedConnection},
    cluster::ClusterClient,
    cluster_async::ClusterConnection,
    sentinel::SentinelClient,
};
use tokio::sync::Mutex;

use super::connection::{Connector, Provided, Transport};

/// A way to reach Redis, for [`FleetConfig::join`](super::FleetConfig::join).
///
/// | Give | For |
/// |---|---|
/// | a [`Client`], or its URL | one server, or an address that follows the primary |
/// | a [`ClusterClient`] | Redis Cluster |
/// | a [`SentinelClient`] for the master | a primary that Sentinel watches |
/// | any [`ConnectionLike`] | a connection that you have opened already |
///
/// Prefer a client. The fleet then opens a connection of its own, and replaces it after any
/// failure. It cannot replace a connection that you opened, so one that goes silent cuts the process
/// off until the operating system closes it.
///
/// `C` is the type of the connection, and is always inferred. The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "a fleet cannot reach Redis through `{Self}`",
    note = "pass a `redis::Client`, a `ClusterClient`, a `SentinelClient` or an async connection, by value"
)]
pub trait Connect<C> {
    #[doc(hidden)]
    fn into_source(self) -> Source;
}

/// No other crate can name this, which seals [`Connect`].
pub struct Source(pub(super) Transport);

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").finish_non_exhaustive()
    }
}

impl From<Connector> for Source {
    fn from(connector: Connector) -> Self {
        Self(Transport::Owned(connector.into()))
    }
}

// The trait's parameter is what keeps this from overlapping with the clients.
impl<C: ConnectionLike + Send + 'static> Connect<C> for C {
    fn into_source(self) -> Source {
        let connection = Box::new(self);
        Source(Transport::Provided(if TypeId::of::<C>() == TypeId::of::<ConnectionManager>() {
            Provided::reconnecting(connection)
        } else {
            Provided::new(connection)
        }))
    }
}

impl Connect<MultiplexedConnection> for Client {
    fn into_source(self) -> Source {
        Connector::Single(Ok(self)).into()
    }
}

impl Connect<MultiplexedConnection> for &str {
    fn into_source(self) -> Source {
        Connector::Single(Client::open(self)).into()
    }
}

impl Connect<MultiplexedConnection> for String {
    fn into_source(self) -> Source {
        self.as_str().into_source()
    }
}

impl Connect<ClusterConnection> for ClusterClient {
    fn into_source(self) -> Source {
        Connector::Cluster(Box::new(self)).into()
    }
}

impl Connect<MultiplexedConnection> for SentinelClient {
    fn into_source(self) -> Source {
        Connector::Sentinel(Mutex::new(Box::new(self))).into()
    }
}
