//! What each agent's recent calls used, from which a call that reports no usage is estimated.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::record::{Outcome, Record};

/// A mean follows about this many of the latest calls.
const MEMORY: u32 = 16;
/// An agent with no price takes any model's name from its callers.
const MAX_MODELS: usize = 64;

/// What one call used, or what calls usually do. Each figure is in tokens, and may be unknown.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Profile {
    /// The output of one choice.
    pub output: Option<u64>,
    /// The part of that which is billed and never shown, such as reasoning.
    pub hidden_output: Option<u64>,
    /// The input beyond the request, such as the agent's own prompt.
    pub added_input: Option<u64>,
}

#[derive(Default)]
pub struct RecentUsage(Mutex<HashMap<Arc<str>, AgentMeans>>);

#[derive(Default)]
struct AgentMeans {
    all: Means,
    by_model: HashMap<Arc<str>, Means>,
}

#[derive(Default)]
struct Means {
    output: Mean,
    hidden_output: Mean,
    added_input: Mean,
}

#[derive(Default)]
struct Mean {
    value: f64,
    samples: u32,
}

impl RecentUsage {
    /// Starts from stored calls, oldest first. Those do not say how much of their output was hidden.
    pub(crate) fn of<'a>(records: impl Iterator<Item = &'a Record>) -> Self {
        let recent = Self::default();
        for record in records.filter(|record| record.outcome == Outcome::Ok) {
            recent
                .learn(record, Profile { output: Some(record.usage.output), ..Profile::default() });
        }
        recent
    }

    pub fn learn(&self, record: &Record, used: Profile) {
        let mut agents = self.0.lock();
        let agent = agents.entry(Arc::clone(&record.agent)).or_default();
        agent.all.add(used);
        let Some(model) = &record.model else { return };
        if agent.by_model.len() < MAX_MODELS || agent.by_model.contains_key(model) {
            agent.by_model.entry(Arc::clone(model)).or_default().add(used);
        }
    }

    /// The mean usage of the record's model or, if that has had no call, of its agent.
    pub fn usual(&self, record: &Record) -> Profile {
        let agents = self.0.lock();
        let Some(agent) = agents.get(&record.agent) else { return Profile::default() };
        let own = record.model.as_ref().and_then(|model| agent.by_model.get(model));
        let Means { output, hidden_output, added_input } = own.unwrap_or(&agent.all);
        Profile {
            output: output.get(),
            hidden_output: hidden_output.get(),
            added_input: added_input.get(),
        }
    }
}

impl Means {
    fn add(&mut self, used: Profile) {
        self.output.add(used.output);
        self.hidden_output.add(used.hidden_output);
        self.added_input.add(used.added_input);
    }
}

impl Mean {
    fn add(&mut self, sample: Option<u64>) {
        let Some(sample) = sample else { return };
        self.samples = (self.samples + 1).min(MEMORY);
        self.value += (sample as f64 - self.value) / f64::from(self.samples);
    }

    fn get(&self) -> Option<u64> {
        (self.samples > 0).then(|| self.value.round() as u64)
    }
}
