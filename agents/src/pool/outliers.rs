//! Counts an endpoint's failures, and says whose calls should go elsewhere for a while.
//!
//! Failures that only one caller meets may be that caller's doing, so they divert only its calls.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use usher_policies::backend::HealthSettings;

/// Beyond this many failing callers, the endpoint's own count says enough.
const MAX_CALLERS: usize = 1000;

#[derive(Default)]
pub(super) struct Outliers {
    everyone: Streak,
    callers: HashMap<String, Streak>,
    /// The caller that met the first failure of `everyone`, until another meets one too.
    only_caller: Option<String>,
}

#[derive(Default)]
struct Streak {
    /// Since the last success.
    failures: u32,
    rests_until: Option<Instant>,
}

impl Streak {
    fn is_resting(&self) -> bool {
        self.rests_until.is_some_and(|end| Instant::now() < end)
    }
}

impl Outliers {
    /// Of all callers, in a row.
    pub(super) fn failures(&self) -> u32 {
        self.everyone.failures
    }

    pub(super) fn is_clear(&self) -> bool {
        self.failures() == 0 && !self.is_resting() && self.callers.is_empty()
    }

    pub(super) fn is_resting(&self) -> bool {
        self.everyone.is_resting()
    }

    pub(super) fn is_resting_for(&self, caller: &str) -> bool {
        self.is_resting() || self.callers.get(caller).is_some_and(Streak::is_resting)
    }

    pub(super) fn succeed(&mut self, caller: &str) {
        self.everyone.failures = 0;
        self.callers.remove(caller);
    }

    pub(super) fn fail(&mut self, caller: &str, settings: HealthSettings) {
        if self.everyone.failures == 0 {
            self.only_caller = Some(caller.to_owned());
        }
        self.only_caller.take_if(|only| only != caller);
        self.everyone.failures = self.everyone.failures.saturating_add(1);
        if self.everyone.failures >= settings.failures && self.only_caller.is_none() {
            self.rest(None, settings.probe_every);
        }
        let own = self.streak_of(caller);
        own.failures = own.failures.saturating_add(1);
        if own.failures >= settings.failures {
            self.rest(Some(caller), settings.probe_every);
        }
    }

    /// For one caller, or else for all.
    pub(super) fn rest(&mut self, caller: Option<&str>, time: Duration) {
        let streak = match caller {
            Some(caller) => self.streak_of(caller),
            None => &mut self.everyone,
        };
        streak.rests_until = streak.rests_until.max(Instant::now().checked_add(time));
    }

    fn streak_of(&mut self, caller: &str) -> &mut Streak {
        if self.callers.len() >= MAX_CALLERS {
            self.callers.clear();
        }
        self.callers.entry(caller.to_owned()).or_default()
    }
}
