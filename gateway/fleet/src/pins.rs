//! What each agent offered when it was first seen or last approved, and how it has changed since.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use arc_swap::ArcSwap;
use serde_json::json;
use usher_guards::contracts::{Change, changes};
use usher_ledger::audit::Audit;
use usher_policies::Agent;
use usher_policies::file::PinMode;
use usher_protocol::Manifest;
use usher_store::{Store, hash_key};

const MAX_AUDITED_CHANGES: usize = 20;

/// A copy of the store's, by agent.
#[derive(Default)]
pub struct Pins(ArcSwap<HashMap<String, Arc<Manifest>>>);

impl Pins {
    /// A pin that has not changed stays the same object.
    pub async fn load(&self, store: &Store) -> Result<()> {
        let mut pins = HashMap::new();
        for (agent, json) in store.pins().await? {
            let pin: Manifest = serde_json::from_str(&json)?;
            let same = self.get(&agent).filter(|known| **known == pin);
            pins.insert(agent, same.unwrap_or_else(|| Arc::new(pin)));
        }
        self.0.store(Arc::new(pins));
        Ok(())
    }

    pub fn get(&self, agent: &str) -> Option<Arc<Manifest>> {
        self.0.load().get(agent).cloned()
    }

    /// The pin of an agent whose changes are held.
    pub fn holding(&self, agent: &Agent) -> Option<Arc<Manifest>> {
        (agent.pin == PinMode::Hold).then(|| self.get(agent.name()))?
    }

    /// How `offered` differs from the agent's pin. An agent with no pin has no changes.
    pub fn changes(&self, agent: &Agent, offered: &Manifest) -> Vec<Change> {
        self.get(agent.name()).map(|pin| changes_from(&pin, agent, offered)).unwrap_or_default()
    }

    /// Pins an agent that is new, and audits each change of another once.
    pub async fn note(
        &self,
        store: &Store,
        audit: &Audit,
        agent: &Agent,
        offered: &Manifest,
    ) -> Result<()> {
        let name = agent.name().to_string();
        // An endpoint of a version that is not allowed offers nothing.
        if offered.skills.is_empty() && offered.prompts.is_empty() {
            return Ok(());
        }
        if self.get(&name).is_none() {
            store.pin(name.clone(), serde_json::to_string(offered)?, false).await?;
            self.load(store).await?;
        }
        let changes = self.changes(agent, offered);
        if !changes.is_empty() && store.note_change(name.clone(), fingerprint(&changes)).await? {
            let is_held = agent.pin == PinMode::Hold;
            tracing::warn!(
                agent = name,
                changes = changes.len(),
                held = is_held,
                "an agent has changed what it offers"
            );
            audit.note(
                "agent",
                "agent.change",
                &json!({"agent": name, "held": is_held, "changes": summaries(&changes)}),
            );
        }
        Ok(())
    }

    /// Pins `offered`, and returns the changes that this approves.
    pub async fn approve(
        &self,
        store: &Store,
        audit: &Audit,
        actor: &str,
        agent: &Agent,
        offered: &Manifest,
    ) -> Result<Vec<Change>> {
        let changes = self.changes(agent, offered);
        store.pin(agent.name().to_string(), serde_json::to_string(offered)?, true).await?;
        audit
            .record(
                actor,
                "agent.approve",
                &json!({"agent": agent.name(), "changes": summaries(&changes)}),
            )
            .await;
        self.load(store).await.map(|()| changes)
    }
}

/// A tool that the policy no longer allows has not been removed by its server.
pub fn changes_from(pin: &Manifest, agent: &Agent, offered: &Manifest) -> Vec<Change> {
    let allowed = agent.pool.endpoints.first().and_then(|endpoint| endpoint.backend.tools());
    changes(pin, offered, |tool| allowed.is_none_or(|allowed| allowed.allows(tool)))
}

/// Names one set of changes, so that an approval covers only what was seen.
pub fn fingerprint(changes: &[Change]) -> String {
    hash_key([&*json!(changes).to_string()])
}

fn summaries(changes: &[Change]) -> Vec<String> {
    changes.iter().take(MAX_AUDITED_CHANGES).map(Change::summary).collect()
}

/// What callers and the router are shown of an agent whose changes are held.
pub fn held(pin: &Manifest, offered: Option<&Manifest>) -> Manifest {
    let Manifest { skills, instructions, tools, prompts, .. } = pin.clone();
    Manifest { skills, instructions, tools, prompts, ..offered.unwrap_or(pin).clone() }
}
