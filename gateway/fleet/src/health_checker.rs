//! Checks on agents: reads their cards and lists, and probes the endpoints that are idle or failing.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;
use usher_agents::http::{CallOptions, Client, NoTrustRoots};
use usher_agents::pool::{Endpoint, Pool, Probe};
use usher_policies::{Agent, Policy};
use usher_protocol::memory::{BufferLimits, MemoryPools, RequestMemory};
use usher_protocol::{AgentError, Manifest};
use usher_store::{StateFolder, replace_file};
use usher_tokens::TokenCache;

use super::pins::Pins;

const MAX_WARNINGS: usize = 20;
const PROBE_POLL: Duration = Duration::from_millis(5);
const CONFIRMATION_WAIT: Duration = Duration::from_millis(250);
const LEAST_OWN_BYTES: u64 = 512 << 20;

/// Also holds what snapshots and all calls to agents draw on: connections, memory, tokens and pins.
pub struct HealthChecker {
    pub client: Client,
    pub memory: MemoryPools,
    pub tokens: Arc<TokenCache>,
    pub pins: Pins,
    folder: PathBuf,
    probes: TaskTracker,
}

impl HealthChecker {
    pub fn new(state: &StateFolder) -> Result<Arc<Self>, NoTrustRoots> {
        Ok(Arc::new(Self {
            client: Client::new()?,
            memory: MemoryPools::default(),
            tokens: Arc::default(),
            pins: Pins::default(),
            folder: state.offers(),
            probes: TaskTracker::new(),
        }))
    }

    pub fn call_options<'a>(
        &'a self,
        policy: &Policy,
        agent: &'a Agent,
        memory: &'a RequestMemory,
    ) -> CallOptions<'a> {
        CallOptions {
            client: &self.client,
            tls: agent.pool.endpoints.first().and_then(|endpoint| endpoint.tls.as_deref()),
            token: None,
            timeouts: agent.timeouts,
            memory,
            max_body: policy.edge.buffers.body,
        }
    }

    /// For a request of Usher's own. What agents offer must not depend on the room left for bodies.
    pub fn own_memory(&self, policy: &Policy) -> RequestMemory {
        let total = policy.edge.buffers.total.max(LEAST_OWN_BYTES);
        self.memory.account(BufferLimits { total, ..policy.edge.buffers })
    }

    /// Starts each probe that is due. An endpoint has one at a time.
    pub fn probe(self: &Arc<Self>, policy: &Arc<Policy>, pools: &[Arc<Pool>]) {
        for (index, pool) in pools.iter().enumerate() {
            for (position, endpoint) in pool.endpoints().iter().enumerate() {
                if let Some(probe) = endpoint.begin_probe(policy.health) {
                    let (health_checker, policy, pool) =
                        (Arc::clone(self), Arc::clone(policy), Arc::clone(pool));
                    self.probes.spawn(async move {
                        health_checker
                            .probe_endpoint(
                                &policy,
                                &policy.agents[index],
                                &pool.endpoints()[position],
                                probe,
                            )
                            .await;
                    });
                }
            }
        }
    }

    /// Gives agents that were never seen this long to say what they offer. The rest do so later.
    pub async fn await_manifests(
        self: &Arc<Self>,
        policy: &Arc<Policy>,
        pools: &[Arc<Pool>],
        patience: Duration,
    ) {
        self.probe(policy, pools);
        let (deadline, endpoints) =
            (Instant::now() + patience, || pools.iter().flat_map(|pool| pool.endpoints()));
        while Instant::now() < deadline && endpoints().any(|endpoint| endpoint.health.is_unseen()) {
            sleep(PROBE_POLL).await;
        }
    }

    /// Probes a suspect endpoint now, and waits a moment, so that the next call knows the result.
    pub async fn confirm(
        self: &Arc<Self>,
        policy: &Arc<Policy>,
        pools: &[Arc<Pool>],
        suspect: &Endpoint,
    ) {
        self.probe(policy, pools);
        let deadline = Instant::now() + CONFIRMATION_WAIT;
        while Instant::now() < deadline && suspect.health.is_suspect() {
            sleep(PROBE_POLL).await;
        }
    }

    /// Makes a request that costs nothing, with a token if there is one to be had. An agent that takes
    /// only its users' tokens is healthy if it asks for one.
    pub async fn ask_freely<T: Default>(
        &self,
        policy: &Policy,
        agent: &Agent,
        ask: impl AsyncFnOnce(CallOptions<'_>) -> Result<T, AgentError>,
    ) -> Result<T, AgentError> {
        let token = self.tokens.for_probe(agent).await.map_err(|error| error.unreachable())?;
        let memory = self.own_memory(policy);
        let options = self.call_options(policy, agent, &memory).briefly();
        match (ask(CallOptions { token: token.as_ref(), ..options }).await, &agent.oauth) {
            (Err(error), Some(oauth)) if error.is_unauthorised() => {
                token.inspect(|token| self.tokens.reject(oauth, token));
                oauth.is_personal().then(T::default).ok_or(error)
            }
            (result, _) => result,
        }
    }

    async fn probe_endpoint(
        &self,
        policy: &Policy,
        agent: &Agent,
        endpoint: &Endpoint,
        probe: Probe,
    ) {
        let ask = async |options: CallOptions<'_>| match probe {
            Probe::Reach => endpoint.backend.reach(options).await.map(|()| None),
            Probe::Discover | Probe::Confirm => endpoint.backend.discover(options).await,
        };
        let change = endpoint.health.end_probe(self.ask_freely(policy, agent, ask).await);
        let agent = &**agent.name();
        let origin = endpoint.config.backend.origin();
        if let Some(problem) = change.problem {
            tracing::warn!(agent, endpoint = origin, problem, "an agent cannot be used");
        }
        if change.is_taken_out {
            let (_, cause) = endpoint.health.standing();
            tracing::warn!(agent, endpoint = origin, cause, "an endpoint is out");
        }
        if change.has_returned {
            tracing::info!(agent, endpoint = origin, "an endpoint is back");
        }
        if let Some(manifest) = endpoint.health.manifest().filter(|_| change.has_new_manifest) {
            for problem in manifest.problems.iter().take(MAX_WARNINGS) {
                tracing::warn!(agent, problem, "an agent offers an item that is not valid");
            }
            let path = manifest_file(&self.folder, endpoint);
            // Without the file, a start during an outage only knows less.
            let save = move || replace_file(&path, &serde_json::to_vec(&*manifest)?);
            drop(tokio::task::spawn_blocking(save).await);
        }
    }

    /// What an agent's first endpoint that has answered last offered.
    pub fn live_manifest(pool: &Pool) -> Option<Arc<Manifest>> {
        let mut manifests =
            pool.endpoints().iter().filter_map(|endpoint| endpoint.health.manifest());
        let first = manifests.next()?;
        // An endpoint of a version that is not allowed offers nothing.
        Some(if first.skills.is_empty() { manifests.next().unwrap_or(first) } else { first })
    }

    /// What it offered before this process began. This blocks.
    pub fn saved_manifest(pool: &Pool, state: &StateFolder) -> Option<Arc<Manifest>> {
        let speaking = pool
            .endpoints()
            .iter()
            .filter(|endpoint| endpoint.config.backend.protocol().describes_itself());
        let mut files = speaking
            .filter_map(|endpoint| std::fs::read(manifest_file(&state.offers(), endpoint)).ok());
        files.find_map(|file| serde_json::from_slice(&file).ok())
    }
}

fn manifest_file(folder: &Path, endpoint: &Endpoint) -> PathBuf {
    folder.join(format!("{}.json", endpoint.config.id))
}
