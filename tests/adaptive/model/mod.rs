//! Open-loop load on modelled services. The overload benchmark compiles this too.

mod dependency;
pub(crate) mod healthy;
mod load;
mod overloaded;
mod scenario;
mod site;
mod tail;

pub(crate) use self::{
    dependency::{Dependency, Job},
    load::{Tally, behind_a_router, run},
    overloaded::Shape,
    scenario::{Crowding, Kind, Scenario},
    site::{Backend, Endpoint, Served, Site},
    tail::Tail,
};
