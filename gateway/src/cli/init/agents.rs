//! Writes the `agents` and `routing` sections for the servers that `usher init` is given.

use std::fmt::Write;
use std::str::FromStr;

use anyhow::Context;
use futures_util::future::try_join_all;
use reqwest::Url;
use serde_json::json;

use super::probe::{Found, probe};

const SHOWN_MODELS: usize = 5;
const MAX_NAME_CHARACTERS: usize = 40;

/// `URL` or `NAME=URL`.
#[derive(Clone)]
pub(crate) struct GivenAgent {
    name: Option<String>,
    url: Url,
}

impl FromStr for GivenAgent {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = text.split_once('=').filter(|(name, _)| !name.contains(['/', ':']));
        let url = named.map_or(text, |(_, url)| url);
        let url = if url.contains("://") { url.parse() } else { format!("http://{url}").parse() };
        let url = url.ok().filter(|url: &Url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or(
            "expected a URL such as http://127.0.0.1:9001/v1, with NAME= before it if you like",
        )?;
        if url.password().is_some() || url.query().is_some() {
            return Err(
                "give the URL without a password or a query, and add those to the policy as variables",
            );
        }
        if named.is_some_and(|(name, _)| name == "auto") {
            return Err("`auto` asks for routing, so no agent can have that name");
        }
        Ok(Self { name: named.map(|(name, _)| name.to_owned()), url })
    }
}

pub(super) struct Agent {
    pub(super) name: String,
    pub(super) found: Found,
}

pub(super) async fn discover(given: &[GivenAgent]) -> anyhow::Result<Vec<Agent>> {
    let probes = given.iter().map(async |GivenAgent { url, .. }| {
        probe(url).await.with_context(|| format!("nothing was written, because of {url}"))
    });
    let mut agents = Vec::<Agent>::new();
    for (given, found) in given.iter().zip(try_join_all(probes).await?) {
        let stem = given.name.clone().unwrap_or_else(|| name_for(&given.url, &found));
        let names =
            [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
        let is_free = |name: &String| agents.iter().all(|agent| agent.name != *name);
        agents.push(Agent { name: names.into_iter().find(is_free).unwrap_or(stem), found });
    }
    Ok(agents)
}

/// From the name that it gives itself, or else from its host.
fn name_for(url: &Url, found: &Found) -> String {
    let labels = url.domain().unwrap_or_default().split('.');
    let host = labels.into_iter().find(|label| !["api", "www", "localhost"].contains(label));
    let words =
        found.name.as_deref().or(host).unwrap_or_default().split(|c: char| !c.is_alphanumeric());
    let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-").to_lowercase();
    match name.as_str() {
        "" | "auto" if found.is_model() => "general".to_owned(),
        "" | "auto" => found.protocol.to_owned(),
        _ => name.chars().take(MAX_NAME_CHARACTERS).collect(),
    }
}

impl Found {
    fn is_model(&self) -> bool {
        ["openai", "anthropic"].contains(&self.protocol)
    }
}

impl Agent {
    /// The variable for its key, if it wants one.
    pub(super) fn key_variable(&self) -> Option<String> {
        let name = self.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_uppercase();
        self.found.needs_key.then(|| format!("AGENT_{name}_KEY"))
    }

    fn section(&self) -> Result<String, std::fmt::Error> {
        let Found { protocol, url, models, spec, .. } = &self.found;
        let mut text =
            format!("  {}:\n    {protocol}:\n      url: {}\n", quoted(&self.name), quoted(url));
        spec.iter().try_for_each(|spec| writeln!(text, "      spec: {}", quoted(spec)))?;
        self.key_variable().iter().try_for_each(|name| writeln!(text, "      key: ${{{name}}}"))?;
        if !self.found.is_model() {
            return writeln!(text, "    # price: {{per_call: 0.01}}").map(|()| text);
        }
        match models.split_first() {
            Some((first, [])) => writeln!(text, "      model: {}", quoted(first))?,
            Some((first, others)) => {
                let others =
                    Vec::from_iter(others.iter().take(SHOWN_MODELS).map(|model| quoted(model)));
                writeln!(
                    text,
                    "      model: {}    # it also has {}",
                    quoted(first),
                    others.join(", ")
                )?;
            }
            None => writeln!(text, "      # model: some-model")?,
        }
        text.push_str(concat!(
            "    # price: {input_per_million: 2.50, output_per_million: 10}\n",
            "    # description: What it is for. Requests that fit this are routed here\n",
        ));
        Ok(text)
    }
}

/// A server chooses some of these, and must not be able to write YAML or to read a variable with one.
fn quoted(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
        && !["true", "false", "null"].contains(&text.to_lowercase().as_str());
    if is_word { text.to_owned() } else { json!(text.replace("${", "$${")).to_string() }
}

pub(super) fn sections(agents: &[Agent]) -> anyhow::Result<String> {
    let mut text =
        "# An agent's calls are counted in tokens until it has a price.\nagents:\n".to_owned();
    for agent in agents {
        text.push_str(&agent.section()?);
    }
    let model = agents.iter().find(|agent| agent.found.is_model());
    if let Some(Agent { name, .. }) =
        model.or(agents.iter().find(|agent| agent.found.protocol == "a2a"))
    {
        writeln!(
            text,
            "\nrouting:\n  fallback: {}    # takes what no rule or skill does",
            quoted(name)
        )?;
    }
    Ok(text)
}
