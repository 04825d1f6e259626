//! What can go wrong between a process and Redis.

use std::{error::Error, fmt, sync::Arc, time::Duration};

use redis::{ErrorKind, RedisError, ServerErrorKind as Server};

/// A failed exchange with Redis.
#[derive(Clone, Debug)]
pub struct FleetError {
    name: Arc<str>,
    cause: Cause,
}

#[derive(Clone, Debug)]
enum Cause {
    Silence(Duration),
    Format(String),
    Nonsense { slots: usize, limit: usize },
    Redis(RedisError),
}

impl FleetError {
    pub(super) fn silence(name: &Arc<str>, waited: Duration) -> Self {
        Self { name: name.clone(), cause: Cause::Silence(waited) }
    }

    pub(super) fn nonsense(name: &Arc<str>, slots: usize, limit: usize) -> Self {
        Self { name: name.clone(), cause: Cause::Nonsense { slots, limit } }
    }

    pub(super) fn redis(name: &Arc<str>, error: RedisError) -> Self {
        let cause = match error.code() {
            Some("BOUNDEDFORMAT") => Cause::Format(error.detail().unwrap_or_default().to_owned()),
            _ => Cause::Redis(error),
        };
        Self { name: name.clone(), cause }
    }

    /// Whether Redis answered in a way that trying again will not change.
    pub(super) fn is_lasting(&self) -> bool {
        let error = match &self.cause {
            Cause::Silence(_) | Cause::Nonsense { .. } => return false,
            Cause::Format(_) => return true,
            Cause::Redis(error) => error,
        };
        matches!(error.code(), Some("NOAUTH" | "WRONGPASS" | "WRONGTYPE"))
            || matches!(
                error.kind(),
                ErrorKind::AuthenticationFailed | ErrorKind::Server(Server::NoPerm | Server::Moved)
            )
            // A server with too many clients says so with the same code as a failed script.
            || error.code() == Some("ERR") && !error.to_string().contains("max number of clients")
    }
}

impl fmt::Display for FleetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "fleet {:?}: ", self.name)?;
        match &self.cause {
            Cause::Silence(waited) => write!(f, "Redis did not answer within {waited:?}"),
            Cause::Format(found) => write!(
                f,
                "its keys are in format {found:?}, and this release knows only format 1; upgrade, \
                 or stop the other processes and delete the fleet's keys"
            ),
            Cause::Nonsense { slots, limit } => write!(
                f,
                "Redis granted {slots} slots of a limit of {limit}, which the fleet's script cannot have done"
            ),
            Cause::Redis(error) => write!(f, "the exchange with Redis failed: {error}"),
        }
    }
}

impl Error for FleetError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match &self.cause {
            Cause::Redis(error) => Some(error),
            Cause::Silence(_) | Cause::Format(_) | Cause::Nonsense { .. } => None,
        }
    }
}
