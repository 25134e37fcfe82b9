//! A sandbox's `observability`. The logs are applied, and the rest is checked.

use anyhow::{Result, ensure};
use hearth_protocol::ImageName;
use hearth_protocol::api::{RETENTION_DAYS, default_log_group};

use super::block::Reader;
use crate::document::At;

const DEFAULT_RETENTION_DAYS: u32 = 14;
const THRESHOLD_KEYS: [&str; 6] = [
    "threshold",
    "period",
    "evaluationPeriods",
    "datapointsToAlarm",
    "comparisonOperator",
    "treatMissingData",
];
const COMPARISONS: [&str; 4] = [
    "GreaterThanThreshold",
    "GreaterThanOrEqualToThreshold",
    "LessThanThreshold",
    "LessThanOrEqualToThreshold",
];

#[derive(Clone)]
pub(crate) struct Logs {
    pub(crate) group: String,
    pub(crate) retention_days: u32,
}

impl Reader<'_> {
    /// `None` if logs are off.
    pub(super) fn observability(&self, sandbox: &At, image: &ImageName) -> Result<Option<Logs>> {
        let mut logs =
            Logs { group: default_log_group(image), retention_days: DEFAULT_RETENTION_DAYS };
        let at = match sandbox.get("observability")? {
            Some(at) if at.is_map() => at,
            // Even `false` keeps the logs.
            switch => return switch.map_or(Ok(true), |it| it.boolean()).map(|_| Some(logs)),
        };
        self.close(&at, &["logs", "metrics", "alarms", "dashboard"]);
        let is_on = |key, others: &[&str]| {
            let Some(part) = at.get(key)? else { return Ok(true) };
            self.close(&part, &[&["enabled"], others].concat());
            anyhow::Ok(part.with("enabled", At::boolean)?.unwrap_or(true))
        };
        let (has_logs, has_metrics) =
            (is_on("logs", &["retentionDays", "logGroup"])?, is_on("metrics", &["filters"])?);
        if let Some(own) = at.get("logs")? {
            logs.group = own.with("logGroup", At::text)?.unwrap_or(logs.group);
            logs.retention_days = own
                .with("retentionDays", |it| it.one_of(&RETENTION_DAYS))?
                .unwrap_or(logs.retention_days);
        }
        if let Some(filters) = at.find(&["metrics", "filters"])? {
            filters.entries()?.iter().try_for_each(|(_, pattern)| pattern.text().map(drop))?;
            self.unapplied.borrow_mut().insert("metric filters");
        }
        if is_on("dashboard", &[])? && at.get("dashboard")?.is_some() {
            self.unapplied.borrow_mut().insert("dashboards");
        }
        if let Some(alarms) = at.get("alarms")? {
            self.close(&alarms, &["notify", "thresholds"]);
            ensure!(alarms.keys().contains(&"notify"), alarms.fault("alarms require \"notify\""));
            ensure!(
                has_logs && has_metrics,
                alarms.fault("alarms require logs and metrics to be enabled")
            );
            for (_, threshold) in alarms.with("thresholds", At::entries)?.unwrap_or_default() {
                self.close(&threshold, &THRESHOLD_KEYS);
                threshold.with("threshold", |it| {
                    it.text()?.parse::<f64>().map_err(|_| it.fault("it must be a number"))
                })?;
                for key in ["period", "evaluationPeriods", "datapointsToAlarm"] {
                    threshold.with(key, |it| it.number(1..=u32::MAX))?;
                }
                threshold.with("comparisonOperator", |it| it.one_of(&COMPARISONS))?;
                threshold.with("treatMissingData", |it| {
                    it.one_of(&["breaching", "notBreaching", "ignore", "missing"])
                })?;
            }
            self.unapplied.borrow_mut().insert("alarms");
        }
        Ok(has_logs.then_some(logs))
    }
}
