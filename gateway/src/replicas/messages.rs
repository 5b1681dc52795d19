//! What a request asks of work that another replica is running.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Peers;
use crate::front::{a2a, mcp};
use crate::gateway::Gateway;
use crate::notes::bounded;
use crate::path::Error;
use crate::store::{Replica, ReplicaState};

const LABEL: &str = "message";

/// Releases overlap in an upgrade, so a variant never changes, and an unknown one is ignored.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Message {
    CancelTask(String),
    CancelTurn { owner: String, task: String },
    Mcp(mcp::Relayed),
}

impl Peers {
    pub(crate) async fn send(&self, recipient: &str, message: Message) -> Result<(), Error> {
        self.send_to(vec![recipient.to_owned()], message).await
    }

    pub(crate) async fn broadcast(&self, message: Message) -> Result<(), Error> {
        let is_other = |one: &&Replica| one.id != self.id && one.state != ReplicaState::Dead;
        let others =
            self.listed.borrow().iter().filter(is_other).map(|one| one.id.clone()).collect();
        self.send_to(others, message).await
    }

    async fn send_to(&self, recipients: Vec<String>, message: Message) -> Result<(), Error> {
        if recipients.is_empty() || !self.are_possible() {
            return Ok(());
        }
        bounded(async {
            let sealed = self.sealer.seal(LABEL, &serde_json::to_string(&message)?)?;
            self.store.send(recipients, sealed).await
        })
        .await
    }
}

pub(super) async fn receive(gateway: &Arc<Gateway>) -> anyhow::Result<()> {
    let peers = &gateway.peers;
    for sealed in gateway.store.take_messages(peers.id.clone()).await? {
        match peers.sealer.open(LABEL, sealed).and_then(|json| serde_json::from_str(&json).ok()) {
            Some(Message::CancelTask(id)) => _ = gateway.tasks.cancel_run(&id),
            Some(Message::CancelTurn { owner, task }) => a2a::cancel_turn(gateway, &owner, &task),
            Some(Message::Mcp(relayed)) => _ = relayed.deliver(gateway),
            None => {}
        }
    }
    Ok(())
}
