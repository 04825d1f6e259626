//! A home for a limiter's slots that is never freed, only reused.
//!
//! A permit must be able to outlive its limiter. Counting references for that would double the
//! atomic operations of a request, so a permit points here instead. Berths are few and small, and a
//! limiter that gets none hands out permits that count references.

use std::{
    ops::Deref,
    sync::{
        Arc, PoisonError, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use super::engine::Engine;
use crate::{
    observe::{Meter, Report},
    slots::{Slots, Tell},
    sync::Mutex,
};

const MOST_BERTHS: usize = 256;

struct Harbour {
    vacant: Vec<&'static Berth>,
    built: usize,
}

static HARBOUR: std::sync::Mutex<Harbour> =
    std::sync::Mutex::new(Harbour { vacant: Vec::new(), built: 0 });

fn harbour() -> std::sync::MutexGuard<'static, Harbour> {
    HARBOUR.lock().unwrap_or_else(PoisonError::into_inner)
}

// Aligned, so that two limiters never contend for a cache line.
#[repr(align(128))]
#[derive(Debug)]
pub(super) struct Berth {
    pub(super) slots: Slots,
    /// The occupant's [`Meter::index`].
    series: AtomicUsize,
    occupant: Mutex<Occupant>,
}

#[derive(Debug)]
enum Occupant {
    None,
    Engine(Weak<Engine>),
    /// The engine is gone, and some of its permits are not.
    Permits(Arc<Meter>),
}

/// Where an engine's slots are.
#[derive(Debug)]
pub(super) enum Home {
    Berth(&'static Berth),
    Own(Slots),
}

impl Home {
    /// A berth, if one is to be had and `meter` can read it.
    pub(super) fn find(engine: &Weak<Engine>, limit: usize, meter: &Meter) -> Self {
        let Some(berth) = Berth::vacant() else { return Self::Own(Slots::new(limit)) };
        berth.slots.start_afresh(limit);
        if !meter.follow(&berth.slots) {
            berth.vacate();
            return Self::Own(Slots::new(limit));
        }
        berth.series.store(meter.index(), Relaxed);
        *berth.occupant.lock() = Occupant::Engine(engine.clone());
        Self::Berth(berth)
    }
}

impl Deref for Home {
    type Target = Slots;

    #[inline]
    fn deref(&self) -> &Slots {
        match self {
            Self::Berth(berth) => &berth.slots,
            Self::Own(slots) => slots,
        }
    }
}

impl Berth {
    fn vacant() -> Option<&'static Self> {
        let mut harbour = harbour();
        if let Some(berth) = harbour.vacant.pop() {
            return Some(berth);
        }
        (cfg!(test) || harbour.built < MOST_BERTHS).then(|| {
            harbour.built += 1;
            &*Box::leak(Box::new(Self {
                slots: Slots::new(0),
                series: AtomicUsize::new(0),
                occupant: Mutex::new(Occupant::None),
            }))
        })
    }

    fn vacate(&'static self) {
        // loom's atomics last for one run of a model.
        if !cfg!(test) {
            harbour().vacant.push(self);
        }
    }

    pub(super) fn engine(&self) -> Option<Arc<Engine>> {
        match &*self.occupant.lock() {
            Occupant::Engine(engine) => engine.upgrade(),
            Occupant::None | Occupant::Permits(_) => None,
        }
    }

    /// Returns a permit. From then on the berth may be another limiter's, which a stray report or
    /// visit does not harm.
    #[inline(always)]
    pub(super) fn release(&'static self) {
        match self.slots.give_back() {
            Tell::Nobody => {}
            Tell::Gauge => self.report_release(),
            Tell::Engine => self.visit(),
        }
    }

    fn report_release(&'static self) {
        if !Meter::try_report_release(self.series.load(Relaxed)) {
            self.visit();
        }
    }

    /// The engine is being dropped. The last of its permits will vacate the berth.
    pub(super) fn leave(&'static self, meter: Meter) {
        self.slots.shut();
        *self.occupant.lock() = Occupant::Permits(Arc::new(meter));
        self.visit();
    }

    #[cold]
    fn visit(&'static self) {
        let mut occupant = self.occupant.lock();
        match &*occupant {
            Occupant::None => {}
            Occupant::Engine(engine) => {
                let engine = engine.upgrade();
                drop(occupant);
                // If it is gone, its own visit is still to come.
                engine.inspect(|engine| engine.settle());
            }
            Occupant::Permits(meter) => {
                let meter = meter.clone();
                if self.slots.counts().1 == 0 {
                    *occupant = Occupant::None;
                    meter.stop_following();
                    self.vacate();
                }
                drop(occupant);
                meter.report(Report::LEVELS);
            }
        }
    }
}
