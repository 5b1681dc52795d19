//! Every agent's tools, by the names that callers see, and the search among them.

use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::Value;
use usher_policies::backend::BackendConfig;
use usher_policies::{Caller, Policy};
use usher_protocol::Manifest;
use usher_protocol::mcp::public_name;
use usher_protocol::schema::{Mismatch, Schema};
use usher_protocol::value::Edit;
use usher_router::{AgentSkills, BuildError, Router, RoutingConfig, Setup, SkillConfig};

#[derive(Default)]
pub struct Toolbox {
    pub tools: IndexMap<String, Tool>,
    /// Built when first needed, since it may be the only use for a model.
    finder: OnceLock<Router>,
    building: Mutex<()>,
}

pub struct Tool {
    pub agent_index: usize,
    pub agent: Arc<str>,
    /// Its server's name for it.
    pub name: Arc<str>,
    manifest: Arc<Manifest>,
    position: usize,
    /// `None` for a schema that does not compile, which is left to its server.
    schema: OnceLock<Option<Schema>>,
}

impl Tool {
    /// As its server lists it.
    pub fn definition(&self) -> &Value {
        &self.manifest.tools[self.position]
    }

    pub fn is_for(&self, caller: &Caller) -> bool {
        caller.agents.contains(self.agent_index) && caller.allows_tool(&self.agent, &self.name)
    }

    pub fn check(&self, arguments: &Value) -> Result<(), Mismatch> {
        let schema =
            self.schema.get_or_init(|| Schema::new(&self.definition()["inputSchema"]).ok());
        schema.as_ref().map_or(Ok(()), |schema| schema.check(Some(arguments)))
    }
}

impl Toolbox {
    pub fn new(policy: &Policy, manifests: &[Option<Arc<Manifest>>]) -> Self {
        let mut tools = IndexMap::new();
        for (agent_index, (agent, manifest)) in policy.agents.iter().zip(manifests).enumerate() {
            let backend = agent.pool.endpoints.first().map(|endpoint| &endpoint.backend);
            let (Some(allowed), Some(manifest)) =
                (backend.and_then(BackendConfig::tools), manifest)
            else {
                continue;
            };
            for (position, definition) in manifest.tools.iter().enumerate() {
                // A saved manifest may be older than the policy's list.
                let Some(name) = definition.text("name").filter(|name| allowed.allows(name)) else {
                    continue;
                };
                let (agent, manifest) = (Arc::clone(agent.name()), Arc::clone(manifest));
                let key = public_name(&agent, name);
                let tool = Tool {
                    agent_index,
                    agent,
                    name: name.into(),
                    manifest,
                    position,
                    schema: OnceLock::new(),
                };
                tools.entry(key).or_insert(tool);
            }
        }
        Self { tools, ..Self::default() }
    }

    /// The tool that `agent` itself calls `name`.
    pub fn own(&self, agent: &str, name: &str) -> Option<&Tool> {
        self.tools
            .get(&public_name(agent, name))
            .filter(|tool| *tool.agent == *agent && *tool.name == *name)
    }

    pub fn finder(&self) -> Option<&Router> {
        self.finder.get()
    }

    /// Builds a router in which each tool is an agent, so that any set of them can be searched.
    /// This blocks, and may download.
    pub fn build_finder(&self, policy: &Policy, setup: &Setup<'_>) -> Result<(), BuildError> {
        let _only_one = self.building.lock();
        if self.finder().is_some() {
            return Ok(());
        }
        let describe = |(key, tool): (&String, &Tool)| {
            let offered = tool
                .manifest
                .skills
                .get(tool.position)
                .and_then(|skill| skill.description.as_deref());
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
        let finder =
            Router::build(&config, &self.tools.iter().map(describe).collect::<Vec<_>>(), setup)?;
        self.finder.get_or_init(|| finder);
        Ok(())
    }
}
