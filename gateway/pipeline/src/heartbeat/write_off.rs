//! Settles the affairs of a dead replica that does not come back, as when its pod has gone with its disk.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::json;
use usher_ledger::recovery;
use usher_store::{Replica, ReplicaState};

use crate::Services;

/// Long enough for a process to be restarted on its disk, whose journal has the true endings.
const GRACE: Duration = Duration::from_secs(30);

/// When each dead replica was first seen to be so.
#[derive(Default)]
pub(super) struct Deaths(HashMap<String, Instant>);

impl Deaths {
    pub(super) async fn write_off_overdue(&mut self, services: &Services) -> anyhow::Result<()> {
        let is_dead = |replica: &&Replica| replica.state == ReplicaState::Dead;
        let dead: Vec<_> = services.peers.listed.borrow().iter().filter(is_dead).cloned().collect();
        self.0.retain(|id, _| dead.iter().any(|replica| replica.id == *id));
        for Replica { id, host, .. } in dead {
            let is_overdue =
                self.0.entry(id.clone()).or_insert_with(Instant::now).elapsed() >= GRACE;
            if is_overdue && recovery::write_off(&services.store, id.clone()).await? {
                services.audit.note(
                    "replica",
                    "replica.write_off",
                    &json!({"replica": id, "host": host}),
                );
            }
        }
        Ok(())
    }
}
