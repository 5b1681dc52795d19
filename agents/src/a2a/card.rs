//! Reads an agent's card: how to call it, and what it can do.

use serde_json::Value;
use usher_policies::backend::AgentUrl;
use usher_protocol::a2a::Dialect;
use usher_protocol::value::Edit;
use usher_protocol::{DeclaredSkill, Manifest};

use crate::http::HttpTarget;

const WELL_KNOWN: [&str; 2] = ["/.well-known/agent-card.json", "/.well-known/agent.json"];
const MAX_SKILLS: usize = 1000;
const MAX_EXAMPLES: usize = 100;

/// How an agent is called.
#[derive(Debug)]
pub(super) struct Interface {
    /// Where.
    pub(super) endpoint: HttpTarget,
    /// Whether it streams.
    pub(super) streams: bool,
    pub(super) dialect: Dialect,
    pub(super) tenant: Option<String>,
}

/// Where the card of the agent at `url` may be, and whether each place is the whole host's.
pub(super) fn places(url: &AgentUrl) -> Vec<(AgentUrl, bool)> {
    let path = url.expose().path();
    if path.ends_with(".json") {
        return vec![(url.clone(), false)];
    }
    let own = WELL_KNOWN.map(|name| (url.ending_in(name), false));
    let of_host = (path != "/").then(|| (url.with_path(WELL_KNOWN[0]), true));
    own.into_iter().chain(of_host).collect()
}

/// The card's JSON-RPC interface, at its own path on the host of `url`.
pub(super) fn interface(card: &Value, url: &AgentUrl) -> Option<Interface> {
    let is_json_rpc =
        |name: &Value| name.as_str().is_none_or(|n| n.eq_ignore_ascii_case("jsonrpc"));
    let new = card.each("supportedInterfaces").iter();
    let new = new.filter(|entry| is_json_rpc(&entry["protocolBinding"])).filter_map(|entry| {
        Some((entry, entry.text("protocolVersion").map_or(Some(Dialect::V1), Dialect::of)?))
    });
    let old = card.each("additionalInterfaces").iter();
    let old = old.filter(|entry| is_json_rpc(&entry["transport"]));
    let old = is_json_rpc(&card["preferredTransport"]).then_some(card).into_iter().chain(old);
    let (entry, dialect) = new
        .chain(old.map(|entry| (entry, Dialect::V03)))
        .filter(|(entry, _)| entry.text("url").is_some())
        .min_by_key(|(_, dialect)| *dialect != Dialect::V1)?;
    let stated = url.expose().join(entry.text("url")?).ok()?;
    Some(Interface {
        endpoint: HttpTarget::new(url.with_path(stated.path())),
        streams: card["capabilities"]["streaming"] == true,
        dialect,
        tenant: entry.text("tenant").map(str::to_owned),
    })
}

pub(super) fn has_extended_card(card: &Value) -> bool {
    card["capabilities"]["extendedAgentCard"] == true
        || card["supportsAuthenticatedExtendedCard"] == true
}

pub(super) fn manifest(card: &Value) -> Manifest {
    let skill = |skill: &Value| {
        let name = skill.text("id").or(skill.text("name"))?;
        let description = skill.text("description").or(skill.text("name"));
        let examples = skill.each("examples").iter().filter_map(Value::as_str).take(MAX_EXAMPLES);
        Some(DeclaredSkill::new(name, description, examples))
    };
    let mut skills: Vec<_> =
        card.each("skills").iter().filter_map(skill).take(MAX_SKILLS).collect();
    if skills.is_empty() {
        skills.extend(skill(card));
    }
    Manifest { version: card.text("version").map(str::to_owned), skills, ..Manifest::default() }
}
