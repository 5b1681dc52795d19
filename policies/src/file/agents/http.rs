//! An agent's `http` section.

use std::sync::Arc;

use http::Method;
use indexmap::IndexMap;
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;
use usher_protocol::{Protocol, Secrets};
use usher_router_config::{OneOrMany, suggestion};

use super::{BackendSection, Location};
use crate::backend::{
    AgentCredentials, AgentUrl, BackendConfig, Fault, HttpService, ReplyTemplates, settable_header,
};
use crate::template::Template;

/// What a request's templates can refer to.
const OF_REQUEST: [&str; 7] =
    ["text", "data", "messages", "instructions", "conversation", "user", "skill"];
const OF_REPLY: [&str; 1] = ["reply"];
const SHORTEST_KEY: usize = 12;

/// Any JSON service. A request's templates take `{{text}}`, `{{data}}`, `{{messages}}`,
/// `{{instructions}}`, `{{conversation}}`, `{{user}}` and `{{skill}}`, and a reply's take `{{reply}}`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpConfig {
    /// Where requests go. Its path and its query may hold references.
    pub url: AgentUrl,
    /// The default is `POST` with a `body`, and `GET` without.
    pub method: Option<String>,
    /// The request's JSON.
    pub body: Option<Template>,
    /// Sent as a bearer token.
    #[schemars(with = "Option<String>")]
    pub key: Option<SecretString>,
    /// More headers to send. Their values may hold references, and are treated as secrets.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, String>")]
    pub headers: IndexMap<String, SecretString>,
    /// The caller's headers to pass on. No others are, and credentials cannot be listed.
    #[serde(default)]
    pub forward_headers: Vec<String>,
    /// Where the answer is, such as `{{reply.answer}}`. The default is the whole reply.
    pub answer: Option<Template>,
    /// Where an error is, for a service that sends one with the status 200.
    pub error: Option<Template>,
    /// Where the service's id for the conversation is. Without this, Usher makes a UUID for each.
    pub conversation: Option<Template>,
    /// Where its counts of tokens are. Without them, they are estimated.
    #[serde(default)]
    pub usage: UsageTemplates,
    /// How to read a reply of server-sent events or JSON lines.
    #[serde(default)]
    pub stream: StreamSection,
}

/// Where a reply's counts of tokens are.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UsageTemplates {
    /// Such as `{{reply.usage.input_tokens}}`.
    pub input_tokens: Option<Template>,
    /// Such as `{{reply.usage.output_tokens}}`.
    pub output_tokens: Option<Template>,
}

/// Each event or line is read as a reply of its own.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StreamSection {
    /// The names of the events that hold the answer. By default any may.
    #[serde(default)]
    pub events: OneOrMany<String>,
    /// Whether each holds the whole answer so far, so that only the last counts.
    #[serde(default)]
    pub snapshots: bool,
}

impl BackendSection for HttpConfig {
    fn protocol(&self) -> Protocol {
        Protocol::Http
    }

    fn url(&self) -> Option<&AgentUrl> {
        Some(&self.url)
    }

    fn compile(&self, at: Location<'_>) -> Result<(BackendConfig, AgentCredentials), Fault> {
        let url = at.url.unwrap_or(&self.url);
        if url.expose().host_str().is_some_and(|host| host.contains(['{', '}'])) {
            return Err(("url", "a reference cannot be part of the host".to_owned()));
        }
        let path = with_references_restored(url.expose().path());
        let query = url.expose().query().map(with_references_restored);
        for text in query.iter().chain([&path]) {
            check("url", &Template(text.as_str().into()), &OF_REQUEST)?;
        }
        if self.conversation.is_some() && path.contains("{{conversation}}") {
            let cause =
                "with this key a first turn has no id, so the path of `url` cannot hold one";
            return Err(("conversation", cause.to_owned()));
        }
        self.body.iter().try_for_each(|body| check("body", body, &OF_REQUEST))?;

        let mut fixed_headers = IndexMap::new();
        let mut headers = Vec::new();
        for (name, value) in &self.headers {
            let template = Template(value.expose_secret().into());
            if template.references().is_empty() {
                fixed_headers.insert(name.clone(), value.clone());
                continue;
            }
            check("headers", &template, &OF_REQUEST)?;
            headers
                .push((settable_header(name).map_err(|cause| ("headers", cause))?, value.clone()));
        }
        let mut credentials =
            AgentCredentials::new(url, self.key.as_ref(), &fixed_headers, &self.forward_headers)?;
        let fixed_parts = headers.iter().flat_map(|(_, value)| value.expose_secret().split("{{"));
        for part in fixed_parts {
            credentials.secrets.add(part.rsplit("}}").next().unwrap_or_default().trim());
        }
        self.body.iter().for_each(|body| add_keys(&body.0, &mut credentials.secrets));
        let service = HttpService {
            url: url.clone(),
            method: self.method()?,
            path,
            query: query.map(SecretString::from),
            headers,
            body: self.body.clone(),
            reply: self.reply()?,
        };
        Ok((BackendConfig::Http(Arc::new(service)), credentials))
    }
}

impl HttpConfig {
    fn method(&self) -> Result<Method, Fault> {
        let usual = if self.body.is_some() { "POST" } else { "GET" };
        let name = self.method.as_deref().unwrap_or(usual);
        let mut known = [Method::GET, Method::POST, Method::PUT, Method::PATCH].into_iter();
        known
            .find(|method| method.as_str().eq_ignore_ascii_case(name))
            .ok_or(("method", "expected GET, POST, PUT or PATCH".to_owned()))
    }

    fn reply(&self) -> Result<ReplyTemplates, Fault> {
        let checked = |key, template: &Option<Template>| {
            let Some(template) = template else { return Ok(None) };
            if template.references().is_empty() {
                return Err((
                    key,
                    "this must say where to look, such as \"{{reply.field}}\"".to_owned(),
                ));
            }
            check(key, template, &OF_REPLY).map(|()| Some(template.clone()))
        };
        Ok(ReplyTemplates {
            answer: checked("answer", &self.answer)?.unwrap_or(Template("{{reply}}".into())),
            error: checked("error", &self.error)?,
            conversation: checked("conversation", &self.conversation)?,
            input_tokens: checked("usage", &self.usage.input_tokens)?,
            output_tokens: checked("usage", &self.usage.output_tokens)?,
            events: self.stream.events.0.clone(),
            has_snapshots: self.stream.snapshots,
        })
    }
}

/// Some services take their key in the body, and quote the body in an error.
fn add_keys(body: &Value, secrets: &mut Secrets) {
    match body {
        Value::String(text) if text.len() >= SHORTEST_KEY && !text.contains([' ', '{']) => {
            secrets.add(text)
        }
        Value::Array(items) => items.iter().for_each(|item| add_keys(item, secrets)),
        Value::Object(fields) => fields.values().for_each(|field| add_keys(field, secrets)),
        _ => {}
    }
}

/// Parsing a URL escapes the braces in it, and any spaces within them.
fn with_references_restored(escaped: &str) -> String {
    let text = escaped.replace("%7B%7B", "{{").replace("%7D%7D", "}}");
    text.replace("{{%20", "{{").replace("%20}}", "}}")
}

fn check(key: &'static str, template: &Template, known: &[&str]) -> Result<(), Fault> {
    let references = template.references();
    let mut sources = references.iter().map(|reference| reference.source());
    let Some(unknown) = sources.find(|source| !known.contains(source)) else { return Ok(()) };
    let hint = suggestion(unknown, known.iter().copied());
    Err((key, format!("this can refer to {}, and not to `{unknown}`{hint}", known.join(", "))))
}
