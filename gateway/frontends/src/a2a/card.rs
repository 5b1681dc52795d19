//! Usher's own agent card.

use async_trait::async_trait;
use http::{StatusCode, header};
use percent_encoding::utf8_percent_encode;
use serde_json::{Value, json};
use usher_ledger::requests::target_name;
use usher_pipeline::headers::ESCAPED;
use usher_pipeline::{Context, Error};
use usher_protocol::a2a::Dialect;
use usher_protocol::value::Edit;
use usher_router::Target;
use usher_store::hash_key;

use crate::a2a::tasks::A2aCaller;
use crate::frontend::{Frontend, Head};
use crate::reply::Reply;

/// Needs no key, so it is the same whether or not `target` exists.
pub(super) struct PublicCard;

#[async_trait]
impl Frontend for PublicCard {
    async fn serve(&self, head: &Head<'_>, reply: &mut Reply<'_>) -> Result<(), Error> {
        let context = head.context;
        let target = head.name.as_deref();
        let description =
            "Takes any request. The extended card lists the skills that your key may use.";
        let skills = vec![
            json!({"id": "auto", "name": "Any request", "description": description, "tags": ["gateway"]}),
        ];
        let asked =
            context.headers.get("a2a-version").and_then(|value| Dialect::of(value.to_str().ok()?));
        let is_strict =
            asked == Some(Dialect::V1) || !context.snapshot.policy.public.has_legacy_fields;
        let body = card(context, target, skills, is_strict.then_some(Dialect::V1)).to_string();
        let tag = format!("\"{}\"", hash_key([body.as_str()]));
        reply.log().add_header("cache-control", "max-age=300");
        reply.log().add_header("vary", "a2a-version");
        reply.log().add_header("etag", &tag);
        match context.headers.get(header::IF_NONE_MATCH).is_some_and(|known| *known == tag) {
            true => reply.send_empty(StatusCode::NOT_MODIFIED).await,
            false => reply.send_body(body.into()).await,
        }
    }
}

pub(super) fn extended(
    A2aCaller { context, identity, .. }: A2aCaller<'_>,
    target: Option<&Target>,
    dialect: Dialect,
) -> Value {
    let (snapshot, caller) = (context.snapshot, &identity.caller);
    // A skill has no `examples`, since its triggers may have been other users' messages.
    let entry = |agent: &str, skill: Option<&str>, description: Option<&str>| {
        let id = target_name(agent, skill);
        json!({
            "id": id,
            "name": skill.unwrap_or(agent),
            "description": description.unwrap_or(&id),
            "tags": [agent],
        })
    };
    let is_wanted = |index: usize, skill: Option<&str>| {
        let is_named = |target: &Target| {
            target.agent_index == index
                && target.skill.as_deref().is_none_or(|own| Some(own) == skill)
        };
        caller.agents.contains(index) && target.is_none_or(is_named)
    };
    let mut skills = Vec::new();
    for (index, agent) in snapshot.skills.iter().enumerate() {
        if !snapshot.policy.agents[index].protocol.offers_tools() {
            let own = agent.skills.iter().filter(|(name, _)| is_wanted(index, Some(name)));
            skills.extend(
                own.map(|(name, skill)| {
                    entry(&agent.name, Some(name), skill.description.as_deref())
                }),
            );
            skills.extend(
                ((agent.skills.is_empty() || agent.description.is_some())
                    && is_wanted(index, None))
                .then(|| entry(&agent.name, None, agent.description.as_deref())),
            );
        }
    }
    let tools = snapshot
        .toolbox
        .tools
        .values()
        .filter(|tool| tool.is_for(caller) && is_wanted(tool.agent_index, Some(&tool.name)));
    skills.extend(
        tools.map(|tool| {
            entry(&tool.agent, Some(&tool.name), tool.definition().text("description"))
        }),
    );
    card(context, target.map(Target::to_string).as_deref(), skills, Some(dialect))
}

/// With no `dialect`, it has the fields of both.
fn card(
    context: Context<'_>,
    target: Option<&str>,
    skills: Vec<Value>,
    dialect: Option<Dialect>,
) -> Value {
    let policy = &context.snapshot.policy;
    let steps = target.into_iter().flat_map(|name| name.split('/'));
    let url = steps
        .fold(context.services.public_url(&context.snapshot.policy) + "/a2a", |url, step| {
            format!("{url}/{}", utf8_percent_encode(step, ESCAPED))
        });
    let modes = ["text/plain", "application/json"];
    let mut card = json!({
        "name": target.unwrap_or(&policy.public.name),
        "description": policy.public.description,
        "version": env!("CARGO_PKG_VERSION"),
        "capabilities": {"streaming": true, "pushNotifications": policy.tasks.callbacks.is_some()},
        "securitySchemes": {"bearer": {}},
        "defaultInputModes": modes,
        "defaultOutputModes": modes,
        "skills": skills,
    });
    let needs_key = policy.anonymous.is_none();
    if dialect != Some(Dialect::V03) {
        let interface =
            |version| json!({"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version});
        card.set("supportedInterfaces", vec![interface("1.0"), interface("0.3")]);
        card["capabilities"].set("extendedAgentCard", true);
        card["securitySchemes"]["bearer"]
            .set("httpAuthSecurityScheme", json!({"scheme": "bearer"}));
        card.set("securityRequirements", needs_key.then(|| json!([{"schemes": {"bearer": {}}}])));
    }
    if dialect != Some(Dialect::V1) {
        card.set("url", url);
        card.set("preferredTransport", "JSONRPC");
        card.set("protocolVersion", "0.3.0");
        card.set("supportsAuthenticatedExtendedCard", true);
        card["securitySchemes"]["bearer"].set("type", "http");
        card["securitySchemes"]["bearer"].set("scheme", "bearer");
        card.set("security", needs_key.then(|| json!([{"bearer": []}])));
    }
    card
}
