//! The agents that were registered at run time, and their leases.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use usher_ledger::Sealer;
use usher_ledger::audit::Audit;
use usher_policies::Registrations;
use usher_store::{Registration, Store};

pub struct Registry {
    store: Arc<Store>,
    sealer: Sealer,
    agents: Mutex<BTreeMap<String, Registered>>,
}

struct Registered {
    /// `None` if the store's cannot be decrypted.
    section: Option<String>,
    lease: Option<Duration>,
    renewed: Instant,
    /// The store's count of those that reached any replica, as it was last read.
    heartbeats: i64,
}

impl Registered {
    fn time_left(&self) -> Option<Duration> {
        Some(self.lease?.saturating_sub(self.renewed.elapsed()))
    }
}

impl Registry {
    /// Each lease starts afresh, since no heartbeat could arrive while the gateway was down.
    pub async fn open(store: Arc<Store>, audit: &Audit) -> Result<Self> {
        let sealer = Sealer::new(audit, "registrations")?;
        let registry = Self { store, sealer, agents: Mutex::default() };
        registry.reload().await.map(|_| registry)
    }

    /// Takes in what other processes have stored, and says whether any section has changed.
    pub async fn reload(&self) -> Result<bool> {
        let (before, mut agents) = (self.sections(), BTreeMap::new());
        for Registration { name, lease_ms, section } in self.store.registrations().await? {
            let section = self.sealer.open(&name, section);
            if section.is_none() {
                tracing::error!(
                    agent = name,
                    "a registration is damaged, or was stored under another audit key"
                );
            }
            let lease = lease_ms.map(|lease| Duration::from_millis(lease.unsigned_abs()));
            let known =
                self.agents.lock().get(&name).map(|agent| (agent.renewed, agent.heartbeats));
            let (renewed, heartbeats) = known.unwrap_or((Instant::now(), 0));
            agents.insert(name, Registered { section, lease, renewed, heartbeats });
        }
        *self.agents.lock() = agents;
        Ok(self.sections() != before)
    }

    pub fn sections(&self) -> Registrations {
        self.agents
            .lock()
            .iter()
            .filter_map(|(name, agent)| Some((name.clone(), agent.section.clone()?)))
            .collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.agents.lock().contains_key(name)
    }

    /// Whether an agent has a registration that cannot be read.
    pub fn is_unreadable(&self, name: &str) -> bool {
        self.agents.lock().get(name).is_some_and(|agent| agent.section.is_none())
    }

    pub async fn put(&self, name: &str, section: String, lease: Option<Duration>) -> Result<()> {
        let sealed = self.sealer.seal(name, &section)?;
        let lease_ms = lease.map(|lease| lease.as_millis() as i64);
        self.store
            .register(Registration { name: name.to_owned(), lease_ms, section: sealed })
            .await?;
        self.agents.lock().insert(
            name.to_owned(),
            Registered { section: Some(section), lease, renewed: Instant::now(), heartbeats: 0 },
        );
        Ok(())
    }

    pub async fn remove(&self, name: &str) -> Result<()> {
        self.store.deregister(name.to_owned()).await?;
        self.agents.lock().remove(name);
        Ok(())
    }

    /// Returns false if there is no such agent, or its lease has run out.
    pub fn renew(&self, name: &str) -> bool {
        let mut agents = self.agents.lock();
        let agent = agents.get_mut(name).filter(|agent| agent.time_left() != Some(Duration::ZERO));
        agent.map(|agent| agent.renewed = Instant::now()).is_some()
    }

    /// The same among replicas, where every one must learn of it.
    pub async fn renew_everywhere(&self, name: &str) -> Result<bool> {
        self.store.count_heartbeat(name.to_owned()).await
    }

    /// Renews the leases whose agents have sent a heartbeat to any replica. While the store is down
    /// none can arrive, and so every lease is renewed.
    pub async fn hear_heartbeats(&self) {
        if self.agents.lock().values().all(|agent| agent.lease.is_none()) {
            return;
        }
        let counts = self.store.heartbeats().await.map(BTreeMap::from_iter);
        for (name, agent) in self.agents.lock().iter_mut() {
            let count = counts.as_ref().ok().and_then(|counts| counts.get(name).copied());
            if counts.is_err() || count.is_some_and(|count| count != agent.heartbeats) {
                (agent.renewed, agent.heartbeats) =
                    (Instant::now(), count.unwrap_or(agent.heartbeats));
            }
        }
    }

    /// For an agent with a lease.
    pub fn time_left(&self, name: &str) -> Option<Duration> {
        self.agents.lock().get(name)?.time_left()
    }

    pub fn expired(&self) -> Vec<String> {
        let agents = self.agents.lock();
        let expired = agents.iter().filter(|(_, agent)| agent.time_left() == Some(Duration::ZERO));
        expired.map(|(name, _)| name.clone()).collect()
    }
}
