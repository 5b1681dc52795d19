//! Sums refusals, so that a flood of them adds an entry a minute and cannot fill the disk.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::Event;

const INTERVAL: Duration = Duration::from_secs(60);
/// Beyond this many kinds at once, further callers are summed under no name.
const MAX_KINDS: usize = 100;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Refusal {
    pub actor: Option<Arc<str>>,
    /// `public` or `admin`.
    pub listener: &'static str,
    pub code: &'static str,
}

#[derive(Default)]
pub(super) struct Tally(HashMap<Refusal, Count>);

struct Count {
    unwritten: u64,
    /// When the next entry may be written. The first of a kind is due at once.
    due: Instant,
}

impl Tally {
    pub(super) fn add(&mut self, mut refusal: Refusal) {
        if self.0.len() >= MAX_KINDS && !self.0.contains_key(&refusal) {
            refusal.actor = None;
        }
        self.0
            .entry(refusal)
            .or_insert_with(|| Count { unwritten: 0, due: Instant::now() })
            .unwritten += 1;
    }

    /// The entries that are due, or all of them.
    pub(super) fn take(&mut self, is_last: bool) -> Vec<Event> {
        let now = Instant::now();
        let mut events = Vec::new();
        self.0.retain(|Refusal { actor, listener, code }, count| {
            if count.due > now && !is_last {
                return true;
            }
            let unwritten =
                std::mem::replace(count, Count { unwritten: 0, due: now + INTERVAL }).unwritten;
            let detail = json!({"code": code, "listener": listener, "count": unwritten});
            events
                .extend((unwritten > 0).then(|| Event::new(actor.as_deref(), "refused", &detail)));
            unwritten > 0
        });
        events
    }
}
