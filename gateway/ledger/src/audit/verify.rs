//! Checks the whole chain.

use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::store::AuditStore;
use super::{Audit, Head, PAGE, PRUNED};

const MAX_PROBLEMS: usize = 100;

/// The result of checking the audit log.
#[derive(Default, Serialize, ToSchema)]
pub struct Verdict {
    pub entries: u64,
    /// The last entry's number and signature.
    pub head: Option<String>,
    /// Empty if the log is intact.
    pub problems: Vec<String>,
}

impl Verdict {
    fn report(&mut self, problem: String) {
        self.problems.extend((self.problems.len() < MAX_PROBLEMS).then_some(problem));
    }

    fn report_missing(&mut self, first: i64, last: i64) {
        match last.saturating_sub(first) {
            ..0 => {}
            0 => self.report(format!("entry {first} was removed")),
            _ => self.report(format!("entries {first} to {last} were removed")),
        }
    }
}

impl Audit {
    /// `logged` is a head from the gateway's own log, which must still be in the chain.
    pub async fn verify(&self, logged: Option<Head>) -> anyhow::Result<Verdict> {
        // Read first: an entry is stored before its head is saved.
        let saved = self.chain.saved_head();
        let anchors: Vec<&Head> = saved.iter().chain(&logged).collect();
        let mut verdict = Verdict::default();
        let mut before_first = None;
        let mut last = None::<Head>;
        let mut pruned = 0;
        let _no_pruning = self.pruning.lock().await;
        loop {
            let entries = self
                .store
                .audit_after(last.as_ref().map_or(i64::MIN, |last| last.seq), PAGE)
                .await?;
            if entries.is_empty() {
                break;
            }
            for entry in entries {
                let is_anchored =
                    anchors.iter().all(|anchor| anchor.seq != entry.seq || anchor.mac == entry.mac);
                let follows = entry.follows();
                let is_linked = last
                    .as_ref()
                    .is_none_or(|last| last.seq != follows || last.mac == entry.previous);
                last.iter().for_each(|last| verdict.report_missing(last.seq + 1, follows));
                // Whoever has the key could forge a restore, so none excuses losing a logged head.
                let is_lost = |head: &&Head| follows < head.seq && head.seq < entry.seq;
                if let Some(lost) = logged.as_ref().filter(is_lost) {
                    verdict.report(format!(
                        "entry {} was lost in the restore that entry {} records",
                        lost.seq, entry.seq
                    ));
                }
                if self.chain.mac_of(&entry) != entry.mac {
                    verdict.report(format!(
                        "entry {} was edited, or signed with another key",
                        entry.seq
                    ));
                } else if !is_anchored || !is_linked {
                    verdict
                        .report(format!("entry {} does not belong to the same chain", entry.seq));
                } else if entry.action == PRUNED {
                    pruned = serde_json::from_str::<Value>(&entry.detail)?["through"]
                        .as_i64()
                        .unwrap_or(pruned);
                }
                verdict.entries += 1;
                before_first.get_or_insert(follows);
                last = Some(entry.head());
            }
        }

        verdict.report_missing(pruned + 1, before_first.unwrap_or(pruned));
        let end = last.as_ref().map_or(0, |last| last.seq);
        verdict.report_missing(
            end.saturating_add(1),
            anchors.iter().map(|anchor| anchor.seq).max().unwrap_or(0),
        );
        // Replicas come and go with their disks, so a new one has no head of its own.
        if saved.is_none() && last.is_some() && !self.store.is_shared() {
            verdict.report(
                "the saved head is missing or altered, so entries may have been cut from the end"
                    .to_owned(),
            );
        }
        verdict.head = last.map(|last| last.to_string());
        Ok(verdict)
    }
}
