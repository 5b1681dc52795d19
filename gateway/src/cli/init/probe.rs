//! Finds out what the server at a URL speaks, with requests that cost nothing and carry no key.

use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::FutureExt;
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde_json::{Value, json};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BODY_BYTES: usize = 16 << 20;

pub(super) struct Found {
    /// The key of its section in the policy.
    pub(super) protocol: &'static str,
    pub(super) url: String,
    /// The name that it gives itself.
    pub(super) name: Option<String>,
    pub(super) models: Vec<String>,
    /// Where an OpenAPI service publishes its description.
    pub(super) spec: Option<String>,
    pub(super) needs_key: bool,
}

impl Found {
    fn new(protocol: &'static str, url: &str, reply: &Reply) -> Self {
        let needs_key = reply.is_locked();
        Self {
            protocol,
            url: url.to_owned(),
            name: None,
            models: Vec::new(),
            spec: None,
            needs_key,
        }
    }
}

#[derive(Default)]
struct Reply {
    status: StatusCode,
    challenge: String,
    text: String,
    /// The body, or the data of a stream's first event.
    json: Value,
}

impl Reply {
    fn is_locked(&self) -> bool {
        [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&self.status)
    }
}

struct Prober {
    client: Client,
    /// With no slash at its end.
    url: String,
}

/// Tries the protocols that describe themselves first, since a server that wants a key says little.
pub(super) async fn probe(url: &Url) -> anyhow::Result<Found> {
    let client = usher_outbound::client(None, TIMEOUT)?;
    if let Err(error) = client.get(url.clone()).send().await {
        bail!("it cannot be reached: {}", anyhow::Error::from(error.without_url()).root_cause());
    }
    let prober = Prober { client, url: url.as_str().trim_end_matches('/').to_owned() };
    let probes = [
        prober.a2a().boxed(),
        prober.mcp().boxed(),
        prober.model().boxed(),
        prober.openapi().boxed(),
    ];
    let mut locked = None;
    for probe in probes {
        match probe.await {
            Some(found) if !found.needs_key => return Ok(found),
            found => locked = locked.or(found),
        }
    }
    locked.context("it speaks none of OpenAI chat, Anthropic's Messages, A2A, MCP and OpenAPI")
}

impl Prober {
    async fn ask(&self, request: RequestBuilder) -> Option<Reply> {
        let response = request.header("anthropic-version", "2023-06-01").send().await.ok()?;
        let status = response.status();
        let challenge = response.headers().get("www-authenticate");
        let challenge =
            challenge.and_then(|value| value.to_str().ok()).unwrap_or_default().to_owned();
        let body = usher_outbound::read_body(response, MAX_BODY_BYTES).await.ok()?;
        let text = String::from_utf8_lossy(&body).into_owned();
        let events = text.lines().filter_map(|line| line.strip_prefix("data:"));
        let json =
            [&*text].into_iter().chain(events).find_map(|json| serde_json::from_str(json).ok());
        Some(Reply { status, challenge, json: json.unwrap_or_default(), text })
    }

    /// The URL without any of `paths` at its end, as when someone pastes a whole endpoint.
    fn base(&self, paths: &[&str]) -> &str {
        paths.iter().fold(&self.url, |url, path| url.strip_suffix(path).unwrap_or(url))
    }

    async fn a2a(&self) -> Option<Found> {
        let cards = ["/.well-known/agent-card.json", "/.well-known/agent.json"];
        let given = self.base(&cards);
        let origin = Url::parse(given).ok()?.origin().ascii_serialization();
        for (base, card) in
            [given, &origin].into_iter().flat_map(|base| cards.map(|card| (base, card)))
        {
            let reply = self.ask(self.client.get(format!("{base}{card}"))).await?;
            // The host's own card may be that of another agent, unless it names the URL.
            let is_its_card = base == given || reply.text.contains(given);
            let name = reply.json["name"].as_str().filter(|_| reply.json["skills"].is_array());
            if let Some(name) = name.filter(|_| is_its_card) {
                return Some(Found {
                    name: Some(name.to_owned()),
                    ..Found::new("a2a", base, &reply)
                });
            }
        }
        None
    }

    async fn mcp(&self) -> Option<Found> {
        let client = json!({"name": "usher", "version": env!("CARGO_PKG_VERSION")});
        let params =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
        let hello = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params});
        for url in [self.url.clone(), format!("{}/", self.url), format!("{}/mcp", self.url)] {
            let request =
                self.client.post(&url).header("accept", "application/json, text/event-stream");
            let Some(reply) = self.ask(request.json(&hello)).await else { continue };
            let result = &reply.json["result"];
            let is_locked = reply.is_locked()
                && (reply.challenge.contains("resource_metadata") || self.url.ends_with("/mcp"));
            if result["protocolVersion"].is_string() || is_locked {
                let name = result["serverInfo"]["name"].as_str().map(str::to_owned);
                return Some(Found { name, ..Found::new("mcp", &url, &reply) });
            }
        }
        None
    }

    async fn model(&self) -> Option<Found> {
        let given = self.base(&["/chat/completions", "/messages", "/models"]);
        let root = given.strip_suffix("/v1").unwrap_or(given);
        let mut bases = vec![format!("{root}/v1"), given.to_owned()];
        bases.dedup();
        for base in &bases {
            let list =
                self.ask(self.client.get(format!("{base}/models"))).await.unwrap_or_default();
            let ids = list.json["data"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|model| model["id"].as_str());
            let models: Vec<_> = ids.map(str::to_owned).collect();
            let is_anthropics = list.json["type"] == "error"
                || (list.json["data"][0]["type"] == "model" && list.json["object"].is_null());
            let mut apis =
                [("openai", "chat/completions", &**base), ("anthropic", "messages", root)];
            apis.rotate_left(is_anthropics.into());
            for (protocol, path, url) in apis {
                // No server runs a model for a request that has no messages.
                let reply =
                    self.ask(self.client.post(format!("{base}/{path}")).json(&json!({}))).await;
                let is_served = |reply: &Reply| {
                    reply.is_locked()
                        || [400, 422].contains(&reply.status.as_u16())
                            && reply.json["jsonrpc"].is_null()
                        || reply.json["choices"].is_array()
                        || (!models.is_empty() && ![404, 405].contains(&reply.status.as_u16()))
                };
                if let Some(reply) = reply.filter(is_served) {
                    return Some(Found { models, ..Found::new(protocol, url, &reply) });
                }
            }
            if !models.is_empty() {
                return Some(Found { models, ..Found::new(apis[0].0, apis[0].2, &list) });
            }
        }
        None
    }

    async fn openapi(&self) -> Option<Found> {
        let base = self.base(&["/openapi.json", "/openapi.yaml", "/docs"]);
        for spec in
            [self.url.clone(), format!("{base}/openapi.json"), format!("{base}/openapi.yaml")]
        {
            let Some(reply) = self.ask(self.client.get(&spec)).await else { continue };
            if reply.json["openapi"].is_string()
                || reply.text.lines().any(|line| line.starts_with("openapi:"))
            {
                let name = reply.json["info"]["title"].as_str().map(str::to_owned);
                let base = if spec == base { spec.rsplit_once('/')?.0 } else { base };
                return Some(Found {
                    name,
                    spec: Some(spec.clone()),
                    ..Found::new("openapi", base, &reply)
                });
            }
        }
        None
    }
}
