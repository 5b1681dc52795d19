//! The policy, what its agents offer, and all that is derived from the two. It is built off to the
//! side and swapped whole, and a request finishes on the one that it began with.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use usher_agents::pool::{Endpoint, Pool};
use usher_outbound::KeySet;
use usher_policies::backend::{Oauth, Remote};
use usher_policies::jwt::KeySource;
use usher_policies::{Agent, Policy, Tariff};
use usher_protocol::{Manifest, Protocol};
use usher_router::encoder::{IndexMeter, RemoteCall};
use usher_router::{AgentSkills, BuildError, Router, Setup, Target};
use usher_store::StateFolder;

use crate::credentials::FirstIssuers;
use usher_fleet::LiveCatalogue;
use usher_fleet::{HealthChecker, Toolbox, pins};

/// Embedding more triggers than this would keep the port closed for many seconds.
const MAX_TEXTS_AT_START: usize = 10_000;
/// How long a new agent has to say what it offers, before the snapshot is built without that.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);
const LATER_PATIENCE: Duration = Duration::from_secs(3);

/// Each list is in the order of the policy's agents.
pub struct Snapshot {
    pub policy: Arc<Policy>,
    pub pools: Vec<Arc<Pool>>,
    /// What each last offered. `None` for a model, and for one that has never answered.
    pub offered: Vec<Option<Arc<Manifest>>>,
    /// The pin of each whose changes are held.
    pins: Vec<Option<Arc<Manifest>>>,
    /// What is in force, which comes of those two.
    pub manifests: Vec<Option<Arc<Manifest>>>,
    /// The agents that have no manifest yet, and show theirs only to a user.
    pub awaiting_users: Vec<usize>,
    /// Those of the policy, and those that were offered.
    pub skills: Vec<AgentSkills>,
    pub router: Arc<Router>,
    pub toolbox: Toolbox,
    pub key_sets: HashMap<Remote, Arc<KeySet>>,
    /// The gateway reads these from the store when it starts.
    pub first_issuers: Arc<FirstIssuers>,
    pub catalogue: Arc<LiveCatalogue>,
    /// Each agent's price as the ledger writes it.
    pub price_labels: Vec<Option<Arc<str>>>,
    pub state: StateFolder,
}

/// What a snapshot is built from, besides its policy.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub state: &'a StateFolder,
    /// Gives it its model, vectors, fetched keys, sessions and health.
    pub previous: Option<&'a Snapshot>,
    /// Without one, new agents are not asked what they offer.
    pub health_checker: Option<&'a Arc<HealthChecker>>,
    /// Without this, what a remote encoder charges for the triggers is in no ledger.
    pub spend: Option<&'a dyn IndexSpend>,
}

/// Where the embedding of triggers and tools is charged. No budget refuses it.
pub trait IndexSpend: Sync {
    /// This blocks.
    fn record(&self, policy: &Policy, texts: &[&str], call: RemoteCall);
}

/// The router may call the result from threads of its own.
fn index_meter<'a>(
    spend: &'a dyn IndexSpend,
    policy: &'a Policy,
) -> impl Fn(&[&str], RemoteCall) + Sync + 'a {
    let runtime = Handle::current();
    move |texts, call| {
        let _entered = runtime.enter();
        spend.record(policy, texts, call);
    }
}

impl Snapshot {
    /// For a gateway. This blocks.
    pub fn build(policy: Arc<Policy>, sources: Sources<'_>) -> Result<Self, BuildError> {
        // Rules alone are better than no gateway, but worse than the last good policy.
        let is_first = sources.previous.is_none();
        let lacks_routes = sources.previous.is_none_or(|previous| previous.router.is_indexing());
        let setup = Setup {
            tolerates_outage: is_first,
            defers_downloads: !is_first,
            max_new_texts: lacks_routes.then_some(MAX_TEXTS_AT_START),
            ..Setup::default()
        };
        // These agents seldom report usage, and the first call must not wait for the tokenizer.
        if policy.agents.iter().any(|agent| !agent.protocol.is_model() && agent.workflow.is_none())
        {
            usher_protocol::tokens::load();
        }
        Self::build_with(policy, sources, setup)
    }

    /// The same for a command, which would rather wait or fail than give another answer.
    pub fn build_for_command(
        policy: Arc<Policy>,
        sources: Sources<'_>,
    ) -> Result<Self, BuildError> {
        Self::build_with(policy, sources, Setup { is_patient: true, ..Setup::default() })
    }

    fn build_with(
        policy: Arc<Policy>,
        sources: Sources<'_>,
        setup: Setup<'_>,
    ) -> Result<Self, BuildError> {
        let Sources { state, previous, health_checker, spend } = sources;
        let pools: Vec<_> = (policy.agents.iter())
            .map(|agent| {
                let known = previous
                    .and_then(|old| Some(&*old.pools[old.target(agent.name())?.agent_index]));
                Arc::new(Pool::new(&agent.pool, known))
            })
            .collect();
        if let Some(health_checker) = health_checker {
            let patience = if previous.is_none() { FIRST_PATIENCE } else { LATER_PATIENCE };
            Handle::current().block_on(health_checker.await_manifests(&policy, &pools, patience));
        }
        let manifest = |pool: &Arc<Pool>| {
            HealthChecker::live_manifest(pool)
                .or_else(|| HealthChecker::saved_manifest(pool, state))
        };
        let offered: Vec<_> = pools.iter().map(manifest).collect();
        let pins: Vec<_> =
            policy.agents.iter().map(|agent| health_checker?.pins.holding(agent)).collect();
        let manifests: Vec<_> = (offered.iter().zip(&pins))
            .map(|(offered, pin)| match pin {
                Some(pin) => Some(Arc::new(pins::held(pin, offered.as_deref()))),
                None => offered.clone(),
            })
            .collect();
        let awaits_user = |index: &usize| {
            let agent = &policy.agents[*index];
            agent.protocol.describes_itself()
                && manifests[*index].is_none()
                && agent.oauth.as_ref().is_some_and(Oauth::is_personal)
        };
        let awaiting_users = (0..pools.len()).filter(awaits_user).collect();
        let skills: Vec<_> = (policy.agents.iter().zip(&policy.skills).zip(&manifests))
            .map(|((agent, stated), manifest)| match manifest {
                Some(manifest) => agent.skills_with(stated, manifest),
                None => stated.clone(),
            })
            .collect();

        let metered = Arc::clone(&policy);
        let meter = spend.map(|spend| index_meter(spend, &metered));
        let setup = Setup {
            meter: meter.as_ref().map(|meter| meter as IndexMeter<'_>),
            base_folder: Some(&policy.folder),
            cache_folder: Some(&state.vectors()),
            previous: previous.map(|previous| &*previous.router),
            ..setup
        };
        let router = match previous
            .filter(|old| Arc::ptr_eq(&old.policy, &policy) && old.skills == skills)
        {
            Some(same) => Arc::clone(&same.router),
            None => Arc::new(Router::build(&policy.routing, &skills, &setup)?),
        };

        let mut key_sets = HashMap::new();
        for issuer in policy.issuers.iter().chain(&policy.operators.issuers) {
            if let KeySource::Published(url) = &issuer.keys {
                let kept = previous.and_then(|previous| previous.key_sets.get(url)).cloned();
                key_sets.insert(
                    url.clone(),
                    kept.unwrap_or_else(|| Arc::new(KeySet::new(url.clone()))),
                );
            }
        }
        let catalogue = LiveCatalogue::open(&policy, state, previous.map(|old| &old.catalogue));
        let price_labels =
            policy.agents.iter().map(|agent| agent.price.map(|p| p.to_string().into())).collect();
        let (toolbox, state) = (Toolbox::new(&policy, &manifests), state.clone());
        let first_issuers = previous.map(|old| Arc::clone(&old.first_issuers)).unwrap_or_default();
        Ok(Self {
            policy,
            pools,
            offered,
            pins,
            manifests,
            awaiting_users,
            skills,
            router,
            toolbox,
            key_sets,
            first_issuers,
            catalogue,
            price_labels,
            state,
        })
    }

    /// The agent of `agent` or `agent/skill`, with that skill whether or not it has it.
    pub fn target(&self, name: &str) -> Option<Target> {
        let respelt = self.with_slash(name);
        let name = respelt.as_deref().unwrap_or(name);
        let (agent, skill) =
            name.split_once('/').map_or((name, None), |(a, s)| (a, Some(s.into())));
        Some(Target { skill, ..self.router.find(agent)? })
    }

    /// `agent/skill` for `agent__skill`, which is how clients that refuse a slash must write it.
    pub(crate) fn with_slash(&self, name: &str) -> Option<String> {
        if !name.contains("__") || name.contains('/') || self.router.find(name).is_some() {
            return None;
        }
        if let Some(tool) = self.toolbox.tools.get(name) {
            return Some(format!("{}/{}", tool.agent, tool.name));
        }
        let (agent, skill) = name.split_once("__")?;
        self.router.find(agent).map(|_| format!("{agent}/{skill}"))
    }

    /// The prices of a call to one of its agents.
    pub fn tariff<'a>(
        &self,
        agent: &'a Agent,
        skill: Option<&str>,
        model: Option<&str>,
    ) -> Tariff<'a> {
        agent.tariff(self.catalogue.get().as_deref(), skill, model)
    }

    /// An endpoint of `agent` or `agent/skill`, if it still has it.
    pub fn endpoint(&self, name: &str, endpoint: &str) -> Option<&Endpoint> {
        self.pools[self.target(name)?.agent_index].endpoint(endpoint)
    }

    /// Indexes the tools for search, unless that has been done. This blocks, and may download.
    pub fn build_tool_finder(&self, spend: &dyn IndexSpend) -> Result<(), BuildError> {
        let setup = Setup {
            base_folder: Some(&self.policy.folder),
            cache_folder: Some(&self.state.vectors().join("tools")),
            previous: Some(&self.router),
            meter: Some(&index_meter(spend, &self.policy)),
            ..Setup::default()
        };
        self.toolbox.build_finder(&self.policy, &setup)
    }

    pub fn protocol_of(&self, target: &Target) -> Protocol {
        self.policy.agents[target.agent_index].protocol
    }

    pub fn is_workflow(&self, target: &Target) -> bool {
        self.protocol_of(target) == Protocol::Workflow
    }

    /// Whether the agent is an MCP server whose tools are not known, so that none can be called.
    pub fn is_unheard(&self, index: usize) -> bool {
        self.policy.agents[index].protocol.offers_tools() && self.lacks_manifest(index)
    }

    /// Whether an agent has yet to show its card or its tools.
    pub fn lacks_manifest(&self, index: usize) -> bool {
        self.policy.agents[index].protocol.describes_itself() && self.manifests[index].is_none()
    }

    /// Whether any agent has a use for a chat's conversation id.
    pub fn has_conversations(&self) -> bool {
        let has_use =
            |agent: &Agent| agent.protocol.keeps_conversations() || agent.workflow.is_some();
        self.policy.agents.iter().any(has_use) || self.pools.iter().any(|pool| pool.has_versions())
    }

    /// Whether an agent has since offered something else, or had a change approved.
    pub fn is_outdated(&self, health_checker: &HealthChecker) -> bool {
        let is_news = |now: Option<Arc<Manifest>>, known: &Option<Arc<Manifest>>| {
            now.is_some_and(|now| known.as_ref().is_none_or(|known| !Arc::ptr_eq(known, &now)))
        };
        self.policy.agents.iter().enumerate().any(|(index, agent)| {
            is_news(HealthChecker::live_manifest(&self.pools[index]), &self.offered[index])
                || is_news(health_checker.pins.holding(agent), &self.pins[index])
        })
    }

    /// Ends MCP sessions, and stops child processes.
    pub async fn close(&self) {
        let endpoints = self.pools.iter().flat_map(|pool| pool.endpoints());
        futures_util::future::join_all(endpoints.map(|endpoint| endpoint.backend.close())).await;
    }
}
