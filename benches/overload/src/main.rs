//! Goodput under overload, beside the peers. `docs/overload.md` explains the method.
//!
//! ```text
//! cargo run --release -p overload-bench                 everything
//! cargo run --release -p overload-bench -- PART [SEED]  one part, on other draws
//! ```

mod contenders;
#[path = "../../../tests/adaptive/model/mod.rs"]
mod model;
mod plots;
mod servers;
mod tables;

use tower::BoxError;

type Part = fn(u64) -> Result<(), BoxError>;

// Real time comes first, because pausing the clock once slows it for good.
const PARTS: [(&str, Part); 5] = [
    ("peers", tables::peers),
    ("servers", servers::compare),
    ("models", tables::models),
    ("speeds", tables::speeds),
    ("plots", plots::draw),
];

fn main() -> Result<(), BoxError> {
    let mut arguments = std::env::args().skip(1);
    let wanted = arguments.next();
    let seed = arguments.next().map_or(Ok(7000), |seed| seed.parse())?;
    let is_wanted = |name: &str| wanted.as_ref().is_none_or(|wanted| wanted == name);
    if !PARTS.iter().any(|(name, _)| is_wanted(name)) {
        return Err(format!("the parts are {:?}", PARTS.map(|(name, _)| name)).into());
    }
    PARTS.iter().filter(|(name, _)| is_wanted(name)).try_for_each(|(_, part)| part(seed))
}
