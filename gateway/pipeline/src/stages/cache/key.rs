//! Which requests may be answered from the cache, and which of them are the same.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use usher_guards::Direction;
use usher_policies::file::CacheSection;
use usher_protocol::number::canonical;
use usher_protocol::value::{self, Edit, MAX_REQUEST_VALUES};
use usher_protocol::{Api, Request, Wire};

use crate::Exchange;
use crate::answer_cache::CacheKey;
use crate::headers::SCHEMA_VERSION;
use crate::route::Route;
use crate::stages::guards::applicable;

/// The fields of a model request that say who sent it and how to reply, and not what it asks.
const INCIDENTAL: [&str; 6] =
    ["metadata", "prompt_cache_key", "safety_identifier", "stream", "stream_options", "user"];

/// The settings for a request, unless its call may have side effects or depend on the agent's own state.
pub(super) fn settings(
    Exchange { context, turn, route, .. }: &Exchange<'_>,
) -> Option<CacheSection> {
    let route = route.as_ref().filter(|route| !route.kind.is_ancillary())?;
    let agent = route.agent(&context.snapshot.policy);
    let skill = route.target.skill.as_deref();
    let terms = agent.terms_of(skill);
    let own = terms.and_then(|terms| terms.cache);
    let settings = own.or(agent.cache)?;

    let is_harmless = match agent.protocol.offers_tools() {
        true => {
            let tool = context.snapshot.toolbox.own(agent.name(), skill?)?;
            tool.definition()["annotations"]["readOnlyHint"].as_bool().unwrap_or(own.is_some())
        }
        false => turn.request.choices <= 1 && turn.request.hosted_tools().is_empty(),
    };
    let is_stateless = turn.resumes.is_none() && !route.has_home() && !turn.request.is_mcp_lookup();
    let is_ruled_out = terms.is_some_and(|terms| terms.is_idempotent == Some(false));
    (is_harmless && is_stateless && !is_ruled_out).then_some(settings)
}

/// A hash of all that can change the answer.
pub(super) fn key(exchange: &Exchange<'_>, route: &Route<'_>, is_shared: bool) -> Option<CacheKey> {
    let Exchange { context, sender, turn, .. } = *exchange;
    let agent = route.agent(&context.snapshot.policy);
    let forwarded =
        agent.pool.endpoints.iter().take(1).flat_map(|endpoint| &endpoint.credentials.forwarded);
    let passed = turn.request.api().map(Api::passed_headers).unwrap_or_default();
    let version = SCHEMA_VERSION;
    let names = forwarded.chain([&version]).map(|name| name.as_str()).chain(passed.iter().copied());
    let values =
        |name| Vec::from_iter(context.headers.get_all(name).iter().map(|value| value.as_bytes()));

    let asked = canonical(what_is_asked(&turn.request)?);
    let circumstances = json!([
        (!is_shared).then(|| sender.session_key(route.user)),
        route.target.to_string(),
        route.is_tool_call,
        agent.answers_fingerprint,
        route.instructions(context.snapshot),
        Vec::from_iter(names.map(values)),
        Vec::from_iter(applicable(exchange, Direction::Answer).map(|guard| &guard.name)),
    ]);
    Some(Sha256::new_with_prefix(circumstances.to_string()).chain_update(asked).finalize().into())
}

fn what_is_asked(request: &Request) -> Option<Value> {
    let without = |mut object: Value, keys: &[&str]| {
        keys.iter().for_each(|key| drop(object.remove(key)));
        object
    };
    let own_form = match &request.wire {
        Wire::Model(_, body) | Wire::Embeddings(body) => {
            without(value::parse(body.bytes(), MAX_REQUEST_VALUES).ok()?, &INCIDENTAL)
        }
        Wire::Mcp(call) => json!([without(call.params.clone(), &["_meta"]), call.is_modern]),
        Wire::A2a(send) if !send.references.is_empty() => return None,
        Wire::A2a(send) => {
            let message =
                without(send.params["message"].clone(), &["messageId", "contextId", "parts"]);
            json!([
                message,
                send.params["metadata"],
                send.params["configuration"]["acceptedOutputModes"]
            ])
        }
        Wire::None | Wire::Http(_) => Value::Null,
    };
    Some(json!([request.api().map(Api::name), request.kept_messages(), own_form]))
}
