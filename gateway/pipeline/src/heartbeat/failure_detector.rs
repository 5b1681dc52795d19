//! Tells which replicas have fallen silent, without comparing any two machines' clocks.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use usher_store::{Replica, ReplicaState};

const DEAD_AFTER: Duration = Duration::from_secs(10);
/// After a longer gap between two readings, the silence may be the store's or this process's own.
const LONGEST_GAP: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct FailureDetector {
    /// Each replica's last beat, and when that was first read.
    beats: HashMap<String, (i64, Instant)>,
    last_reading: Option<Instant>,
}

impl FailureDetector {
    /// Takes the store's list, and returns those that should be declared dead.
    pub(super) fn observe<'a>(&mut self, listed: &'a [Replica], now: Instant) -> Vec<&'a Replica> {
        let mut before = std::mem::take(&mut self.beats);
        if self.last_reading.replace(now).is_none_or(|last| now - last > LONGEST_GAP) {
            before.clear();
        }
        let is_silent = |replica: &&Replica| {
            let same = before.get(&replica.id).filter(|(beat, _)| *beat == replica.seen_ms);
            let since = same.map_or(now, |(_, since)| *since);
            self.beats.insert(replica.id.clone(), (replica.seen_ms, since));
            now - since >= DEAD_AFTER
        };
        listed
            .iter()
            .filter(|replica| replica.state != ReplicaState::Dead)
            .filter(is_silent)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first of `seconds` at which a replica whose beat is `beat(second)` counts as dead.
    fn death(seconds: impl IntoIterator<Item = u64>, beat: fn(u64) -> u64) -> Option<u64> {
        let (mut detector, start) = (FailureDetector::default(), Instant::now());
        seconds.into_iter().find(|second| {
            let [id, host, version] = Default::default();
            let seen_ms = beat(*second) as i64;
            let listed = [Replica { id, host, version, state: ReplicaState::Live, seen_ms }];
            !detector.observe(&listed, start + Duration::from_secs(*second)).is_empty()
        })
    }

    #[test]
    fn only_ten_watched_seconds_of_silence_are_death() {
        assert_eq!(death(0..60, |second| second.min(5)), Some(15));
        assert_eq!(death(0..60, |second| 1000 - second), None, "its clock runs backwards");
        assert_eq!(death((0..8).chain(30..60), |_| 0), Some(40), "the store was down");
    }
}
