//! Open-loop load on a modelled dependency. The overload benchmark compiles this too.

mod dependency;
mod load;
mod scenario;

pub(crate) use self::{
    dependency::{Dependency, Job},
    load::{Tally, run},
    scenario::{Crowding, Kind, Scenario},
};
