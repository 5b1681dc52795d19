//! What is known of a request so far, and the reply's headers that tell it.

use std::fmt::{self, Display, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use usher_agents::Usage;
use usher_policies::Usd;
use usher_policies::limiter::{Gauge, Gauges};
use usher_router::{Decision, Target};

use super::Error;
use super::attempt::Charge;
use crate::requests::Recording;
use crate::telemetry::Span;

/// A header's name, parsed at compile time rather than for each request.
macro_rules! header {
    ($name:literal) => {
        const { HeaderName::from_static($name) }
    };
}

pub(super) const REQUEST_ID: HeaderName = header!("x-usher-request-id");
pub(crate) const SCHEMA_VERSION: HeaderName = header!("x-usher-schema-version");

/// All but RFC 3986's unreserved characters.
pub(crate) const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Default)]
pub(super) struct Facts {
    pub(super) id: Arc<str>,
    pub(super) caller: Option<Arc<str>>,
    pub(super) team: Option<Arc<str>>,
    pub(super) user: Option<Arc<str>>,
    pub(super) decision: Option<Decision>,
    pub(super) target: Option<Target>,
    /// The agent that was chosen, when another took over.
    pub(super) instead_of: Option<Arc<str>>,
    pub(super) added_cap: Option<u64>,
    pub(super) gauges: Gauges,
    pub(super) charge: Option<Charge>,
    /// For a step: its stage in the ledger.
    pub(super) step_of: Option<String>,
    pub(super) attempts: u32,
    /// That of the task that answered it.
    pub(super) tasks_usage: Usage,
    /// That of the judge, and of attempts before the last.
    pub(super) earlier_cost: Option<Usd>,
    /// Whether any attempt may have been worked on.
    pub(super) has_run: bool,
    pub(super) asks_for_work: bool,
    /// For an agent's request: its root and its parent.
    pub(super) tree: Option<(Arc<str>, Arc<str>)>,
    /// That of the endpoint.
    pub(super) version: Option<Arc<str>>,
    pub(super) more_headers: HeaderMap,
    /// One that its caller was told of in a successful reply.
    pub(super) error: Option<Box<Error>>,
    pub(super) recording: Option<Box<Recording>>,
    pub(super) span: Span,
}

impl Facts {
    /// All its charges, unless the last attempt's is unknown.
    pub(super) fn cost(&self) -> Option<Usd> {
        self.charge.map_or(self.earlier_cost, |charge| {
            Some(charge.cost? + self.earlier_cost.unwrap_or_default())
        })
    }

    pub(super) fn rule(&self) -> Option<&Arc<str>> {
        self.decision.as_ref()?.rule.as_ref()
    }

    pub(super) fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::with_capacity(24);
        // Every value is a slice of this one buffer.
        let mut values = BytesMut::with_capacity(384);
        let mut set = |name: HeaderName, value: &dyn Display| {
            if write!(values, "{value}").is_ok()
                && let Ok(value) = HeaderValue::from_maybe_shared(values.split().freeze())
            {
                headers.insert(name, value);
            }
        };
        set(REQUEST_ID, &self.id);
        // The name under which OpenAI's clients report it.
        set(header!("x-request-id"), &self.id);
        for (header, name) in [
            (header!("x-usher-agent"), self.target.as_ref().map(|target| &target.agent)),
            (
                header!("x-usher-skill"),
                self.target.as_ref().and_then(|target| target.skill.as_ref()),
            ),
            (header!("x-usher-rule"), self.rule()),
            (header!("x-usher-instead-of"), self.instead_of.as_ref()),
            (header!("x-usher-version"), self.version.as_ref()),
        ] {
            if let Some(name) = name {
                set(header, &utf8_percent_encode(name, ESCAPED));
            }
        }
        if let Some(Decision { stage, score, trimmed, .. }) = &self.decision {
            set(header!("x-usher-stage"), stage);
            set(header!("x-usher-score"), &Score(*score));
            if *trimmed {
                set(header!("x-usher-trimmed"), &true);
            }
        }
        self.added_cap.iter().for_each(|cap| set(header!("x-usher-max-tokens"), cap));
        if let Some(charge) = &self.charge {
            self.cost().iter().for_each(|cost| set(header!("x-usher-cost-usd"), cost));
            if charge.metered.estimated {
                set(header!("x-usher-estimated"), &true);
            }
        }
        if let Some(Gauge { limit, remaining, reset }) = self.gauges.requests {
            set(header!("x-ratelimit-limit-requests"), &limit);
            set(header!("x-ratelimit-remaining-requests"), &remaining);
            set(header!("x-ratelimit-reset-requests"), &go_duration(reset));
        }
        if let Some(Gauge { limit, remaining, reset }) = self.gauges.tokens {
            set(header!("x-ratelimit-limit-tokens"), &limit);
            set(header!("x-ratelimit-remaining-tokens"), &remaining);
            set(header!("x-ratelimit-reset-tokens"), &go_duration(reset));
        }
        headers.extend(self.more_headers.iter().map(|(name, value)| (name.clone(), value.clone())));
        headers
    }
}

/// Four decimals. The standard library's exact rounding is slow enough to show in a profile.
struct Score(f32);

impl Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = (f64::from(self.0) * 1e4).round() as u32;
        write!(f, "{}.{:04}", steps / 10_000, steps % 10_000)
    }
}

/// OpenAI writes these as Go does: `20ms`, `1.5s`, `6m0s`.
fn go_duration(duration: Duration) -> String {
    let milliseconds = duration.as_micros().div_ceil(1000);
    let seconds = (milliseconds % 60_000) as f64 / 1000.0;
    match milliseconds / 60_000 {
        0 if milliseconds < 1000 => format!("{milliseconds}ms"),
        0 => format!("{seconds}s"),
        minutes => format!("{minutes}m{seconds}s"),
    }
}
