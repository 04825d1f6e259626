//! Breakers that stand aside for one another under a balancer.

use std::{
    fmt,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll},
    time::Duration,
};

use tokio::time::{Instant, Sleep, sleep};

use super::breaker::BreakerLayer;
use crate::{
    breaker::{Breaker, circuit::Circuit},
    error::{ConfigError, Identity, Kind, or_panic},
    sync::Mutex,
};

/// How often a replica that stands aside looks again. Pauses end, probes end and replicas leave, and
/// one timer covers them all. It is set again only when the balancer asks.
const LOOK_AGAIN: Duration = Duration::from_millis(20);

/// Makes a breaker for each replica under a balancer, such as tower's `Balance`.
///
/// A replica whose breaker is open is not ready, so the balancer passes it over, until it is due a probe.
/// When all are open they are all ready, and callers are refused at once.
///
/// ```
/// # #[cfg(feature = "balance")] #[tokio::main] async fn main() -> Result<(), tower::BoxError> {
/// use tower::{Layer, ServiceExt, balance::p2c::Balance, discover::ServiceList, service_fn};
/// use tower_bounded::{Breaker, Replicas};
///
/// let stock = Replicas::new("stock", Breaker::new());
/// let connect = |replica: u32| service_fn(move |item: u32| async move { Ok::<_, tower::BoxError>((replica, item)) });
/// let replicas: Vec<_> = (0..3).map(|replica| stock.breaker().layer(connect(replica))).collect();
/// let (_, item) = Balance::new(ServiceList::new(replicas)).oneshot(7).await?;
/// # Ok(()) }
/// # #[cfg(not(feature = "balance"))] fn main() {}
/// ```
///
/// Make the breaker each replica's outermost layer, and give a balancer all the replicas of one
/// `Replicas`. A replica stops counting once its service, and every clone of that, has been dropped.
#[derive(Clone)]
pub struct Replicas {
    name: Arc<str>,
    policy: Breaker,
    members: Members,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Members(Arc<Mutex<Vec<Weak<Member>>>>);

#[derive(Debug)]
struct Member {
    circuit: Arc<Circuit>,
    members: Members,
}

impl Replicas {
    /// `name` labels the metrics and the refusals of all its breakers, and each has these settings.
    ///
    /// # Panics
    /// If a setting cannot work.
    #[track_caller]
    pub fn new(name: impl Into<Arc<str>>, breaker: Breaker) -> Self {
        or_panic(Self::try_new(name, breaker))
    }

    /// As [`new`](Self::new), for settings that come from outside the program.
    ///
    /// # Errors
    /// As [`BreakerLayer::try_new`].
    pub fn try_new(name: impl Into<Arc<str>>, breaker: Breaker) -> Result<Self, ConfigError> {
        let tool = Identity::new(Kind::Breaker, name);
        breaker.check(&tool)?;
        Ok(Self { name: tool.name, policy: breaker, members: Members::default() })
    }

    /// A new breaker, for one replica. For HTTP and gRPC, finish with `.http().client()`.
    #[track_caller]
    pub fn breaker(&self) -> BreakerLayer {
        let mut layer = BreakerLayer::new(self.name.clone(), self.policy);
        layer.replicas = Some(self.members.clone());
        layer
    }
}

impl fmt::Debug for Replicas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replicas").field("name", &self.name).finish_non_exhaustive()
    }
}

impl Members {
    pub(super) fn join(&self, circuit: Arc<Circuit>) -> Replica {
        let member = Arc::new(Member { circuit, members: self.clone() });
        let mut members = self.0.lock();
        members.retain(|member| member.strong_count() > 0);
        members.push(Arc::downgrade(&member));
        Replica { member, timer: None, has_said_ready: false }
    }

    fn any_takes_calls(&self) -> bool {
        // Asked after unlocking, since a circuit that moves runs the user's recorder.
        let members: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        members.iter().any(|member| !member.circuit.is_refusing(None))
    }
}

/// What one clone of a replica's service knows of the others.
#[derive(Debug)]
pub(super) struct Replica {
    member: Arc<Member>,
    timer: Option<Pin<Box<Sleep>>>,
    /// Readiness is not taken back before the next call.
    pub(super) has_said_ready: bool,
}

impl Replica {
    /// Pending while its breaker refuses calls and another replica's does not.
    #[inline(never)]
    pub(super) fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Member { circuit, members } = &*self.member;
        while !self.has_said_ready && circuit.turns_away(None) && members.any_takes_calls() {
            let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(LOOK_AGAIN)));
            std::task::ready!(timer.as_mut().poll(cx));
            timer.as_mut().reset(Instant::now() + LOOK_AGAIN);
        }
        self.timer = None;
        Poll::Ready(())
    }
}

impl Clone for Replica {
    /// The clone has not been made ready.
    fn clone(&self) -> Self {
        Self { member: self.member.clone(), timer: None, has_said_ready: false }
    }
}
