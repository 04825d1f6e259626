//! Every series is described, with its unit.

use std::{cell::RefCell, collections::BTreeSet};

use tower_bounded::{Limiter, WhenFull};

/// The name, kind and unit of everything that was described in words.
#[derive(Default)]
struct Glossary(RefCell<BTreeSet<String>>);

impl Glossary {
    fn note(&self, series: &str, kind: &str, unit: Option<&str>, help: &str) {
        assert!(!help.is_empty(), "{series} has no description");
        self.0.borrow_mut().insert(format!("{series} {kind} {}", unit.unwrap_or("none")));
    }
}

macro_rules! facade {
    ($module:ident, $metrics:ident) => {
        mod $module {
            use $metrics::{
                Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit,
            };

            impl Recorder for super::Glossary {
                fn describe_counter(&self, key: KeyName, unit: Option<Unit>, help: SharedString) {
                    self.note(key.as_str(), "counter", unit.map(|unit| unit.as_str()), &help);
                }

                fn describe_gauge(&self, key: KeyName, unit: Option<Unit>, help: SharedString) {
                    self.note(key.as_str(), "gauge", unit.map(|unit| unit.as_str()), &help);
                }

                fn describe_histogram(&self, key: KeyName, unit: Option<Unit>, help: SharedString) {
                    self.note(key.as_str(), "histogram", unit.map(|unit| unit.as_str()), &help);
                }

                fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
                    Counter::noop()
                }

                fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
                    Gauge::noop()
                }

                fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
                    Histogram::noop()
                }
            }
        }
    };
}

facade!(old, metrics_024);
facade!(new, metrics);

#[test]
fn every_series_has_a_description_and_a_unit() {
    let (old, new) = (Glossary::default(), Glossary::default());
    let build = || drop(Limiter::new("described", 1, WhenFull::Reject));
    metrics_024::with_local_recorder(&old, build);
    metrics::with_local_recorder(&new, build);

    let expected = [
        "bounded_aborted_total counter count",
        "bounded_admitted_total counter count",
        "bounded_dropped_total counter count",
        "bounded_in_flight gauge count",
        "bounded_limit gauge count",
        "bounded_queue_capacity gauge count",
        "bounded_queue_depth gauge count",
        "bounded_queue_wait_seconds histogram seconds",
    ];
    for glossary in [old, new] {
        assert_eq!(Vec::from_iter(glossary.0.into_inner()), expected);
    }
}
