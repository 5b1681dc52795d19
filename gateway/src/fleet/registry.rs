//! The agents that were registered at run time, and their leases.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use sha2::{Digest, Sha256};
use usher_policies::Registrations;

use crate::audit::Audit;
use crate::store::{Registration, Store};

pub(crate) struct Registry {
    store: Arc<dyn Store>,
    key: LessSafeKey,
    agents: Mutex<BTreeMap<String, Registered>>,
}

struct Registered {
    section: String,
    lease: Option<Duration>,
    renewed: Instant,
}

impl Registered {
    fn time_left(&self) -> Option<Duration> {
        Some(self.lease?.saturating_sub(self.renewed.elapsed()))
    }
}

impl Registry {
    /// Each lease starts afresh, since no heartbeat could arrive while the gateway was down.
    pub(crate) async fn open(store: Arc<dyn Store>, audit: &Audit) -> Result<Self> {
        let key = UnboundKey::new(
            &CHACHA20_POLY1305,
            &Sha256::digest(audit.derive_secret("registrations")),
        );
        let key = LessSafeKey::new(key.ok().context("cannot make the registry's key")?);
        let mut agents = BTreeMap::new();
        for Registration { name, lease_ms, section } in store.registrations().await? {
            let Some(section) = unseal(&key, &name, section) else {
                tracing::warn!(
                    agent = name,
                    "a registration was stored under another audit key, and is not used"
                );
                continue;
            };
            let lease = lease_ms.map(|lease| Duration::from_millis(lease.unsigned_abs()));
            agents.insert(name, Registered { section, lease, renewed: Instant::now() });
        }
        Ok(Self { store, key, agents: Mutex::new(agents) })
    }

    pub(crate) fn sections(&self) -> Registrations {
        self.agents
            .lock()
            .iter()
            .map(|(name, agent)| (name.clone(), agent.section.clone()))
            .collect()
    }

    pub(crate) async fn put(
        &self,
        name: &str,
        section: String,
        lease: Option<Duration>,
    ) -> Result<()> {
        let (mut nonce, mut sealed) = ([0; NONCE_LEN], section.clone().into_bytes());
        getrandom::fill(&mut nonce)?;
        let sealing = self.key.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(name),
            &mut sealed,
        );
        sealing.ok().context("cannot encrypt the registration")?;
        let lease_ms = lease.map(|lease| lease.as_millis() as i64);
        self.store
            .register(Registration {
                name: name.to_owned(),
                lease_ms,
                section: [&nonce[..], &sealed].concat(),
            })
            .await?;
        self.agents
            .lock()
            .insert(name.to_owned(), Registered { section, lease, renewed: Instant::now() });
        Ok(())
    }

    pub(crate) async fn remove(&self, name: &str) -> Result<()> {
        self.store.deregister(name.to_owned()).await?;
        self.agents.lock().remove(name);
        Ok(())
    }

    /// Returns false if there is no such agent, or its lease has run out.
    pub(crate) fn renew(&self, name: &str) -> bool {
        let mut agents = self.agents.lock();
        let agent = agents.get_mut(name).filter(|agent| agent.time_left() != Some(Duration::ZERO));
        agent.map(|agent| agent.renewed = Instant::now()).is_some()
    }

    /// For an agent with a lease.
    pub(crate) fn time_left(&self, name: &str) -> Option<Duration> {
        self.agents.lock().get(name)?.time_left()
    }

    pub(crate) fn expired(&self) -> Vec<String> {
        let agents = self.agents.lock();
        let expired = agents.iter().filter(|(_, agent)| agent.time_left() == Some(Duration::ZERO));
        expired.map(|(name, _)| name.clone()).collect()
    }
}

fn unseal(key: &LessSafeKey, name: &str, mut stored: Vec<u8>) -> Option<String> {
    let (nonce, sealed) = stored.split_first_chunk_mut::<NONCE_LEN>()?;
    let section =
        key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(name), sealed).ok()?;
    String::from_utf8(section.to_vec()).ok()
}
