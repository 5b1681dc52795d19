//! The policy, what its agents offer, and all that is derived from the two. It is built off to the
//! side and swapped whole, and a request finishes on the one that it began with.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use usher_agents::a2a::{Method, TASK_NOT_FOUND, Task};
use usher_agents::http::AgentUrl;
use usher_agents::offer::Offer;
use usher_agents::pool::{Member, Pool};
use usher_agents::{AgentError, Link, Protocol};
use usher_policies::Policy;
use usher_policies::jwt::KeySource;
use usher_router::encoder::IndexMeter;
use usher_router::{AgentSkills, BuildError, Router, Setup, Target};

use crate::auth::{FirstIssuers, KeySet};
use crate::fleet::{Scout, Toolbox};
use crate::path::Place;
use crate::path::routing::IndexSpend;
use crate::store::StateFolder;

/// How long a new agent has to say what it offers, before the snapshot is built without that.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);
const LATER_PATIENCE: Duration = Duration::from_secs(3);

/// Each list is in the order of the policy's agents.
pub(crate) struct Snapshot {
    pub(crate) policy: Arc<Policy>,
    pub(crate) pools: Vec<Arc<Pool>>,
    /// `None` for an OpenAI agent, and for one that has never answered.
    pub(crate) offers: Vec<Option<Arc<Offer>>>,
    /// Those of the policy, and those that were offered.
    pub(crate) skills: Vec<AgentSkills>,
    pub(crate) router: Arc<Router>,
    pub(crate) toolbox: Toolbox,
    pub(crate) key_sets: HashMap<AgentUrl, Arc<KeySet>>,
    /// The gateway reads these from the store when it starts.
    pub(crate) first_issuers: Arc<FirstIssuers>,
    /// Each agent's price as the ledger writes it.
    pub(crate) price_labels: Vec<Option<Arc<str>>>,
    pub(crate) state: StateFolder,
}

/// What a snapshot is built from, besides its policy.
#[derive(Clone, Copy)]
pub(crate) struct Sources<'a> {
    pub(crate) state: &'a StateFolder,
    /// Gives it its model, vectors, fetched keys, sessions and health.
    pub(crate) previous: Option<&'a Snapshot>,
    /// Without one, new agents are not asked what they offer.
    pub(crate) scout: Option<&'a Arc<Scout>>,
    /// Without this, what a remote encoder charges for the triggers is in no ledger.
    pub(crate) spend: Option<IndexSpend<'a>>,
}

impl Snapshot {
    /// For a gateway. This blocks.
    pub(crate) fn build(policy: Arc<Policy>, sources: Sources<'_>) -> Result<Self, BuildError> {
        // Rules alone are better than no gateway, but worse than the last good policy.
        let is_first = sources.previous.is_none();
        let setup =
            Setup { tolerates_outage: is_first, defers_downloads: !is_first, ..Setup::default() };
        // These agents seldom report usage, and the first call must not wait for the tokenizer.
        if policy.agents.iter().any(|agent| agent.protocol.describes_itself()) {
            usher_agents::tokens::load();
        }
        Self::build_with(policy, sources, setup)
    }

    /// The same for a command, which would rather wait or fail than give another answer.
    pub(crate) fn build_for_command(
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
        let Sources { state, previous, scout, spend } = sources;
        let pools: Vec<_> = (policy.agents.iter())
            .map(|agent| {
                let known = previous
                    .and_then(|old| Some(&*old.pools[old.target(agent.name())?.agent_index]));
                Arc::new(Pool::new(&agent.pool, known))
            })
            .collect();
        if let Some(scout) = scout {
            let patience = if previous.is_none() { FIRST_PATIENCE } else { LATER_PATIENCE };
            tokio::runtime::Handle::current().block_on(scout.meet(&policy, &pools, patience));
        }
        let offer =
            |pool: &Arc<Pool>| Scout::live_offer(pool).or_else(|| Scout::saved_offer(pool, state));
        let offers: Vec<_> = pools.iter().map(offer).collect();
        let skills: Vec<_> = (policy.agents.iter().zip(&policy.skills).zip(&offers))
            .map(|((agent, stated), offer)| match offer {
                Some(offer) => agent.skills_with(stated, offer),
                None => stated.clone(),
            })
            .collect();

        let meter = spend.map(|spend| spend.meter(Arc::clone(&policy)));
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
        let price_labels =
            policy.agents.iter().map(|agent| agent.price.map(|p| p.to_string().into())).collect();
        let (toolbox, state) = (Toolbox::new(&policy, &offers), state.clone());
        let first_issuers = previous.map(|old| Arc::clone(&old.first_issuers)).unwrap_or_default();
        Ok(Self {
            policy,
            pools,
            offers,
            skills,
            router,
            toolbox,
            key_sets,
            first_issuers,
            price_labels,
            state,
        })
    }

    /// The agent of `agent` or `agent/skill`, with that skill whether or not it has it.
    pub(crate) fn target(&self, name: &str) -> Option<Target> {
        let (agent, skill) =
            name.split_once('/').map_or((name, None), |(a, s)| (a, Some(s.into())));
        Some(Target { skill, ..self.router.find(agent)? })
    }

    /// An endpoint of `agent` or `agent/skill`, if it still has it.
    pub(crate) fn member(&self, name: &str, endpoint: &str) -> Option<&Member> {
        self.pools[self.target(name)?.agent_index].member(endpoint)
    }

    /// Gets or cancels a task at the A2A agent `name`, which costs nothing. `None` if it has none there.
    pub(crate) async fn ask_after_task(
        &self,
        scout: &Scout,
        name: &str,
        place: &Place,
        method: Method,
    ) -> Option<Result<Task, AgentError>> {
        let Link::A2a(agent) = &*self.member(name, &place.endpoint)?.site.link else { return None };
        let line = scout.line(&self.policy, &self.policy.agents[self.target(name)?.agent_index]);
        match agent.task(line, method, place.task.as_deref()?).await {
            Err(AgentError::Rpc(error)) if error.code == TASK_NOT_FOUND => None,
            answer => Some(answer),
        }
    }

    pub(crate) fn protocol_of(&self, target: &Target) -> Protocol {
        self.policy.agents[target.agent_index].protocol
    }

    pub(crate) fn is_workflow(&self, target: &Target) -> bool {
        self.protocol_of(target) == Protocol::Workflow
    }

    /// Whether the agent is an MCP server whose tools are not known, so that none can be called.
    pub(crate) fn is_unheard(&self, index: usize) -> bool {
        self.policy.agents[index].protocol == Protocol::Mcp && self.lacks_offer(index)
    }

    /// Whether an agent has yet to show its card or its tools.
    pub(crate) fn lacks_offer(&self, index: usize) -> bool {
        matches!(self.policy.agents[index].protocol, Protocol::A2a | Protocol::Mcp)
            && self.offers[index].is_none()
    }

    /// Whether any agent has a use for a chat's conversation id.
    pub(crate) fn has_conversations(&self) -> bool {
        self.policy.agents.iter().any(|a| matches!(a.protocol, Protocol::A2a | Protocol::Workflow))
            || self.pools.iter().any(|pool| pool.has_versions())
    }

    /// Whether an agent has since offered something else.
    pub(crate) fn is_outdated(&self) -> bool {
        self.pools.iter().zip(&self.offers).any(|(pool, known)| {
            Scout::live_offer(pool)
                .is_some_and(|offer| known.as_ref().is_none_or(|known| !Arc::ptr_eq(known, &offer)))
        })
    }

    /// Ends MCP sessions, and stops child processes.
    pub(crate) async fn close(&self) {
        let members = self.pools.iter().flat_map(|pool| pool.members());
        futures_util::future::join_all(members.map(|member| member.site.link.close())).await;
    }
}
