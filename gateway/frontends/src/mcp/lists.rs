//! What one caller sees at one path: its lists, and whose each name in them is.

use std::sync::Arc;

use serde_json::{Value, json};
use usher_fleet::Tool;
use usher_pipeline::{Context, Error};
use usher_policies::{Agent, Identity};
use usher_protocol::Manifest;
use usher_protocol::mcp::public_name;
use usher_protocol::value::Edit;
use usher_router::Target;

use super::own_tools;
use crate::connections::takes_sign_ins;

pub(super) struct Catalog<'a> {
    pub(super) context: Context<'a>,
    pub(super) identity: &'a Identity,
    /// The agent that the path names.
    pub(super) agent: Option<Target>,
}

/// A server's name, and what it offers.
type Server<'a> = (&'a Arc<str>, &'a Manifest);

impl<'a> Catalog<'a> {
    pub(super) fn new(
        context: Context<'a>,
        identity: &'a Identity,
        agent: Option<&str>,
    ) -> Result<Self, Error> {
        let agent = agent.map(|name| crate::targets::named(context, identity, name)).transpose()?;
        Ok(Self { context, identity, agent })
    }

    /// The MCP server that the path names.
    pub(super) fn server(&self) -> Option<&Target> {
        self.agent.as_ref().filter(|agent| self.context.snapshot.protocol_of(agent).offers_tools())
    }

    fn shows(&self, index: usize) -> bool {
        self.identity.caller.agents.contains(index)
            && self.agent.as_ref().is_none_or(|agent| agent.agent_index == index)
    }

    pub(super) fn servers(&self) -> impl Iterator<Item = Server<'a>> {
        let snapshot = self.context.snapshot;
        let agents = snapshot.policy.agents.iter().zip(&snapshot.manifests).enumerate();
        let shown = agents
            .filter(|(index, (agent, _))| agent.protocol.offers_tools() && self.shows(*index));
        shown.filter_map(|(_, (agent, manifest))| Some((agent.name(), manifest.as_deref()?)))
    }

    /// Those that show their tools only to a user who has signed in, which none has yet.
    pub(super) fn unconnected_servers(&self) -> impl Iterator<Item = &'a Agent> {
        let snapshot = self.context.snapshot;
        let shown = snapshot.awaiting_users.iter().filter(|index| self.shows(**index));
        shown.map(|index| &snapshot.policy.agents[*index]).filter(|agent| takes_sign_ins(agent))
    }

    /// Fails if the path names a server that has never said what it offers.
    pub(super) fn check_known(&self) -> Result<(), Error> {
        match self.server().filter(|server| self.context.snapshot.is_unheard(server.agent_index)) {
            Some(server) if self.unconnected_servers().next().is_none() => {
                Err(Error::Out(Arc::clone(&server.agent)))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn instructions(&self) -> Option<String> {
        self.server()
            .and(self.servers().next())
            .and_then(|(_, manifest)| manifest.instructions.clone())
    }

    /// The tool of that name here, whether or not the caller may use it.
    pub(super) fn tool(&self, name: &str) -> Option<&'a Tool> {
        let toolbox = &self.context.snapshot.toolbox;
        match &self.agent {
            Some(agent) => toolbox.own(&agent.agent, name),
            None => toolbox.tools.get(name),
        }
    }

    pub(super) fn list(&self, method: &str) -> Option<Value> {
        let (key, items) = match method {
            "tools/list" => (
                "tools",
                self.tools().into_iter().chain(own_tools::connect_definition(self)).collect(),
            ),
            "prompts/list" => (
                "prompts",
                self.prompts().map(|(name, _, prompt)| renamed(prompt, "name", &name)).collect(),
            ),
            "resources/list" => {
                ("resources", self.addressed(|manifest| &manifest.resources, "uri"))
            }
            "resources/templates/list" => {
                ("resourceTemplates", self.addressed(|manifest| &manifest.templates, "uriTemplate"))
            }
            _ => return None,
        };
        Some(json!({key: items, "ttlMs": 0, "cacheScope": "private"}))
    }

    fn tools(&self) -> Vec<Value> {
        let caller = &self.identity.caller;
        let all = self.context.snapshot.toolbox.tools.iter();
        let mut allowed =
            all.filter(|(_, tool)| self.shows(tool.agent_index) && tool.is_for(caller)).peekable();
        match (&self.agent, self.server()) {
            (_, Some(_)) => allowed.map(|(_, tool)| tool.definition().clone()).collect(),
            (Some(_), None) => vec![own_tools::ask_definition(self)],
            _ if caller.has_tool_search => {
                vec![own_tools::find_definition(), own_tools::call_definition()]
            }
            _ => {
                let own = [own_tools::ask_definition(self)]
                    .into_iter()
                    .chain(allowed.peek().map(|_| own_tools::find_definition()));
                own.chain(allowed.map(|(name, tool)| self.public_tool(name, tool))).collect()
            }
        }
    }

    /// Each prompt's name here, its server and its definition.
    fn prompts(&self) -> impl Iterator<Item = (String, &'a Arc<str>, &'a Value)> {
        self.servers().flat_map(move |(server, manifest)| {
            manifest.prompts.iter().map(move |prompt| {
                let own = prompt.text("name").unwrap_or_default();
                (
                    if self.agent.is_some() { own.to_owned() } else { public_name(server, own) },
                    server,
                    prompt,
                )
            })
        })
    }

    /// The server that has a prompt, and its own name for it.
    pub(super) fn prompt(&self, name: &str) -> Option<(Arc<str>, String)> {
        if let Some(server) = self.server() {
            return Some((Arc::clone(&server.agent), name.to_owned()));
        }
        let (_, server, prompt) = self.prompts().find(|(public, ..)| public == name)?;
        Some((Arc::clone(server), prompt.text("name")?.to_owned()))
    }
}

pub(super) fn renamed(item: &Value, key: &str, name: &str) -> Value {
    let mut item = item.clone();
    item.set(key, name);
    item
}
