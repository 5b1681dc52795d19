//! Sums refusals and guards' hits, so that a flood of them adds an entry a minute and cannot fill the disk.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use usher_guards::Hit;

use super::Event;

const INTERVAL: Duration = Duration::from_secs(60);
/// Beyond this many kinds at once, further callers are summed under no name.
const MAX_KINDS: usize = 100;

/// Something that any caller can make happen at will.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Incident {
    Refusal {
        /// `public` or `admin`.
        listener: &'static str,
        code: &'static str,
    },
    /// The use of a key that is revoked, expired or ended.
    DeadKey {
        id: String,
        name: Option<String>,
    },
    GuardHit(Hit),
}

#[derive(Default)]
pub(super) struct Tally(HashMap<(Option<Arc<str>>, Incident), Count>);

struct Count {
    unwritten: u64,
    /// When the next entry may be written. The first of a kind is due at once.
    due: Instant,
}

impl Tally {
    pub(super) fn add(&mut self, actor: Option<Arc<str>>, incident: Incident) {
        let mut key = (actor, incident);
        if self.0.len() >= MAX_KINDS && !self.0.contains_key(&key) {
            key.0 = None;
        }
        self.0
            .entry(key)
            .or_insert_with(|| Count { unwritten: 0, due: Instant::now() })
            .unwritten += 1;
    }

    /// The entries that are due, or all of them.
    pub(super) fn take(&mut self, is_last: bool) -> Vec<Event> {
        let now = Instant::now();
        let mut events = Vec::new();
        self.0.retain(|(actor, incident), count| {
            if count.due > now && !is_last {
                return true;
            }
            let unwritten =
                std::mem::replace(count, Count { unwritten: 0, due: now + INTERVAL }).unwritten;
            let (action, mut detail) = match incident {
                Incident::Refusal { listener, code } => {
                    ("refused", json!({"code": code, "listener": listener}))
                }
                Incident::DeadKey { id, name } => (
"refused", json!({"code": "unauthenticated", "listener": "public", "key": id, "key_name": name})),
                Incident::GuardHit(hit) => ("guard.hit", json!(hit)),
            };
            detail["count"] = unwritten.into();
            events.extend((unwritten > 0).then(|| Event::new(actor.as_deref(), action, &detail)));
            unwritten > 0
        });
        events
    }
}
