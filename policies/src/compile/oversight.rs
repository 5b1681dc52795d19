//! Compiles retention, telemetry and alerts.

use std::time::Duration;

use http::{HeaderName, HeaderValue};
use secrecy::ExposeSecret;

use super::Compiler;
use crate::{Age, Alerts, Collector, Percent, Retention};

impl Compiler<'_> {
    pub(super) fn retention(&self) -> Retention {
        let or_days =
            |age: Option<Age>, days: u64| age.map_or(Duration::from_hours(24 * days), |age| age.0);
        let ledger = or_days(self.file.ledger.retention, 90);
        Retention {
            ledger,
            // Text is reached through its request, so it never outlives it.
            text: or_days(self.file.recording.retention, 7).min(ledger),
            audit: or_days(self.file.audit.retention, 90),
        }
    }

    pub(super) fn collector(&mut self) -> Option<Collector> {
        let section = self.file.telemetry.as_ref()?;
        let headers = section
            .headers
            .iter()
            .map(|(name, value)| (name.clone(), value.expose_secret().trim().to_owned()));
        let collector = Collector {
            url: section.url.ending_in("/v1/traces"),
            headers: headers.collect(),
            sample: section.sample.unwrap_or(Percent(100.0)),
        };
        for (name, value) in &collector.headers {
            if HeaderName::try_from(name).is_err() || HeaderValue::try_from(value).is_err() {
                self.mistake(&["telemetry", "headers"], "one of these cannot be sent as a header");
            }
        }
        Some(collector)
    }

    pub(super) fn alerts(&self) -> Option<Alerts> {
        let section = self.file.alerts.as_ref()?;
        Some(Alerts {
            url: section.url.clone(),
            secret: section.secret.clone(),
            thresholds: section
                .at
                .as_ref()
                .map_or(vec![Percent(80.0), Percent(95.0)], |at| at.0.clone()),
        })
    }
}
