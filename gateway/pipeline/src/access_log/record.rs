//! What is known of a request so far, and the reply's headers that tell it.

use std::fmt::{self, Display, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use http::{HeaderMap, HeaderName, HeaderValue};
use indexmap::IndexSet;
use percent_encoding::utf8_percent_encode;
use usher_guards::Hit;
use usher_ledger::requests::Recording;
use usher_ledger::{Kind, Outcome};
use usher_limiter::{Gauge, Gauges};
use usher_policies::Usd;
use usher_protocol::{Metered, Usage};
use usher_router::{Decision, Part, Target};

use crate::Error;
use crate::headers::{ESCAPED, REQUEST_ID};
use crate::tags::GivenTags;

/// A header's name, parsed at compile time rather than for each request.
macro_rules! header {
    ($name:literal) => {
        const { HeaderName::from_static($name) }
    };
}

#[derive(Default)]
pub(crate) struct AccessRecord {
    pub(crate) caller: Option<Arc<str>>,
    pub(crate) team: Option<Arc<str>>,
    pub(crate) user: Option<Arc<str>>,
    pub(crate) key: Option<Arc<str>>,
    pub(crate) tags: GivenTags,
    pub(crate) decision: Option<Decision>,
    pub(crate) target: Option<Target>,
    /// The agent that was chosen, when another took over.
    pub(crate) instead_of: Option<Arc<str>>,
    pub(crate) added_cap: Option<u64>,
    pub(crate) gauges: Gauges,
    pub(crate) charge: Option<Charge>,
    /// For a step: its stage in the ledger.
    pub(crate) step_of: Option<String>,
    pub(crate) attempts: u32,
    /// That of the task that answered it.
    pub(crate) tasks_usage: Usage,
    /// That of Usher's own calls, and of attempts before the last.
    pub(crate) earlier_cost: Option<Usd>,
    pub(crate) ancillary_calls: Vec<Kind>,
    pub(crate) guard_hits: Vec<Hit>,
    pub(crate) is_cached: bool,
    pub(crate) is_summarised: bool,
    /// Whether any attempt may have been worked on.
    pub(crate) has_run: bool,
    pub(crate) asks_for_work: bool,
    /// Whether each part of its message went to its own agent.
    pub(crate) is_split: bool,
    /// Whether more is charged after the reply's head has gone out.
    pub(crate) is_cost_partial: bool,
    /// For an agent's request: its root and its parent.
    pub(crate) tree: Option<(Arc<str>, Arc<str>)>,
    /// That of the endpoint.
    pub(crate) version: Option<Arc<str>>,
    pub(crate) more_headers: HeaderMap,
    /// One that its caller was told of in a successful reply.
    pub(crate) error: Option<Box<Error>>,
    pub(crate) recording: Option<Box<Recording>>,
}

impl AccessRecord {
    /// All its charges, unless the last attempt's is unknown.
    pub(crate) fn cost(&self) -> Option<Usd> {
        let uncharged = self.earlier_cost.or(self.is_cached.then_some(Usd::ZERO));
        self.charge
            .map_or(uncharged, |charge| Some(charge.cost? + self.earlier_cost.unwrap_or_default()))
    }

    pub(crate) fn rule(&self) -> Option<&Arc<str>> {
        self.decision.as_ref()?.rule.as_ref()
    }

    pub(crate) fn headers(&self, id: &str) -> HeaderMap {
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
        set(REQUEST_ID, &id);
        // The name under which OpenAI's clients report it.
        set(header!("x-request-id"), &id);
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
        if let Some(Decision { stage, score, trimmed, parts, .. }) = &self.decision {
            set(header!("x-usher-stage"), stage);
            set(header!("x-usher-score"), &Score(*score));
            match parts.split_first() {
                Some(_) if self.is_split => set(header!("x-usher-parts"), &targets_of(parts)),
                Some((_, others)) => set(header!("x-usher-other-parts"), &targets_of(others)),
                None => {}
            }
            if *trimmed {
                set(header!("x-usher-trimmed"), &true);
            }
        }
        self.added_cap.iter().for_each(|cap| set(header!("x-usher-max-tokens"), cap));
        if !self.guard_hits.is_empty() {
            set(header!("x-usher-guards"), &guards_of(&self.guard_hits));
        }
        if self.is_summarised {
            set(header!("x-usher-context"), &"summarised");
        }
        if (self.charge.is_some() || self.is_cached) && !self.is_cost_partial {
            self.cost().iter().for_each(|cost| set(header!("x-usher-cost-usd"), cost));
            if self.charge.is_some_and(|charge| charge.metered.estimated) {
                set(header!("x-usher-estimated"), &true);
            }
        }
        if let Some(Gauge { limit, remaining, reset }) = self.gauges.requests {
            set(header!("x-ratelimit-limit-requests"), &limit);
            set(header!("x-ratelimit-remaining-requests"), &remaining);
            set(header!("x-ratelimit-reset-requests"), &GoDuration(reset));
        }
        if let Some(Gauge { limit, remaining, reset }) = self.gauges.tokens {
            set(header!("x-ratelimit-limit-tokens"), &limit);
            set(header!("x-ratelimit-remaining-tokens"), &remaining);
            set(header!("x-ratelimit-reset-tokens"), &GoDuration(reset));
        }
        headers.extend(self.more_headers.iter().map(|(name, value)| (name.clone(), value.clone())));
        headers
    }
}

/// `agent/skill, agent/skill`, with each name percent-encoded.
fn targets_of(parts: &[Part]) -> String {
    let encoded = |Part { target, .. }: &Part| {
        let names = [&target.agent].into_iter().chain(&target.skill);
        names
            .map(|name| utf8_percent_encode(name, ESCAPED).to_string())
            .collect::<Vec<_>>()
            .join("/")
    };
    parts.iter().map(encoded).collect::<Vec<_>>().join(", ")
}

/// `guard=action, guard=action`.
fn guards_of(hits: &[Hit]) -> String {
    let named =
        |hit: &Hit| format!("{}={}", utf8_percent_encode(&hit.guard, ESCAPED), hit.action.name());
    Vec::from_iter(hits.iter().map(named).collect::<IndexSet<_>>()).join(", ")
}

/// What an attempt came to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Charge {
    pub(crate) metered: Metered,
    pub(crate) cost: Option<Usd>,
    pub(crate) outcome: Outcome,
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
struct GoDuration(Duration);

impl Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let milliseconds = self.0.as_micros().div_ceil(1000) as u64;
        let seconds = (milliseconds % 60_000) as f64 / 1000.0;
        match milliseconds / 60_000 {
            0 if milliseconds < 1000 => write!(f, "{milliseconds}ms"),
            0 => write!(f, "{seconds}s"),
            minutes => write!(f, "{minutes}m{seconds}s"),
        }
    }
}
