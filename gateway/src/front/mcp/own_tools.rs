//! Usher's own tools: `ask`, `find_tools` and `call_tool`.

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use usher_agents::Protocol;
use usher_agents::mcp::write_result;
use usher_agents::message::{Ending, Part, State};
use usher_agents::schema::Schema;
use usher_agents::value::Edit;
use usher_router::{AgentSet, Query};
use uuid::Uuid;

use super::View;
use super::calls::Call;
use super::lists::renamed;
use crate::path::routing::{EncoderMeter, IndexSpend, Search};
use crate::path::{Error, Exchange, Native, Request, Sender, Thread};

pub(super) const ASK: &str = "ask";
pub(super) const FIND: &str = "find_tools";
pub(super) const CALL: &str = "call_tool";

const MAX_FOUND: u64 = 10;
/// Below this cosine, a tool has nothing to do with a task.
const LEAST_FIT: f32 = 0.1;
/// How many skills `ask` names, so that a model knows when to use it.
const NAMED_SKILLS: usize = 40;

fn ask_input() -> Value {
    let text = |description| json!({"type": "string", "description": description});
    json!({"type": "object", "required": ["message"], "properties": {
        "message": text("The request, in plain words"),
        "agent": text("An agent, or agent/skill. Leave it out to have the request routed"),
        "data": {"type": "object", "description": "Structured input, for a skill that takes it"},
        "conversation_id": text("Any id of your choosing. Requests that share one are a conversation"),
    }})
}

pub(super) fn ask_definition(view: &View<'_>) -> Value {
    let snapshot = view.context.snapshot;
    let is_shown = |target: &&usher_router::Target| {
        view.identity.caller.agents.contains(target.agent_index)
            && snapshot.protocol_of(target) != Protocol::Mcp
            && view.agent.as_ref().is_none_or(|agent| agent.agent_index == target.agent_index)
    };
    let skills: Vec<_> = snapshot
        .router
        .targets()
        .filter(is_shown)
        .take(NAMED_SKILLS)
        .map(ToString::to_string)
        .collect();
    let mut description =
        "Sends a request to the agent that fits it, and returns the answer.".to_owned();
    if !skills.is_empty() {
        description += &format!(" Their skills include: {}.", skills.join(", "));
    }
    json!({"name": ASK, "description": description, "inputSchema": ask_input()})
}

pub(super) fn find_definition() -> Value {
    json!({
        "name": FIND,
        "description": "Finds the tools that fit a task, best first, with their schemas.",
        "annotations": {"readOnlyHint": true},
        "inputSchema": {"type": "object", "required": ["query"], "properties": {
            "query": {"type": "string", "minLength": 1, "description": "The task, in plain words"},
            "limit": {"type": "integer", "minimum": 1, "description": "At most 10"},
        }},
    })
}

pub(super) fn call_definition() -> Value {
    json!({
        "name": CALL,
        "description": "Calls a tool that find_tools returned.",
        "inputSchema": {"type": "object", "required": ["name"], "properties": {
            "name": {"type": "string", "description": "The tool's name"},
            "arguments": {"type": "object", "description": "As its schema describes them"},
        }},
    })
}

fn arguments<'a>(params: &'a Value, schema: &Result<Schema, String>) -> Result<&'a Value, Error> {
    let none = json!({});
    let given = params.get("arguments").unwrap_or(&none);
    schema.iter().try_for_each(|schema| schema.check(Some(given))).map_err(Error::BadInput)?;
    Ok(&params["arguments"])
}

/// Makes a call of `call_tool` into the call that it stands for.
pub(super) fn unwrap_call(params: &mut Value) -> Result<(), Error> {
    static INPUT: LazyLock<Result<Schema, String>> =
        LazyLock::new(|| Schema::new(&call_definition()["inputSchema"]));
    let mut inner = arguments(params, &INPUT)?.clone();
    ["name", "arguments"].into_iter().for_each(|key| params.set(key, inner.remove(key)));
    Ok(())
}

pub(super) async fn ask(view: &View<'_>, params: &Value) -> Result<Call, Error> {
    static INPUT: LazyLock<Result<Schema, String>> = LazyLock::new(|| Schema::new(&ask_input()));
    let (context, identity, given) = (view.context, view.identity, arguments(params, &INPUT)?);
    let named = given
        .text("agent")
        .filter(|name| *name != "auto")
        .map(|name| crate::front::named(context, identity, name));
    let is_within_path = |named: &usher_router::Target| {
        view.agent.as_ref().is_none_or(|agent| agent.agent == named.agent)
    };
    let target = named
        .transpose()?
        .filter(is_within_path)
        .or(view.agent.clone())
        .map(|target| target.to_string());

    let conversation =
        given.text("conversation_id").map_or_else(|| Uuid::now_v7().to_string(), str::to_owned);
    let thread = match given.text("conversation_id") {
        Some(id) => Thread::open(context, identity, None, id).await?,
        None => Thread::new(identity, None, &conversation).only_for_a_question(),
    };
    let message = Part::Text(given["message"].as_str().unwrap_or_default().to_owned());
    let parts = [message].into_iter().chain(given.get("data").cloned().map(Part::Data)).collect();
    let streams = !params["_meta"]["progressToken"].is_null();
    let request = Request::message(parts, target.as_deref(), streams, Native::Ask, Some(thread))?;
    Ok(Call {
        request: request.answering(context.snapshot).set_aside_by_rule(context, identity),
        conversation: Some(conversation),
        uri_prefix: String::new(),
    })
}

pub(super) fn ask_result(mut ending: Ending, conversation: Option<String>) -> Value {
    if let (State::InputRequired, Some(id)) = (ending.state, conversation) {
        ending.parts.push(Part::Text(format!(
            "To answer, call `{ASK}` again with the conversation_id {id}"
        )));
        ending.data = Some(json!({"state": "input-required", "conversation_id": id}));
    }
    write_result(&ending)
}

pub(super) async fn find(
    view: &View<'_>,
    sender: &Sender,
    params: &Value,
    exchange: &mut Exchange<'_>,
) -> Result<Value, Error> {
    static INPUT: LazyLock<Result<Schema, String>> =
        LazyLock::new(|| Schema::new(&find_definition()["inputSchema"]));
    let (given, snapshot, caller) =
        (arguments(params, &INPUT)?, view.context.snapshot, &view.identity.caller);
    let meter = EncoderMeter::for_caller(view.context, sender, Search::Tool, exchange.id());
    if let Some(meter) = &meter {
        meter.check_budgets().await?;
    }
    let toolbox = &snapshot.toolbox;
    if toolbox.finder().is_none() {
        let snapshot = Arc::clone(snapshot);
        let gateway = Arc::clone(view.context.gateway);
        let build = move || snapshot.toolbox.build_finder(&snapshot, IndexSpend::Running(&gateway));
        let built = exchange.wait(tokio::task::spawn_blocking(build)).await?;
        built
            .into_iter()
            .filter_map(Result::err)
            .for_each(|error| tracing::error!(%error, "cannot index the tools"));
    }
    let finder = toolbox.finder().ok_or(Error::Unavailable("the tools could not be indexed"))?;
    let allowed = toolbox.tools.values().enumerate().filter(|(_, tool)| tool.is_for(caller));
    let allowed = AgentSet::only(allowed.map(|(index, _)| index));
    let text = given["query"].as_str().unwrap_or_default();
    let query = Query {
        caller: Some(view.identity.name()),
        allowed,
        meter: EncoderMeter::for_router(&meter),
        ..Query::new(&text)
    };
    let found = exchange.wait(finder.search(&query)).await?;
    let found = EncoderMeter::finish(&meter, found).await?;

    let limit = given["limit"].as_u64().unwrap_or(MAX_FOUND).min(MAX_FOUND) as usize;
    let fitting = found.iter().filter(|found| found.similarity >= LEAST_FIT);
    let fitting = fitting.filter_map(|found| toolbox.tools.get_index(found.target.agent_index));
    let mut tools: Vec<Value> =
        fitting.take(limit).map(|(name, tool)| renamed(tool.definition(), "name", name)).collect();
    // A caller that sees no list would otherwise never learn of the agents that are not tools.
    let mut agents = snapshot.policy.agents.iter().enumerate();
    let has_others = agents
        .any(|(index, agent)| agent.protocol != Protocol::Mcp && caller.agents.contains(index));
    tools.extend(
        (caller.has_tool_search && has_others && tools.len() < limit).then(|| ask_definition(view)),
    );
    Ok(write_result(&Ending {
        parts: vec![Part::Data(json!({"tools": tools}))],
        ..Ending::default()
    }))
}
