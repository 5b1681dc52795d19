//! An agent's endpoints: which are healthy, how loaded each is, and which takes the next call.

mod health;
mod outliers;
mod queue;
mod retry_budget;

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use usher_policies::backend::{BackendConfig, EndpointConfig, HealthSettings, PoolConfig};

pub use self::health::{Change, Consequence, Health, Probe, Standing};
pub use self::queue::Permit;
use self::queue::{Load, Queue};
pub use self::retry_budget::RetryBudget;
use crate::Backend;
use crate::a2a::A2aBackend;
use crate::json_service::JsonServiceBackend;
use crate::mcp::McpBackend;
use crate::model::ModelBackend;
use crate::openapi::OpenApiBackend;

/// One endpoint, with its live state.
pub struct Endpoint {
    /// What the policy says of it.
    pub config: Arc<EndpointConfig>,
    /// How it is called.
    pub backend: Arc<dyn Backend>,
    /// How it is doing.
    pub health: Arc<Health>,
    load: Arc<Load>,
}

impl Endpoint {
    /// The probe that is due, if one is. [`Health::end_probe`] must then follow.
    pub fn begin_probe(&self, settings: HealthSettings) -> Option<Probe> {
        let has_manifest = self.config.backend.protocol().describes_itself();
        self.health.begin_probe(has_manifest, || self.backend.take_staleness(), settings)
    }

    /// Its calls in flight.
    pub fn in_flight(&self) -> u32 {
        self.load.get()
    }
}

/// What a call needs of its endpoint.
#[derive(Debug, Clone, Copy, Default)]
pub struct SelectionHints<'a> {
    /// Whose call it is. Senders take turns in the queue.
    pub sender: &'a str,
    /// The endpoint that holds its task or context.
    pub endpoint: Option<&'a str>,
    /// Whether no other endpoint will do, as for a task.
    pub is_bound: bool,
    /// The version that its conversation is on.
    pub version: Option<&'a str>,
    /// Calls with the same hash key go to the same canary version.
    pub hash_key: Option<u64>,
    /// The endpoints that have failed it, which are the last resort.
    pub tried: &'a [String],
    /// The longest that it can wait.
    pub patience: Duration,
}

/// Why a call got no endpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoPermit {
    /// Each one that would do is out.
    Out,
    /// They are full, and so is the queue or the wait.
    Full,
}

/// An agent's endpoints under one policy.
pub struct Pool {
    /// What callers have left for retries.
    pub retries: Arc<RetryBudget>,
    endpoints: Vec<Endpoint>,
    weights: IndexMap<String, u32>,
    queue: Arc<Queue>,
    queue_size: usize,
    queue_wait: Duration,
}

impl Pool {
    /// An endpoint that `previous` had keeps its health, its load and its session.
    pub fn new(config: &PoolConfig, previous: Option<&Self>) -> Self {
        let endpoint = |config: &Arc<EndpointConfig>| {
            let known = previous.and_then(|pool| pool.endpoint(&config.id));
            let unchanged = known.filter(|known| known.config.is_reached_like(config));
            // A manifest may depend on the settings that changed.
            let has_manifest = config.backend.protocol().describes_itself();
            let health = if has_manifest { unchanged } else { known };
            Endpoint {
                config: Arc::clone(config),
                backend: unchanged
                    .map_or_else(|| backend(config), |known| Arc::clone(&known.backend)),
                health: health.map(|known| Arc::clone(&known.health)).unwrap_or_default(),
                load: known.map(|known| Arc::clone(&known.load)).unwrap_or_default(),
            }
        };
        Self {
            endpoints: config.endpoints.iter().map(endpoint).collect(),
            retries: previous.map(|pool| Arc::clone(&pool.retries)).unwrap_or_default(),
            weights: config.weights.clone(),
            queue: previous.map(|pool| Arc::clone(&pool.queue)).unwrap_or_default(),
            queue_size: config.queue_size,
            queue_wait: config.queue_wait,
        }
    }

    /// Its endpoints, in the policy's order.
    pub fn endpoints(&self) -> &[Endpoint] {
        &self.endpoints
    }

    /// The endpoint with that id.
    pub fn endpoint(&self, id: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.config.id == id)
    }

    /// How many calls are waiting for an endpoint.
    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    /// Whether its endpoints run more than one version.
    pub fn has_versions(&self) -> bool {
        self.endpoints.windows(2).any(|pair| pair[0].config.version != pair[1].config.version)
    }

    /// Whether a healthy endpoint is left that is not among `tried`.
    pub fn has_untried(&self, tried: &[String]) -> bool {
        self.endpoints
            .iter()
            .any(|endpoint| !endpoint.health.is_out() && !tried.contains(&endpoint.config.id))
    }

    /// The same, without those that are resting for `caller`.
    pub fn has_fresh(&self, tried: &[String], caller: &str) -> bool {
        self.endpoints.iter().any(|Endpoint { health, config, .. }| {
            !health.is_out() && !health.is_resting_for(caller) && !tried.contains(&config.id)
        })
    }

    /// Whether a call would get a permit now, at `endpoint` if it needs that one.
    pub fn has_room(&self, endpoint: Option<&str>) -> bool {
        let mut suited =
            self.endpoints.iter().filter(|one| endpoint.is_none_or(|id| id == one.config.id));
        suited.any(|endpoint| !endpoint.health.is_out() && queue::is_free(endpoint))
    }

    /// Takes a permit at the least loaded endpoint that suits `hints`, or waits its turn for one.
    pub async fn acquire(
        &self,
        hints: SelectionHints<'_>,
    ) -> Result<(&Endpoint, Permit), NoPermit> {
        let suited = self.suited(hints);
        if suited.is_empty() {
            return Err(NoPermit::Out);
        }
        let permit = self
            .queue
            .take(hints.sender, &suited, self.queue_size, self.queue_wait.min(hints.patience))
            .await;
        let permit = permit.ok_or(NoPermit::Full)?;
        let endpoint = suited.into_iter().find(|endpoint| permit.is_at(&endpoint.load));
        Ok((endpoint.ok_or(NoPermit::Full)?, permit))
    }

    fn suited(&self, hints: SelectionHints<'_>) -> Vec<&Endpoint> {
        let mut suited: Vec<&Endpoint> =
            self.endpoints.iter().filter(|endpoint| !endpoint.health.is_out()).collect();
        let is_home = |endpoint: &Endpoint| hints.endpoint == Some(&endpoint.config.id);
        if hints.is_bound {
            suited.retain(|endpoint| is_home(endpoint));
        }
        if suited.len() > 1 {
            prefer(&mut suited, |endpoint| !hints.tried.contains(&endpoint.config.id));
            prefer(&mut suited, is_home);
            prefer(&mut suited, |endpoint| !endpoint.health.is_resting_for(hints.sender));
            let runs = |endpoint: &Endpoint, version: Option<&str>| {
                endpoint.config.version.as_deref() == version
            };
            let is_served = |version: &&str| suited.iter().any(|m| runs(m, Some(version)));
            let drawn = || {
                let hash_key = hints.hash_key.unwrap_or_else(|| fastrand::u64(..));
                let unweighted = || {
                    suited[(hints.hash_key? % suited.len() as u64) as usize]
                        .config
                        .version
                        .as_deref()
                };
                self.draw(hash_key, is_served).or_else(unweighted)
            };
            if let Some(version) = hints.version.filter(is_served).or_else(drawn) {
                prefer(&mut suited, |endpoint| runs(endpoint, Some(version)));
            }
            // Among equally loaded endpoints, none is always first.
            fastrand::shuffle(&mut suited);
        }
        suited
    }

    fn draw<'a>(&'a self, hash_key: u64, is_served: impl Fn(&&'a str) -> bool) -> Option<&'a str> {
        let shares =
            self.weights.iter().map(|(version, weight)| (version.as_str(), u64::from(*weight)));
        let shares = || shares.clone().filter(|(version, _)| is_served(version));
        let mut left = hash_key % shares().map(|(_, weight)| weight).sum::<u64>().max(1);
        let drawn = shares()
            .find(|(_, weight)| left.checked_sub(*weight).map(|rest| left = rest).is_none());
        drawn.map(|(version, _)| version)
    }
}

fn backend(config: &EndpointConfig) -> Arc<dyn Backend> {
    let credentials = Arc::clone(&config.credentials);
    match &config.backend {
        BackendConfig::Model(server) => Arc::new(ModelBackend::new(server, credentials)),
        BackendConfig::A2a(agent) => Arc::new(A2aBackend::new(agent, credentials)),
        BackendConfig::Mcp(server) => Arc::new(McpBackend::new(server, credentials)),
        BackendConfig::Http(service) => Arc::new(JsonServiceBackend::new(service, credentials)),
        BackendConfig::OpenApi(service) => Arc::new(OpenApiBackend::new(service, credentials)),
    }
}

/// Keeps those that pass `test`, unless none does.
fn prefer(endpoints: &mut Vec<&Endpoint>, test: impl Fn(&Endpoint) -> bool) {
    if endpoints.iter().any(|endpoint| test(endpoint)) {
        endpoints.retain(|endpoint| test(endpoint));
    }
}
