//! The benchmark's figures.

use std::time::Duration;

use comfy_table::{Table, presets};
use serde::Serialize;

#[derive(Serialize)]
pub(crate) struct Row {
    pub(crate) name: String,
    /// A median, as is the baseline.
    ours: f64,
    ours_p95: f64,
    baseline: f64,
    unit: &'static str,
    ratio: f64,
    /// The highest ratio that meets the target, if there is one.
    target: Option<f64>,
    met: Option<bool>,
    runs: usize,
}

impl Row {
    pub(crate) fn new(
        name: &str,
        samples: Vec<Duration>,
        baseline: &[Duration],
        target: Option<f64>,
    ) -> Self {
        let (ours, baseline) = (percentile(&samples, 50), percentile(baseline, 50));
        let (ratio, ours_p95, runs) = (ours / baseline, percentile(&samples, 95), samples.len());
        Self {
            name: name.into(),
            ours,
            ours_p95,
            baseline,
            unit: "ms",
            ratio,
            target,
            met: target.map(|it| ratio <= it),
            runs,
        }
    }
}

/// By nearest rank, in milliseconds.
fn percentile(samples: &[Duration], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort();
    sorted[(sorted.len() * percent).div_ceil(100) - 1].as_micros() as f64 / 1000.0
}

pub(crate) fn print(rows: &[Row]) {
    let mut table = Table::new();
    table
        .load_style(presets::ASCII_MARKDOWN)
        .set_header(["", "Median", "p95", "Baseline", "Ratio", "Target", "Runs"]);
    for row in rows {
        let time = |value: f64| format!("{value:.1} {}", row.unit);
        let target = row
            .target
            .zip(row.met)
            .map(|(it, met)| format!("{it} {}", if met { "met" } else { "MISSED" }));
        table.add_row([
            row.name.clone(),
            time(row.ours),
            time(row.ours_p95),
            time(row.baseline),
            format!("{:.2}", row.ratio),
            target.unwrap_or_default(),
            row.runs.to_string(),
        ]);
    }
    println!("{table}");
}
