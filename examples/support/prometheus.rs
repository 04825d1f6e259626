//! A Prometheus recorder, and the route that shows it.

use std::time::Duration;

use axum::{Router, routing::get};
use metrics_exporter_prometheus::{BuildError, Matcher, PrometheusBuilder};

/// Installs the global recorder, and returns a router that serves it at `/metrics`.
pub(crate) fn install() -> Result<Router, BuildError> {
    let ours = Matcher::Prefix("bounded_".into());
    let handle = PrometheusBuilder::new()
        .set_buckets_for_metric(ours, &[0.001, 0.005, 0.025, 0.1, 0.5, 2.5])?
        .install_recorder()?;

    // The exporter keeps every sample of a histogram until it is scraped or tidied.
    let tidied = handle.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            tidied.run_upkeep();
        }
    });
    Ok(Router::new().route("/metrics", get(async move || handle.render())))
}
