//! The HTTP form of a ceiling.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use http::{HeaderMap, StatusCode};
use tokio::time::Instant;

use super::{
    admit::{Admitted, HttpAdmit, HttpArrival, Incoming},
    ceiling_line::SharedRoomWait,
    extension::SlotExtension,
    layer::{HasQueue, HasSlots, HttpLayer, Sealed},
    observer::Unobserved,
    route,
    settings::Settings,
    slot::{BorrowedSlot, RequestSlot},
};
use crate::{
    core::{
        admit::{Arrival, Downstream, Readiness, Signal, Wait},
        claim::Claim,
        outcome::Outcome,
        service_wait::{ServiceWait, expiry, shorter},
        turn_scheduler::Turn,
        turns::{TurnQueue, TurnWaiter},
    },
    error::{Reason, Rejection},
    layer::{BySlots, ceiling::CeilingLayer},
    limiter::{Mode, Permit, RoomWait, SlotQueue, SlotWait, Terms},
};

impl CeilingLayer {
    /// The same ceiling for axum, tonic or any HTTP service. See [`HttpLayer`].
    #[track_caller]
    pub fn http(self) -> HttpLayer<Self> {
        let slots = self.tool.slots.clone();
        HttpLayer::new(slots.clone(), self).with(|it| it.slots = Some(slots)).watching_for_stalls()
    }
}

impl Sealed for CeilingLayer {}
impl HasQueue for CeilingLayer {}
impl HasSlots for CeilingLayer {}

impl HttpLayer<CeilingLayer> {
    /// How many requests may stand aside for slow clients at once. The default is 16 for each slot, and
    /// at least 64.
    ///
    /// A request that has waited on its client for half a second gives its slot to whoever needs it. It
    /// takes a slot again, ahead of newcomers, before its handler or its body is polled. Meanwhile it
    /// still has whatever it had, such as a database cursor, so lower this number if that is scarce.
    ///
    /// When there is no place left, the client that is furthest behind 8 kB/s is cut. A faster one never is.
    pub fn max_slow_clients(self, most: usize) -> Self {
        self.with(|settings| settings.max_slow_clients = Some(most))
    }

    /// Tells an [adaptive limit](crate::Limit::adaptive) what a response means. `None` leaves it to
    /// this table. It need not be asked about every response.
    ///
    /// | Response | On a server | On a client |
    /// |---|---|---|
    /// | 504; `DEADLINE_EXCEEDED` | overload | overload |
    /// | 503; `UNAVAILABLE` | overload, if it rises with load | overload |
    /// | 429; `RESOURCE_EXHAUSTED` | success: it is the answer to one client's quota | overload |
    /// | 408, other 5xx; other gRPC errors of the server's | ignored, unless it took as long as a timeout would | the same |
    /// | A refusal by another of this crate's layers; `UNIMPLEMENTED` | ignored | ignored |
    /// | Anything else | success | success |
    ///
    /// Overload lowers only the limit that its route runs under, and only if that makes it rarer.
    ///
    /// ```
    /// # use {http::StatusCode, tower_bounded::{CeilingLayer, Limit, Limiter, Outcome, Queue}};
    /// # let api = Limiter::new("api", Limit::adaptive(), Queue::adaptive(512));
    /// // Here a 500 means that the database had no connection left.
    /// let layer = CeilingLayer::new(&api).http().classify(|status, _headers| {
    ///     (status == StatusCode::INTERNAL_SERVER_ERROR).then_some(Outcome::Overload)
    /// });
    /// ```
    pub fn classify(
        self,
        classify: impl Fn(StatusCode, &HeaderMap) -> Option<Outcome> + Send + Sync + 'static,
    ) -> Self {
        self.with(|settings| settings.classify = Some(Arc::new(classify)))
    }

    /// As [`classify`](Self::classify), for calls that end in an error and not a response. It sees
    /// every error of a [`client`](Self::client), and on a server those that are a [`BoxError`](tower::BoxError).
    ///
    /// With `None`, a client's error is overload: a reset, a refused connection or a timeout is how a
    /// server that has run out of room says so. A server's error is ignored, unless it took as long as
    /// a timeout would.
    ///
    /// ```
    /// # use tower_bounded::{CeilingLayer, Limit, Limiter, Outcome, Queue};
    /// # let search = Limiter::new("search", Limit::adaptive(), Queue::adaptive(512));
    /// let layer = CeilingLayer::new(&search)
    ///     .http()
    ///     .classify_error(|error| error.is::<http::Error>().then_some(Outcome::Ignored))
    ///     .client();
    /// ```
    pub fn classify_error(
        self,
        classify: impl Fn(&(dyn std::error::Error + 'static)) -> Option<Outcome> + Send + Sync + 'static,
    ) -> Self {
        self.with(|settings| settings.classify_error = Some(Arc::new(classify)))
    }
}

impl HttpAdmit for BySlots {
    type Observer = Unobserved;

    /// Only a plain queue above needs backpressure, since it cannot be reached through the request.
    #[inline]
    fn pushes_back(&self, cx: &Context<'_>) -> bool {
        self.slots.mode() == Mode::Wait
            && Signal::of(cx.waker()).filter(|it| *it != Signal::Check).or(self.queue_above)
                == Some(Signal::Queue)
    }

    #[inline]
    fn arrive_over_http<B>(
        &mut self,
        incoming: &mut Incoming<'_, B>,
        service: &mut impl Downstream,
    ) -> HttpArrival<Unobserved> {
        let settings = incoming.settings;
        let extension = incoming.request.extensions().get::<SlotExtension>();
        let (is_nested, waits) = (extension.is_some(), self.slots.mode() == Mode::Wait);
        let allowance =
            settings.slot_allowance(incoming.request, incoming.protocol).or_else(|| {
                (waits && extension.is_some_and(SlotExtension::was_allowed))
                    .then(|| settings.allowances.health())
            });
        let slots = allowance.unwrap_or(&self.slots);
        if is_nested
            && settings.describe.is_none()
            && let Some(slot) = SlotExtension::borrow(incoming.request.extensions_mut(), slots)
        {
            let arrival = arrive_in(slot, slots, settings, service);
            self.room.reset();
            return arrival;
        }
        if let Some(allowance) = allowance {
            self.room.reset();
            return incoming.arrive_at_allowance(allowance, service);
        }
        let claim = incoming.claim();
        if is_nested
            && waits
            && self.queue_above.is_none()
            && let Some(above) = SlotExtension::unqueued(incoming.request.extensions())
        {
            return arrive_behind_a_queue(slots, claim, above, incoming, service);
        }
        let is_timed = !settings.is_client
            && settings.cpu_times.is_due(slots.sample())
            && !slots.is_refusing();
        let arrival = match (!is_timed).then(|| slots.take_free(&claim)).flatten() {
            Some(permit) => slots.start_with(permit, settings.own_max_wait(), service),
            None => self.arrive_on_a_route(&claim, is_timed, incoming, service),
        };
        self.room.reset();
        arrival.over_http(Admitted::slot)
    }
}

impl BySlots {
    /// A request's route is looked up only here, where something may count it.
    #[inline(never)]
    fn arrive_on_a_route<B>(
        &self,
        claim: &Claim,
        is_timed: bool,
        incoming: &mut Incoming<'_, B>,
        service: &mut impl Downstream,
    ) -> Arrival<Permit, SlotWait> {
        let (settings, slots) = (incoming.settings, &self.slots);
        let mut terms = self.terms(settings.own_max_wait());
        let is_timed = is_timed && !settings.is_outbound(incoming.request);
        if !is_timed && !slots.is_adaptive() {
            return slots.arrive_for(claim, terms, service);
        }
        let name = route::Name::of(incoming.request, incoming.protocol, settings.is_client);
        if is_timed {
            let (timer, micros) = settings.cpu_times.start(&name, claim.route);
            (incoming.timer, terms.cpu_micros) = (Some(timer), micros);
        }
        terms.route = Some(name.as_str()).filter(|name| slots.is_adaptive() && !name.is_empty());
        slots.arrive_for(claim, terms, service)
    }
}

/// Lets a request go on in the slot that a layer above has given it. If it took a second, a full
/// limiter would wait for itself.
#[inline(never)]
fn arrive_in(
    slot: BorrowedSlot,
    slots: &Arc<SlotQueue>,
    settings: &Settings,
    service: &mut impl Downstream,
) -> HttpArrival<Unobserved> {
    let arrival: Arrival<_, ServiceWait<_>> = match service.check(None) {
        Readiness::Ready => Arrival::Admitted(slot),
        readiness => {
            let max_wait = shorter(settings.max_wait_besides(slots.max_wait()), slots.max_wait());
            let expiry = expiry(Instant::now(), max_wait, None);
            ServiceWait::new(slots.clone(), slot, expiry).after(readiness)
        }
    };
    arrival.over_http(Admitted::Borrowed)
}

/// Readiness does not pass an axum router, so a queue above has let the request by. It arrives at
/// that queue again, this time for this ceiling, and waits there if the ceiling is full.
#[inline(never)]
fn arrive_behind_a_queue<B>(
    slots: &Arc<SlotQueue>,
    claim: Claim,
    (above, queue_claim): (Arc<RequestSlot>, Claim),
    incoming: &mut Incoming<'_, B>,
    service: &mut impl Downstream,
) -> HttpArrival<Unobserved> {
    let max_wait = incoming.settings.own_max_wait();
    let terms = Terms { max_wait, has_left_a_queue: true, ..Terms::default() };
    let Some(queue): Option<Arc<TurnQueue>> = above.withdraw() else {
        return slots.arrive_for(&claim, terms, service).over_http(Admitted::slot);
    };
    let (settings, lines) = (above.settings.clone(), &above.settings.ceiling_lines);
    let resource = lines.resource(slots);
    let arrival = if !queue.has_waiters_for(resource) && RoomWait::default().check(slots) {
        queue.pass(&queue_claim, resource).map(|guard| {
            above.readmit(guard);
            slots.arrive_for(&claim, terms, service).over_http(Admitted::slot)
        })
    } else {
        queue.join(&queue_claim, Turn::Of(resource), settings.own_max_wait()).map(|waiter| {
            let (room, slots) = (lines.room(slots), slots.clone());
            let queued = WaitForRoom { waiter, room, slots, above: above.clone(), claim, max_wait };
            Arrival::Waiting(BehindAQueue::Queue(queued)).over_http(Admitted::slot)
        })
    };
    incoming.queue_settings = Some(settings);
    arrival.unwrap_or_else(Arrival::Refused)
}

enum BehindAQueue {
    Queue(WaitForRoom),
    /// Another call took the room first, or the service is not ready.
    Ceiling(SlotWait),
}

struct WaitForRoom {
    waiter: TurnWaiter,
    room: Arc<SharedRoomWait>,
    slots: Arc<SlotQueue>,
    above: Arc<RequestSlot>,
    claim: Claim,
    max_wait: Option<Duration>,
}

impl WaitForRoom {
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        mut service: &mut dyn Downstream,
    ) -> Poll<Result<Arrival<Permit, SlotWait>, Rejection>> {
        ready!(self.waiter.poll_front(cx.waker()))?;
        let site = self.above.settings.site;
        let room = ready!(self.room.poll(&self.slots, site, self.waiter.front_waker()));
        self.above.readmit(self.waiter.take_turn()?);
        let (intent, max_wait) = (room.intent(), self.max_wait);
        let terms = Terms { intent, max_wait, has_left_a_queue: true, ..Terms::default() };
        Poll::Ready(Ok(self.slots.arrive_for(&self.claim, terms, &mut service)))
    }
}

impl Wait for BehindAQueue {
    type Guard = Permit;

    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        service: &mut dyn Downstream,
    ) -> Poll<Result<Permit, Rejection>> {
        loop {
            *self = match self {
                Self::Ceiling(wait) => return wait.poll(cx, service),
                Self::Queue(queued) => match ready!(queued.poll(cx, service))? {
                    Arrival::Admitted(permit) => return Poll::Ready(Ok(permit)),
                    Arrival::Refused(rejection) => return Poll::Ready(Err(rejection)),
                    Arrival::Waiting(wait) => Self::Ceiling(wait),
                },
            };
        }
    }

    fn give_up(&mut self, reason: Reason) -> Rejection {
        match self {
            Self::Queue(queued) => queued.waiter.give_up(reason),
            Self::Ceiling(wait) => wait.give_up(reason),
        }
    }
}
