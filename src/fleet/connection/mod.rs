//! Carries commands to Redis, and mends the connection after a failure.

mod connector;
mod owned;
mod provided;
mod timeouts;

use redis::{Cmd, Value};

use self::owned::Owned;
pub(super) use self::{connector::Connector, provided::Provided, timeouts::Timeouts};
use super::error::Cause;

pub(super) enum Transport {
    Owned(Owned),
    Provided(Provided),
}

impl Transport {
    /// Begins an exchange. It connects if there is no connection, or if the last command failed.
    pub(super) async fn prepare(&mut self, timeouts: Timeouts) {
        match self {
            Self::Owned(owned) => owned.prepare(timeouts).await,
            Self::Provided(provided) => provided.prepare(timeouts).await,
        }
    }

    pub(super) async fn query(
        &mut self,
        command: &Cmd,
        timeouts: Timeouts,
    ) -> Result<Value, Cause> {
        match self {
            Self::Owned(owned) => owned.query(command, timeouts).await,
            Self::Provided(provided) => provided.query(command, timeouts).await,
        }
    }
}
