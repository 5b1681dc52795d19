//! An issuer's published keys, fetched when needed and kept through an outage.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use arc_swap::ArcSwapOption;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use tokio::sync::Mutex;
use usher_policies::backend::AgentUrl;

use crate::{Error, outbound};

/// After this, the set is fetched again, so that a withdrawn key stops working.
const MAX_AGE: Duration = Duration::from_secs(300);
/// Anyone can send an unknown key id, so fetches are limited: a short burst, then one an interval.
const FETCH_INTERVAL: Duration = Duration::from_secs(5);
const FETCH_BURST: u32 = 3;
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_SET_BYTES: usize = 1 << 20;
/// A token with no key id is tried against at most this many keys.
const MAX_KEYS_TRIED: usize = 8;

pub struct KeySet {
    url: AgentUrl,
    fetched: ArcSwapOption<Fetched>,
    /// Held during a fetch.
    history: Mutex<History>,
}

struct Fetched {
    at: Instant,
    keys: Vec<(Option<String>, Arc<DecodingKey>)>,
}

struct History {
    last_ended: Instant,
    /// When the burst will be whole again.
    rested_at: Instant,
}

impl KeySet {
    pub fn new(url: AgentUrl) -> Self {
        let history = History { last_ended: Instant::now(), rested_at: Instant::now() };
        Self { url, fetched: ArcSwapOption::empty(), history: Mutex::new(history) }
    }

    pub(crate) async fn keys_for(
        &self,
        key_id: Option<&str>,
    ) -> Result<Vec<Arc<DecodingKey>>, Error> {
        let asked = Instant::now();
        if self.known(key_id).is_none_or(|keys| keys.is_empty()) {
            let mut history = self.history.lock().await;
            if history.last_ended <= asked {
                self.refetch(&mut history).await;
            }
        }
        self.known(key_id).ok_or(Error::Unavailable("the issuer's keys cannot be fetched"))
    }

    /// Fetches the set again if it is old. No request waits for this.
    pub async fn refresh(&self) {
        if self.fetched.load().as_ref().is_some_and(|fetched| fetched.at.elapsed() > MAX_AGE) {
            self.refetch(&mut *self.history.lock().await).await;
        }
    }

    fn known(&self, key_id: Option<&str>) -> Option<Vec<Arc<DecodingKey>>> {
        let fetched = self.fetched.load_full()?;
        let matching =
            fetched.keys.iter().filter(|(id, _)| key_id.is_none() || id.as_deref() == key_id);
        Some(matching.take(MAX_KEYS_TRIED).map(|(_, key)| Arc::clone(key)).collect())
    }

    async fn refetch(&self, history: &mut History) {
        let now = Instant::now();
        if history.rested_at > now + FETCH_INTERVAL * (FETCH_BURST - 1) {
            return;
        }
        history.rested_at = history.rested_at.max(now) + FETCH_INTERVAL;
        match self.fetch().await {
            Ok(fetched) => self.fetched.store(Some(Arc::new(fetched))),
            Err(error) => {
                tracing::warn!(issuer = %self.url, error = format!("{error:#}"), "cannot fetch the key set")
            }
        }
        history.last_ended = Instant::now();
    }

    async fn fetch(&self) -> anyhow::Result<Fetched> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<serde_json::Value>,
        }

        let body = outbound::download(&self.url, FETCH_TIMEOUT, MAX_SET_BYTES).await?;
        // One key of an unknown kind must not cost us the others.
        let signing_key = |jwk| {
            let jwk: Jwk = serde_json::from_value(jwk).ok()?;
            let key = DecodingKey::from_jwk(&jwk)
                .ok()
                .filter(|key| key.family() != AlgorithmFamily::Hmac)?;
            (jwk.common.public_key_use != Some(PublicKeyUse::Encryption))
                .then(|| (jwk.common.key_id, Arc::new(key)))
        };
        let keys: Vec<_> = serde_json::from_slice::<Set>(&body)?
            .keys
            .into_iter()
            .filter_map(signing_key)
            .collect();
        ensure!(!keys.is_empty(), "it has no public signing key");
        Ok(Fetched { at: Instant::now(), keys })
    }
}
