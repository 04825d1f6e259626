//! Goodput under overload, beside the peers. `docs/measurements.md` explains the method.
//!
//! ```text
//! cargo run --release -p overload-bench                 everything
//! cargo run --release -p overload-bench -- PART [SEED]  one part, on other draws
//! ```

mod contenders;
mod cpu;
#[path = "../../../tests/adaptive/model/mod.rs"]
mod model;
mod plots;
mod servers;
mod sites;
mod tables;

use tower::BoxError;

type Part = fn(u64) -> Result<(), BoxError>;

// Real time comes first, because pausing the clock once slows it for good.
const PARTS: [(&str, Part); 9] = [
    ("peers", tables::peers),
    ("servers", servers::compare),
    ("cpu", cpu::compare),
    ("models", tables::models),
    ("tails", tables::tails),
    ("healthy", sites::healthy),
    ("routes", sites::overloaded),
    ("speeds", tables::speeds),
    ("plots", plots::draw),
];

fn main() -> Result<(), BoxError> {
    cpu::become_a_server_if_asked()?;
    let mut arguments = std::env::args().skip(1);
    let wanted = arguments.next();
    let seed = arguments.next().map_or(Ok(33000), |seed| seed.parse())?;
    let is_wanted = |name: &str| wanted.as_ref().is_none_or(|wanted| wanted == name);
    if !PARTS.iter().any(|(name, _)| is_wanted(name)) {
        return Err(format!("the parts are {:?}", PARTS.map(|(name, _)| name)).into());
    }
    PARTS.iter().filter(|(name, _)| is_wanted(name)).try_for_each(|(_, part)| part(seed))
}
