//! Room in a pool: how a job gets it, and how it is held for one that is not yet made.

use std::{
    fmt,
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Poll, ready},
};

use tokio::sync::{Notify, Semaphore};

use super::{Job, Pool, answer};
use crate::{
    Claim, Permit, Reason, Rejection, WhenFull,
    dump::Role,
    limiter::{Arrival, Engine, Lane, Mark, Wants},
    task::{
        Refused,
        crew::{self, Crew, Front, Origin},
    },
};

/// The free places of a queue that never evicts. Submitters wait here, outside the queue, where the
/// engine would have refused them.
pub(super) struct Places {
    free: Option<Semaphore>,
    /// Reservations can hold every place while no job is queued. A slot that comes free then frees
    /// no place, and is offered to those who wait for one.
    offered: Notify,
    /// Spares a pool that never reserves the cost of those offers.
    has_reservations: AtomicBool,
}

impl Places {
    pub(super) fn of(engine: &Engine) -> Self {
        let free =
            engine.places_to_wait_for().map(|n| Semaphore::new(n.min(Semaphore::MAX_PERMITS)));
        Self { free, offered: Notify::new(), has_reservations: AtomicBool::new(false) }
    }

    pub(super) fn expect_reservations(&self) {
        if self.free.is_some() && !self.has_reservations() {
            self.has_reservations.store(true, SeqCst);
        }
    }

    #[inline]
    fn has_reservations(&self) -> bool {
        self.has_reservations.load(SeqCst)
    }
}

impl Front for Places {
    #[inline]
    fn left_the_queue(&self) {
        self.free.as_ref().inspect(|places| places.add_permits(1));
    }

    fn stopped(&self) {
        self.free.as_ref().inspect(|places| places.close());
    }
}

/// What lets one job in.
pub(super) enum Room {
    Slot(Permit),
    /// One of [`Places`], or a queue that makes room. It must be used or given back.
    Queue,
}

impl Crew<Places> {
    #[inline]
    fn free_slot(&self, claim: &Claim) -> Result<Option<Room>, Rejection> {
        self.bind();
        self.check_open()?;
        Ok(if self.has_line() { None } else { self.engine.take_free(claim).map(Room::Slot) })
    }

    #[inline]
    pub(super) fn try_room(self: &Arc<Self>, claim: &Claim) -> Result<Room, Rejection> {
        if let Some(slot) = self.free_slot(claim)? {
            return Ok(slot);
        }
        match &self.front.free {
            Some(places) => match places.try_acquire() {
                Ok(place) => place.forget(),
                Err(_) if places.is_closed() => return Err(self.engine.refuse(Reason::Closed)),
                Err(_) => return self.last_chance(places, claim),
            },
            None if self.engine.has_places() => {}
            None => return self.engine.try_admit(claim, Lane::SLOTS).map(Room::Slot),
        }
        Ok(Room::Queue)
    }

    /// For a newcomer who has found neither a slot nor a place.
    fn last_chance(self: &Arc<Self>, places: &Semaphore, claim: &Claim) -> Result<Room, Rejection> {
        if self.has_line() && self.engine.has_a_free_slot() {
            // Whoever freed it has yet to move the line.
            self.advance();
        }
        match places.try_acquire() {
            Ok(place) => place.forget(),
            Err(_) if self.has_line() => return Err(self.engine.refuse(Reason::Full)),
            Err(_) => return self.engine.try_admit(claim, Lane::SLOTS).map(Room::Slot),
        }
        Ok(Room::Queue)
    }

    /// Follows whatever may have left a slot idle.
    #[inline]
    pub(super) fn offer_a_slot(&self) {
        if self.front.has_reservations() && self.engine.has_a_free_slot() {
            self.front.offered.notify_one();
        }
    }

    /// Waits for a place, or for a slot that nobody in the queue wants.
    async fn place_or_slot(&self, places: &Semaphore, claim: &Claim) -> Result<Room, Rejection> {
        let (mut place, mut offer) = (pin!(places.acquire()), pin!(self.front.offered.notified()));
        let room = poll_fn(|cx| {
            if let Poll::Ready(place) = place.as_mut().poll(cx) {
                place.map_err(|_| self.engine.refuse(Reason::Closed))?.forget();
                return Poll::Ready(Ok(Room::Queue));
            }
            // Places go in turn, so a reservation that comes later cannot keep this one waiting.
            while self.front.has_reservations() {
                if let Some(slot) = self.free_slot(claim)? {
                    return Poll::Ready(Ok(slot));
                }
                ready!(offer.as_mut().poll(cx));
                offer.set(self.front.offered.notified());
            }
            Poll::Pending
        })
        .await;
        self.offer_a_slot();
        room
    }

    pub(super) async fn room(self: &Arc<Self>, claim: &Claim) -> Result<Room, Rejection> {
        // A producer that always finds room would otherwise never let its jobs run.
        tokio::task::coop::consume_budget().await;
        let Some(places) = &self.front.free else {
            if self.engine.when_full() != WhenFull::Wait {
                return self.try_room(claim);
            }
            return match self.free_slot(claim)? {
                Some(slot) => Ok(slot),
                None => self.engine.acquire(claim).await.map(Room::Slot),
            };
        };
        if let Some(slot) = self.free_slot(claim)? {
            return Ok(slot);
        }
        let Ok(place) = places.try_acquire() else {
            let _shown = self.engine.mark(Role::Waiting, claim);
            let room = self.place_or_slot(places, claim);
            let Some(max_wait) = self.engine.max_wait() else { return room.await };
            // Boxed, or every submitter would carry room for a timer.
            let in_time = {
                let _inside = self.bind().enter();
                Box::pin(tokio::time::timeout(max_wait, room))
            };
            return in_time.await.unwrap_or_else(|_| Err(self.engine.refuse(Reason::Timeout)));
        };
        place.forget();
        Ok(Room::Queue)
    }

    #[inline]
    pub(super) fn take_on<F>(
        self: &Arc<Self>,
        room: Result<Room, Rejection>,
        claim: &Claim,
        future: F,
    ) -> Result<Job<F::Output>, Refused<F>>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let (reply, answer) = answer::channel();
        let make = |future, origin| crew::Job::new(future, reply, origin);
        let arrival = match room {
            Ok(Room::Slot(permit)) => Arrival::Admitted(permit),
            Ok(Room::Queue) if self.engine.has_annex() => {
                return self.line_up(claim, future, make).map(|()| answer);
            }
            Ok(Room::Queue) => self.arrive(claim),
            Err(rejection) => Arrival::Refused(rejection),
        };
        self.enter(arrival, future, make).map(|()| answer)
    }

    fn arrive(&self, claim: &Claim) -> Arrival {
        let arrival = match self.check_open() {
            Ok(()) => self.engine.arrive(claim, Wants::SLOT),
            Err(rejection) => Arrival::Refused(rejection),
        };
        if !matches!(arrival, Arrival::Waiting(_)) {
            self.front.left_the_queue();
        }
        arrival
    }
}

/// Room for one job, from [`Pool::reserve`]: a slot, or a place in the queue. Dropping it gives
/// the room back.
#[must_use = "dropping a place gives it back at once"]
pub struct Place {
    crew: Arc<Crew<Places>>,
    room: Option<Room>,
    _shown: Option<Mark>,
}

impl Place {
    pub(super) fn new(pool: &Pool, room: Room, claim: &Claim) -> Self {
        let crew = pool.crew().clone();
        let shown = matches!(room, Room::Queue).then(|| crew.engine.mark(Role::Reserved, claim));
        Self { crew, room: Some(room), _shown: shown.flatten() }
    }

    /// Submits `job`, without waiting. If the pool has begun to shut down since the place was
    /// reserved, the answer says so.
    #[track_caller]
    pub fn submit<F>(mut self, job: F) -> Job<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let room = self.room.take().expect("a place is used once");
        self.crew.take_on(Ok(room), &Claim::here(), job).unwrap_or_else(|refused| {
            let rejection = refused.rejection().clone();
            let (reply, answer) = answer::channel();
            let job = crew::Job::new(refused.into_inner(), reply, Origin::current());
            self.crew.turn_away(job, rejection);
            answer
        })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        match self.room.take() {
            Some(Room::Queue) => self.crew.front.left_the_queue(),
            Some(Room::Slot(permit)) => {
                drop(permit);
                self.crew.advance();
                self.crew.offer_a_slot();
            }
            None => {}
        }
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Place").field("pool", self.crew.engine.name()).finish_non_exhaustive()
    }
}
