//! What a request asks of work that another replica is running.

use serde::{Deserialize, Serialize};
use usher_store::{Replica, ReplicaState};

use super::Peers;
use crate::{Error, bounded};

const LABEL: &str = "message";

/// Releases overlap in an upgrade, so a variant never changes, and an unknown one is ignored.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PeerMessage {
    CancelTask(String),
    CancelTurn {
        owner: String,
        task: String,
    },
    /// A verdict for a run that is active, in the terms of tasks.
    Verdict(serde_json::Value),
    /// What the MCP frontend relays, in its own terms.
    Mcp(serde_json::Value),
}

impl Peers {
    pub async fn send(&self, recipient: &str, message: PeerMessage) -> Result<(), Error> {
        self.send_to(vec![recipient.to_owned()], message).await
    }

    pub async fn broadcast(&self, message: PeerMessage) -> Result<(), Error> {
        let is_other = |one: &&Replica| one.id != self.id && one.state != ReplicaState::Dead;
        let others =
            self.listed.borrow().iter().filter(is_other).map(|one| one.id.clone()).collect();
        self.send_to(others, message).await
    }

    async fn send_to(&self, recipients: Vec<String>, message: PeerMessage) -> Result<(), Error> {
        if recipients.is_empty() || !self.are_possible() {
            return Ok(());
        }
        bounded(async {
            let sealed = self.sealer.seal(LABEL, &serde_json::to_string(&message)?)?;
            self.store.send(recipients, sealed).await
        })
        .await
    }

    /// Takes those that were left for this process.
    pub(crate) async fn receive(&self) -> anyhow::Result<Vec<PeerMessage>> {
        let open = |sealed| serde_json::from_str(&self.sealer.open(LABEL, sealed)?).ok();
        Ok(self.store.take_messages(self.id.clone()).await?.into_iter().filter_map(open).collect())
    }
}
