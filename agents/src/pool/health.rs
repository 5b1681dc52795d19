//! Whether an endpoint takes calls, and when it is next probed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use usher_policies::backend::HealthSettings;
use usher_protocol::{AgentError, Manifest};

/// After a probe that failed, the next comes this soon, and then twice as late each time.
const FIRST_PAUSE: Duration = Duration::from_millis(500);

/// How an endpoint is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// Nothing is known against it.
    Healthy,
    /// Its last call or probe failed, but it still gets calls.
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

/// What a probe found that was not known.
#[derive(Debug, Default)]
pub struct Change {
    /// It offers something else now.
    pub has_new_manifest: bool,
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
    probes: Mutex<Probes>,
}

#[derive(Default)]
struct Probes {
    /// When the last one ended, or when the endpoint was taken out.
    last: Option<Instant>,
    is_under_way: bool,
    failures: u32,
    is_unsupported: bool,
    problem: Option<String>,
    manifest: Option<Arc<Manifest>>,
}

impl Health {
    /// Whether it gets no calls.
    pub fn is_out(&self) -> bool {
        self.is_out.load(Relaxed)
    }

    /// How it is doing, and the last thing that went wrong with it.
    pub fn standing(&self) -> (Standing, Option<String>) {
        let probes = self.probes.lock();
        let standing = match self.is_out() {
            true if probes.is_unsupported => Standing::Unsupported,
            true => Standing::Out,
            false if probes.failures + self.failures.load(Relaxed) > 0 => Standing::Failing,
            false => return (Standing::Healthy, None),
        };
        (standing, probes.problem.clone())
    }

    /// What it last said that it offers.
    pub fn manifest(&self) -> Option<Arc<Manifest>> {
        self.probes.lock().manifest.clone()
    }

    /// Notes a call that it answered.
    pub fn succeed(&self) {
        self.failures.store(0, Relaxed);
    }

    /// Notes a call that it failed. Returns true if that takes it out.
    pub fn fail(&self, error: &AgentError, settings: HealthSettings) -> bool {
        let mut probes = self.probes.lock();
        probes.problem = Some(error.for_log());
        let failures = self.failures.fetch_add(1, Relaxed).saturating_add(1);
        let is_taken_out = failures >= settings.failures && !self.is_out.swap(true, Relaxed);
        if is_taken_out {
            probes.last = Some(Instant::now());
        }
        is_taken_out
    }

    pub(super) fn begin_probe(
        &self,
        has_manifest: bool,
        take_staleness: impl FnOnce() -> bool,
        settings: HealthSettings,
    ) -> bool {
        let mut probes = self.probes.lock();
        let interval = match has_manifest {
            _ if probes.is_under_way => return false,
            _ if probes.is_unsupported => settings.probe_every,
            // An agent that starts after Usher should not have to wait for long.
            true if probes.failures > 0 => {
                settings.probe_every.min(FIRST_PAUSE * (1 << (probes.failures - 1).min(16)))
            }
            _ if self.is_out() => settings.probe_every,
            false => return false,
            true if take_staleness() => Duration::ZERO,
            true => settings.refresh_every,
        };
        probes.is_under_way = probes.last.is_none_or(|last| last.elapsed() >= interval);
        probes.is_under_way
    }

    /// Whether a probe is under way and none has ended yet.
    pub fn is_unseen(&self) -> bool {
        let probes = self.probes.lock();
        probes.is_under_way && probes.last.is_none()
    }

    /// Notes what a probe found.
    pub fn end_probe(&self, found: Result<Option<Manifest>, AgentError>) -> Change {
        let (mut probes, mut change) = (self.probes.lock(), Change::default());
        (probes.last, probes.is_under_way) = (Some(Instant::now()), false);
        let manifest = match found {
            Ok(manifest) => {
                change.has_returned = self.is_out.swap(false, Relaxed);
                if change.has_returned {
                    self.succeed();
                }
                (probes.failures, probes.is_unsupported) = (0, false);
                manifest
            }
            Err(error) => {
                let problem = Some(error.for_log());
                change.problem =
                    problem.clone().filter(|_| probes.failures == 0 || problem != probes.problem);
                (probes.failures, probes.problem) = (probes.failures.saturating_add(1), problem);
                probes.is_unsupported = matches!(error, AgentError::Unsupported { .. });
                self.is_out.fetch_or(probes.is_unsupported, Relaxed);
                match error {
                    AgentError::Unsupported { version, .. } => {
                        Some(Manifest { version: Some(version), ..Manifest::default() })
                    }
                    _ => None,
                }
            }
        };
        if let Some(manifest) = manifest.filter(|found| probes.manifest.as_deref() != Some(found)) {
            probes.manifest = Some(Arc::new(manifest));
            change.has_new_manifest = true;
        }
        change
    }
}
