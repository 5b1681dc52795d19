//! Whether an endpoint takes calls, and when it is next looked at.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::offer::Offer;
use crate::{AgentError, Link, Protocol};

/// After a look that failed, the next comes this soon, and then twice as late each time.
const FIRST_PAUSE: Duration = Duration::from_millis(500);

/// The policy's `health` section.
#[derive(Debug, Clone, Copy)]
pub struct HealthSettings {
    /// How many failures in a row take an endpoint out.
    pub failures: u32,
    /// How often one that is out is probed.
    pub probe_every: Duration,
    /// How often a card or a list of tools is read again.
    pub refresh_every: Duration,
}

/// How an endpoint is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// Nothing is known against it.
    Healthy,
    /// Its last call or look failed, but it still gets calls.
    Failing,
    /// It gets no calls until a probe succeeds.
    Out,
    /// Its version is not one that the policy allows.
    Unsupported,
}

impl Standing {
    /// From best to worst.
    pub const ALL: [Self; 4] = [Self::Healthy, Self::Failing, Self::Out, Self::Unsupported];

    /// Its name in the admin API.
    pub fn name(self) -> &'static str {
        ["healthy", "failing", "out", "unsupported"][self as usize]
    }
}

/// What a look found that was not known.
#[derive(Debug, Default)]
pub struct Change {
    /// It offers something else now.
    pub has_new_offer: bool,
    /// It was out, and is back.
    pub has_returned: bool,
    /// It has a problem that it did not have.
    pub problem: Option<String>,
}

/// One endpoint's health.
#[derive(Default)]
pub struct Health {
    is_out: AtomicBool,
    failures: AtomicU32,
    looks: Mutex<Looks>,
}

#[derive(Default)]
struct Looks {
    /// When the last one ended, or when the endpoint was taken out.
    last: Option<Instant>,
    is_under_way: bool,
    failures: u32,
    is_unsupported: bool,
    problem: Option<String>,
    offer: Option<Arc<Offer>>,
}

impl Health {
    /// Whether it gets no calls.
    pub fn is_out(&self) -> bool {
        self.is_out.load(Relaxed)
    }

    /// How it is doing, and the last thing that went wrong with it.
    pub fn standing(&self) -> (Standing, Option<String>) {
        let looks = self.looks.lock();
        let standing = match self.is_out() {
            true if looks.is_unsupported => Standing::Unsupported,
            true => Standing::Out,
            false if looks.failures + self.failures.load(Relaxed) > 0 => Standing::Failing,
            false => return (Standing::Healthy, None),
        };
        (standing, looks.problem.clone())
    }

    /// What it last said that it offers.
    pub fn offer(&self) -> Option<Arc<Offer>> {
        self.looks.lock().offer.clone()
    }

    /// Notes a call that it answered.
    pub fn succeed(&self) {
        self.failures.store(0, Relaxed);
    }

    /// Notes a call that it failed. Returns true if that takes it out.
    pub fn fail(&self, error: &AgentError, settings: HealthSettings) -> bool {
        let mut looks = self.looks.lock();
        looks.problem = Some(error.for_log());
        let failures = self.failures.fetch_add(1, Relaxed).saturating_add(1);
        let is_taken_out = failures >= settings.failures && !self.is_out.swap(true, Relaxed);
        if is_taken_out {
            looks.last = Some(Instant::now());
        }
        is_taken_out
    }

    /// Whether it is time for [`Link::probe`]. If so, [`Health::end_look`] must follow.
    pub fn begin_look(&self, link: &Link, settings: HealthSettings) -> bool {
        let mut looks = self.looks.lock();
        let interval = match link {
            _ if looks.is_under_way => return false,
            _ if looks.is_unsupported => settings.probe_every,
            // An agent that starts after Usher should not have to wait for long.
            _ if looks.failures > 0 && link.protocol() != Protocol::OpenAi => {
                settings.probe_every.min(FIRST_PAUSE * (1 << (looks.failures - 1).min(16)))
            }
            _ if self.is_out() => settings.probe_every,
            Link::OpenAi(_) => return false,
            Link::Mcp(server) if server.take_staleness() => Duration::ZERO,
            _ => settings.refresh_every,
        };
        looks.is_under_way = looks.last.is_none_or(|last| last.elapsed() >= interval);
        looks.is_under_way
    }

    /// Whether a look is under way and none has ended yet.
    pub fn is_unseen(&self) -> bool {
        let looks = self.looks.lock();
        looks.is_under_way && looks.last.is_none()
    }

    /// Notes what [`Link::probe`] found.
    pub fn end_look(&self, found: Result<Option<Offer>, AgentError>) -> Change {
        let (mut looks, mut change) = (self.looks.lock(), Change::default());
        (looks.last, looks.is_under_way) = (Some(Instant::now()), false);
        let offer = match found {
            Ok(offer) => {
                change.has_returned = self.is_out.swap(false, Relaxed);
                if change.has_returned {
                    self.succeed();
                }
                (looks.failures, looks.is_unsupported) = (0, false);
                offer
            }
            Err(error) => {
                let problem = Some(error.for_log());
                change.problem =
                    problem.clone().filter(|_| looks.failures == 0 || problem != looks.problem);
                (looks.failures, looks.problem) = (looks.failures.saturating_add(1), problem);
                looks.is_unsupported = matches!(error, AgentError::Unsupported { .. });
                self.is_out.fetch_or(looks.is_unsupported, Relaxed);
                match error {
                    AgentError::Unsupported { version, .. } => {
                        Some(Offer { version: Some(version), ..Offer::default() })
                    }
                    _ => None,
                }
            }
        };
        if let Some(offer) = offer.filter(|offer| looks.offer.as_deref() != Some(offer)) {
            (looks.offer, change.has_new_offer) = (Some(Arc::new(offer)), true);
        }
        change
    }
}
