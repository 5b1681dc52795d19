//! Every MCP server's tools, by the names that callers see, and the search among them.

use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::Value;
use usher_agents::Link;
use usher_agents::mcp::public_name;
use usher_agents::offer::Offer;
use usher_agents::schema::{Mismatch, Schema};
use usher_agents::value::Edit;
use usher_policies::{Caller, Policy};
use usher_router::{AgentSkills, BuildError, Router, RoutingConfig, Setup, SkillConfig};

use crate::path::routing::IndexSpend;
use crate::snapshot::Snapshot;

#[derive(Default)]
pub(crate) struct Toolbox {
    pub(crate) tools: IndexMap<String, Tool>,
    /// Built when first needed, since it may be the only use for a model.
    finder: OnceLock<Router>,
    building: Mutex<()>,
}

pub(crate) struct Tool {
    pub(crate) agent_index: usize,
    pub(crate) agent: Arc<str>,
    /// Its server's name for it.
    pub(crate) name: Arc<str>,
    offer: Arc<Offer>,
    position: usize,
    /// `None` for a schema that does not compile, which is left to its server.
    schema: OnceLock<Option<Schema>>,
}

impl Tool {
    /// As its server lists it.
    pub(crate) fn definition(&self) -> &Value {
        &self.offer.tools[self.position]
    }

    pub(crate) fn is_for(&self, caller: &Caller) -> bool {
        caller.agents.contains(self.agent_index) && caller.allows_tool(&self.agent, &self.name)
    }

    pub(crate) fn check(&self, arguments: &Value) -> Result<(), Mismatch> {
        let schema =
            self.schema.get_or_init(|| Schema::new(&self.definition()["inputSchema"]).ok());
        schema.as_ref().map_or(Ok(()), |schema| schema.check(Some(arguments)))
    }
}

impl Toolbox {
    pub(crate) fn new(policy: &Policy, offers: &[Option<Arc<Offer>>]) -> Self {
        let mut tools = IndexMap::new();
        for (agent_index, (agent, offer)) in policy.agents.iter().zip(offers).enumerate() {
            let link = agent.pool.sites.first().map(|site| &*site.link);
            let (Some(Link::Mcp(server)), Some(offer)) = (link, offer) else { continue };
            for (position, definition) in offer.tools.iter().enumerate() {
                // A saved offer may be older than the policy's list.
                let Some(name) = definition.text("name").filter(|name| server.allows(name)) else {
                    continue;
                };
                let (agent, offer) = (Arc::clone(agent.name()), Arc::clone(offer));
                let key = public_name(&agent, name);
                let tool = Tool {
                    agent_index,
                    agent,
                    name: name.into(),
                    offer,
                    position,
                    schema: OnceLock::new(),
                };
                tools.entry(key).or_insert(tool);
            }
        }
        Self { tools, ..Self::default() }
    }

    /// The tool that `agent` itself calls `name`.
    pub(crate) fn own(&self, agent: &str, name: &str) -> Option<&Tool> {
        self.tools
            .get(&public_name(agent, name))
            .filter(|tool| *tool.agent == *agent && *tool.name == *name)
    }

    pub(crate) fn finder(&self) -> Option<&Router> {
        self.finder.get()
    }

    /// Builds a router in which each tool is an agent, so that any set of them can be searched.
    /// This blocks, and may download.
    pub(crate) fn build_finder(
        &self,
        snapshot: &Snapshot,
        spend: IndexSpend<'_>,
    ) -> Result<(), BuildError> {
        let _only_one = self.building.lock();
        if self.finder().is_some() {
            return Ok(());
        }
        let policy = &snapshot.policy;
        let describe = |(key, tool): (&String, &Tool)| {
            let offered =
                tool.offer.skills.get(tool.position).and_then(|skill| skill.description.as_deref());
            let terms = policy.agents[tool.agent_index].terms_of(Some(&tool.name));
            let stated = terms.map(|terms| terms.routing.clone()).unwrap_or_default();
            let words = tool.name.replace(['_', '-', '.'], " ");
            let description = format!(
                "{words}: {}",
                stated.description.as_deref().or(offered).unwrap_or(&tool.agent)
            );
            let triggers =
                stated.triggers.into_iter().filter(|text| !text.trim().is_empty()).collect();
            let skill =
                SkillConfig { description: Some(description), triggers, ..SkillConfig::default() };
            AgentSkills {
                name: key.clone(),
                skills: [("tool".to_owned(), skill)].into(),
                ..AgentSkills::default()
            }
        };
        let RoutingConfig { engine, model, languages, remote, .. } = policy.routing.clone();
        let config = RoutingConfig {
            engine,
            model,
            languages,
            remote,
            classifier: Some(false),
            ..RoutingConfig::default()
        };
        let setup = Setup {
            base_folder: Some(&policy.folder),
            cache_folder: Some(&snapshot.state.vectors().join("tools")),
            previous: Some(&snapshot.router),
            meter: Some(&spend.meter(Arc::clone(policy))),
            ..Setup::default()
        };
        let finder =
            Router::build(&config, &self.tools.iter().map(describe).collect::<Vec<_>>(), &setup)?;
        self.finder.get_or_init(|| finder);
        Ok(())
    }
}
