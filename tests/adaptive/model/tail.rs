//! How much calls differ from their mean.

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Tail {
    /// With this σ.
    Lognormal(f64),
    /// With this shape.
    Pareto(f64),
    /// This share of calls is so many times slower than the rest.
    TwoHumps(f64, f64),
}

impl Tail {
    pub(crate) const USUAL: Self = Self::Lognormal(0.5);

    pub(crate) fn draw_heavy(rng: &mut Rng) -> Self {
        match rng.u8(..3) {
            0 => Self::Lognormal(between(rng, 1.0, 1.5)),
            1 => Self::Pareto(between(rng, 1.3, 2.5)),
            _ => Self::TwoHumps(between(rng, 0.02, 0.2), between(rng, 10.0, 100.0)),
        }
    }

    /// One call's work. The mean is 1.
    pub(crate) fn sample(self, rng: &mut Rng) -> f64 {
        match self {
            Self::Lognormal(sigma) => {
                let radius = (-2.0 * (1.0 - rng.f64()).ln()).sqrt();
                let normal = radius * (std::f64::consts::TAU * rng.f64()).cos();
                (sigma * normal - sigma * sigma / 2.0).exp()
            }
            Self::Pareto(shape) => (shape - 1.0) / shape * (1.0 - rng.f64()).powf(-1.0 / shape),
            Self::TwoHumps(share, times) => {
                let size = if rng.f64() < share { times } else { 1.0 };
                Self::Lognormal(0.2).sample(rng) * size / (1.0 - share + share * times)
            }
        }
    }
}

/// A number whose logarithm is uniform.
pub(crate) fn between(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(rng.f64())
}
