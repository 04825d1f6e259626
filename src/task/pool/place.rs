//! Room in a pool: how a job gets it, and how it is held for one that is not yet made.

use std::{fmt, sync::Arc};

use tokio::sync::Semaphore;

use super::{Job, Pool, answer};
use crate::{
    Claim, Permit, Reason, Rejection, WhenFull,
    dump::Role,
    limiter::{Arrival, Engine, Lane, Mark, Wants},
    task::{
        Refused,
        crew::{self, Crew, Front},
    },
};

/// The free places of a queue that never evicts. Submitters wait here, outside the queue, where the
/// engine would have refused them.
pub(super) struct Places(Option<Semaphore>);

impl Places {
    pub(super) fn of(engine: &Engine) -> Self {
        Self(engine.places_to_wait_for().map(|n| Semaphore::new(n.min(Semaphore::MAX_PERMITS))))
    }
}

impl Front for Places {
    #[inline]
    fn left_the_queue(&self) {
        self.0.as_ref().inspect(|places| places.add_permits(1));
    }

    fn stopped(&self) {
        self.0.as_ref().inspect(|places| places.close());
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
    pub(super) fn try_room(&self, claim: &Claim) -> Result<Room, Rejection> {
        if let Some(slot) = self.free_slot(claim)? {
            return Ok(slot);
        }
        match &self.front.0 {
            Some(places) => match places.try_acquire() {
                Ok(place) => place.forget(),
                Err(_) if places.is_closed() => return Err(self.engine.refuse(Reason::Closed)),
                Err(_) if self.engine.has_annex() => return Err(self.engine.refuse(Reason::Full)),
                Err(_) => return self.engine.try_admit(claim, Lane::SLOTS).map(Room::Slot),
            },
            None if self.engine.has_places() => {}
            None => return self.engine.try_admit(claim, Lane::SLOTS).map(Room::Slot),
        }
        Ok(Room::Queue)
    }

    pub(super) async fn room(&self, claim: &Claim) -> Result<Room, Rejection> {
        // A producer that always finds room would otherwise never let its jobs run.
        tokio::task::coop::consume_budget().await;
        let Some(places) = &self.front.0 else {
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
        let place = match places.try_acquire() {
            Ok(place) => Ok(place),
            Err(_) => {
                let _shown = self.engine.mark(Role::Waiting, claim);
                places.acquire().await
            }
        };
        place.map_err(|_| self.engine.refuse(Reason::Closed))?.forget();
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
        let make = |future| crew::Job::new(future, reply);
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
            self.crew.turn_away(crew::Job::new(refused.into_inner(), reply), rejection);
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
