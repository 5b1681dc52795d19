//! Compiles how an agent is reached: its protocol, its endpoints and their queue.

use std::num::NonZeroU32;
use std::sync::Arc;

use usher_agents::Link;
use usher_agents::a2a::{A2aAgent, A2aConfig};
use usher_agents::http::AgentUrl;
use usher_agents::http::tls::ClientTls;
use usher_agents::mcp::{McpAgent, McpConfig};
use usher_agents::openai::{OpenAiAgent, OpenAiConfig};
use usher_agents::pool::{PoolConfig, Site};

use super::{Compiler, or_seconds};
use crate::Wait;
use crate::file::AgentSection;

impl Compiler<'_> {
    pub(super) fn pool(
        &mut self,
        name: &str,
        section: &AgentSection,
        tls: Option<&ClientTls>,
    ) -> Option<PoolConfig> {
        let site = |link, version: Option<&str>, cap: Option<NonZeroU32>| Site {
            link: Arc::new(match link {
                Link::Mcp(server) => Link::Mcp(server.with_tls(tls)),
                link => link,
            }),
            version: version.or(section.version.as_deref()).map(Arc::from),
            max_concurrent: cap.or(section.max_concurrent).map(NonZeroU32::get),
        };
        let kinds = [
            section.openai.is_some(),
            section.a2a.is_some(),
            section.mcp.is_some(),
            section.workflow.is_some(),
        ];
        if kinds.into_iter().filter(|is_given| *is_given).count() != 1 {
            let cause = "give exactly one of `openai`, `a2a`, `mcp` and `workflow`";
            self.mistake(&["agents", name], cause);
            return None;
        }
        let mut sites = Vec::new();
        if section.workflow.is_none() {
            sites.push(site(self.link(name, section, None)?, None, None));
        }
        for (position, more) in section.endpoints.iter().enumerate() {
            let path = ["agents", name, "endpoints", &position.to_string()];
            if sites.first()?.link.url().is_none() {
                self.mistake(&path, "a `command` is one process, and has no other endpoints");
                return None;
            }
            let link = self.link(name, section, Some(&more.url))?;
            if sites.iter().any(|known| known.link.id(name) == link.id(name)) {
                self.mistake(&path, "the agent has this endpoint already");
            }
            sites.push(site(link, more.version.as_deref(), more.max_concurrent));
        }
        self.check_weights(name, section, &sites);
        Some(PoolConfig {
            agent: name.to_owned(),
            sites,
            weights: section.weights.clone(),
            queue_size: section.queue.size.map_or(64, |size| size as usize),
            queue_wait: or_seconds(section.queue.wait, 2),
        })
    }

    fn link(&mut self, name: &str, section: &AgentSection, at: Option<&AgentUrl>) -> Option<Link> {
        let url = |own| AgentUrl::clone(at.unwrap_or(own));
        let link = match (&section.openai, &section.a2a, &section.mcp) {
            (Some(config), None, None) => {
                OpenAiAgent::new(&OpenAiConfig { url: url(&config.url), ..config.clone() })
                    .map(Link::OpenAi)
            }
            (None, Some(config), None) => {
                A2aAgent::new(&A2aConfig { url: url(&config.url), ..config.clone() }).map(Link::A2a)
            }
            (None, None, Some(config)) => {
                let config = McpConfig { url: config.url.as_ref().map(url), ..config.clone() };
                match config.session_idle.as_deref().map(str::parse::<Wait>).transpose() {
                    Ok(idle) => McpAgent::new(&config, self.folder, or_seconds(idle, 30 * 60))
                        .map(Link::Mcp),
                    Err(cause) => Err(("session_idle", cause.to_owned())),
                }
            }
            _ => return None,
        };
        let protocol = section.protocol().key();
        link.map_err(|(key, cause)| self.mistake(&["agents", name, protocol, key], cause)).ok()
    }

    fn check_weights(&mut self, name: &str, section: &AgentSection, sites: &[Site]) {
        let (weights, path) = (&section.weights, ["agents", name, "weights"]);
        let versions = || sites.iter().map(|site| site.version.as_deref());
        if let Some(idle) = weights.keys().find(|key| !versions().any(|run| run == Some(key))) {
            self.mistake(&path, format_args!("no endpoint has the version `{idle}`"));
        }
        if weights.is_empty() {
            return;
        }
        if !versions().all(|run| run.is_some_and(|run| weights.contains_key(run))) {
            self.mistake(&path, "every endpoint needs a `version` that has a weight here");
        } else if weights.values().all(|weight| *weight == 0) {
            self.mistake(&path, "at least one weight must be above 0");
        }
    }
}
