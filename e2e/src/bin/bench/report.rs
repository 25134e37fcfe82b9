//! The benchmark's figures.

use std::time::Duration;

use comfy_table::{Table, presets};
use serde::Serialize;

/// For the ratio of our figure to its baseline.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    None,
    AtMost(f64),
    /// And our p95 within twice our median.
    Steadily(f64),
    AtLeast(f64),
}

#[derive(Serialize)]
pub(crate) struct Row {
    pub(crate) name: String,
    /// A median, as is the baseline.
    ours: f64,
    ours_p95: f64,
    baseline: f64,
    unit: &'static str,
    ratio: f64,
    target: Option<f64>,
    met: Option<bool>,
    runs: usize,
}

impl Row {
    pub(crate) fn new(
        name: &str,
        times: &[Duration],
        baseline: &[Duration],
        target: Target,
    ) -> Self {
        let millis =
            |times: &[Duration]| Vec::from_iter(times.iter().map(|it| it.as_secs_f64() * 1e3));
        Self::of(name, "ms", &millis(times), &millis(baseline), target)
    }

    pub(crate) fn of(
        name: &str,
        unit: &'static str,
        samples: &[f64],
        baseline: &[f64],
        target: Target,
    ) -> Self {
        let (ours, baseline) = (percentile(samples, 50), percentile(baseline, 50));
        let (ratio, ours_p95, runs) = (ours / baseline, percentile(samples, 95), samples.len());
        let verdict = match target {
            Target::None => None,
            Target::AtMost(most) => Some((most, ratio <= most)),
            Target::Steadily(most) => Some((most, ratio <= most && ours_p95 <= 2.0 * ours)),
            Target::AtLeast(least) => Some((least, ratio >= least)),
        };
        let (target, met) = verdict.unzip();
        Self { name: name.into(), ours, ours_p95, baseline, unit, ratio, target, met, runs }
    }
}

/// By nearest rank. Of no samples it is not a number.
pub(crate) fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
        .get((sorted.len() * percent).div_ceil(100).saturating_sub(1))
        .copied()
        .unwrap_or(f64::NAN)
}

pub(crate) fn print(rows: &[Row]) {
    let mut table = Table::new();
    table
        .load_style(presets::ASCII_MARKDOWN)
        .set_header(["", "Median", "p95", "Baseline", "Ratio", "Target", "Runs"]);
    for row in rows {
        let figure = |value: f64| format!("{value:.1} {}", row.unit);
        let target = row
            .target
            .zip(row.met)
            .map(|(it, met)| format!("{it} {}", if met { "met" } else { "MISSED" }));
        table.add_row([
            row.name.clone(),
            figure(row.ours),
            figure(row.ours_p95),
            figure(row.baseline),
            format!("{:.2}", row.ratio),
            target.unwrap_or_default(),
            row.runs.to_string(),
        ]);
    }
    println!("{table}");
}
