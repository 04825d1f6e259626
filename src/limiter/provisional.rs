//! An admission that may yet turn out not to have been one.

use std::sync::Arc;

use super::{Claim, Engine, Lane, Permit, state::Wants};
use crate::{Rejection, observe::Report};

/// Holds back the exported count of one admission, since a counter cannot be lowered. Dropping
/// this confirms it.
#[derive(Debug)]
pub(crate) struct Provisional(Option<Arc<Engine>>);

impl Provisional {
    pub(crate) fn admit(
        engine: &Arc<Engine>,
        claim: &Claim,
        lane: Lane,
    ) -> Result<(Permit, Self), Rejection> {
        let permit = engine.arrive_unreported(claim, Wants::Now(lane)).without_waiting()?;
        engine.meter.report(Report::admitted(0));
        Ok((permit, Self(Some(engine.clone()))))
    }

    /// Strikes the admission from the record, so that the request can arrive again.
    pub(crate) fn retract(mut self) {
        if let Some(engine) = self.0.take() {
            engine.state.lock().phantoms += 1;
        }
    }
}

impl Drop for Provisional {
    fn drop(&mut self) {
        if let Some(engine) = &self.0 {
            engine.report_admission();
        }
    }
}
