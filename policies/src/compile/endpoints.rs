//! Compiles how an agent is reached: its protocol, its endpoints and their queue.

use std::num::NonZeroU32;
use std::sync::Arc;

use usher_protocol::mcp::Patterns;
use usher_protocol::openapi::Service;

use super::{Compiler, or_seconds};
use crate::backend::tls::ClientTls;
use crate::backend::{AgentUrl, BackendConfig, EndpointConfig, PoolConfig, Spec};
use crate::file::{AgentSection, Location};

impl Compiler<'_> {
    pub(super) fn pool(&mut self, name: &str, section: &AgentSection) -> Option<PoolConfig> {
        let tls = self.agent_tls(name, section).map(Arc::new);
        if section.backends().count() + usize::from(section.workflow.is_some()) != 1 {
            self.mistake(&["agents", name], AgentSection::ONE_KIND);
            return None;
        }
        let mut endpoints = Vec::new();
        if section.workflow.is_none() {
            endpoints.push(self.endpoint(name, section, None, tls.as_ref())?);
        }
        for (position, more) in section.endpoints.iter().enumerate() {
            let path = ["agents", name, "endpoints", &position.to_string()];
            if endpoints.first()?.backend.url().is_none() {
                self.mistake(&path, "a `command` is one process, and has no other endpoints");
                return None;
            }
            let mut endpoint = self.endpoint(name, section, Some(&more.url), tls.as_ref())?;
            if endpoints.iter().any(|known| known.id == endpoint.id) {
                self.mistake(&path, "the agent has this endpoint already");
            }
            endpoint.version = more.version.as_deref().map(Arc::from).or(endpoint.version);
            endpoint.max_concurrent =
                more.max_concurrent.map(NonZeroU32::get).or(endpoint.max_concurrent);
            endpoints.push(endpoint);
        }
        self.check_weights(name, section, &endpoints);
        Some(PoolConfig {
            endpoints: endpoints.into_iter().map(Arc::new).collect(),
            weights: section.weights.clone(),
            queue_size: section.queue.size.map_or(64, |size| size as usize),
            queue_wait: or_seconds(section.queue.wait, 2),
        })
    }

    fn endpoint(
        &mut self,
        name: &str,
        section: &AgentSection,
        url: Option<&AgentUrl>,
        tls: Option<&Arc<ClientTls>>,
    ) -> Option<EndpointConfig> {
        let own = section.backends().next()?;
        let folder = self.folder;
        let read = |(key, file)| {
            let path = folder.join(file);
            self.inputs.read(&path).map_err(|error| (key, format!("{}: {error}", path.display())))
        };
        let file = own.file().map(read).transpose();
        let compiled =
            file.and_then(|file| own.compile(Location { url, folder, file: file.as_deref() }));
        let protocol = own.protocol().key();
        let report = |(key, cause)| self.mistake(&["agents", name, protocol, key], cause);
        let (backend, credentials) = compiled.map_err(report).ok()?;
        if let BackendConfig::OpenApi(service) = &backend
            && let (Spec::Read(read), None) = (&service.spec, url)
        {
            self.check_operations(name, read, &service.tools);
        }
        Some(EndpointConfig {
            id: backend.id(name),
            backend,
            credentials: Arc::new(credentials),
            tls: tls.cloned(),
            version: section.version.as_deref().map(Arc::from),
            max_concurrent: section.max_concurrent.map(NonZeroU32::get),
        })
    }

    fn check_operations(&mut self, name: &str, service: &Service, tools: &Patterns) {
        let path = |key| ["agents", name, "openapi", key];
        if let [first, others @ ..] = &service.left_out[..] {
            let more = if others.is_empty() {
                String::new()
            } else {
                format!("; and {} more", others.len())
            };
            self.warn(&path("spec"), format_args!("an operation is left out: {first}{more}"));
        }
        for pattern in tools.0.iter().flatten() {
            let one = Patterns(Some(vec![pattern.clone()]));
            if !service.operations.keys().any(|name| one.allows(name)) {
                self.warn(&path("tools"), format_args!("no operation is called `{pattern}`"));
            }
        }
        if service.operations.is_empty() && tools.0.is_none() {
            self.warn(&path("spec"), "it has no `GET` operation; list those to offer in `tools`");
        }
    }

    fn check_weights(&mut self, name: &str, section: &AgentSection, endpoints: &[EndpointConfig]) {
        let weights = &section.weights;
        let path = ["agents", name, "weights"];
        let versions = || endpoints.iter().map(|endpoint| endpoint.version.as_deref());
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
