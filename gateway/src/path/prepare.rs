//! Puts a request in the form that its agent takes. Whatever that agent could not take is refused
//! here, before any limit is drawn on.

mod model;

use std::borrow::Cow;

use http::HeaderMap;
use serde_json::{Value, json};
use usher_agents::message::{Ending, Part, Speaker, State, Turn, data_of, text_of};
use usher_agents::openai::{ChatRequest, InvalidRequest, check_files};
use usher_agents::schema::Schema;
use usher_agents::value::Edit;
use usher_agents::{Protocol, a2a};
use usher_policies::{Schemas, Terms};
use usher_router::Target;
use uuid::Uuid;

pub(super) use self::model::ModelChoice;
use super::facts::SCHEMA_VERSION;
use super::{Context, Error, Native, Place, Work};
use crate::ledger::Kind;

pub(super) const CALL_TOOL: &str = "tools/call";

pub(super) struct Prepared<'a> {
    /// What an OpenAI agent is sent. For any other, what its input is estimated from.
    pub(super) chat: Cow<'a, ChatRequest>,
    pub(super) model: ModelChoice,
    /// The JSON-RPC method, for an MCP server.
    pub(super) method: Option<&'static str>,
    /// The JSON-RPC parameters, for an A2A or MCP agent.
    pub(super) params: Value,
    pub(super) schema_version: Option<&'a str>,
    pub(super) output_schema: Option<&'a Schema>,
}

fn invalid(message: String) -> Error {
    InvalidRequest { message, param: None }.into()
}

pub(super) fn prepare<'a>(context: Context<'a>, work: &Work<'a>) -> Result<Prepared<'a>, Error> {
    let (snapshot, request) = (context.snapshot, work.request);
    let (agent, skill) = (work.agent(&snapshot.policy), work.target.skill.as_deref());
    if work.kind != Kind::Judge {
        work.sender.check_path(agent.name(), snapshot.policy.max_call_depth)?;
    }
    let instructions = work.instructions(snapshot);
    let (schema_version, schemas) = schemas(agent.terms_of(skill), context.headers)?.unzip();
    let input_schema = schemas.and_then(|schemas| schemas.input.as_ref());
    let check_input = |data: Option<&Value>| match input_schema {
        Some(schema) => schema.check(data).map_err(Error::BadInput),
        None => Ok(()),
    };
    // An answer to an agent's question is not the skill's input, and a run's was checked at its start.
    let is_running = agent.protocol == Protocol::Workflow && work.sender.is_task;
    if input_schema.is_some() && agent.protocol != Protocol::Mcp && !work.is_bound() && !is_running
    {
        check_input(data_of(&last_user_turn(work)).as_deref())?;
    }

    let (chat, method, params) = match agent.protocol {
        Protocol::OpenAi => {
            check_files(request.last_parts())?;
            let instructed = instructions.map(|text| request.chat.with_instructions(text));
            (
                instructed.transpose()?.map_or(Cow::Borrowed(&request.chat), Cow::Owned),
                None,
                Value::Null,
            )
        }
        Protocol::Workflow => (Cow::Borrowed(&request.chat), None, Value::Null),
        Protocol::A2a => {
            let params = for_a2a(work, work.place(snapshot), instructions)?;
            (estimate_from(a2a::read_parts(&params["message"]).flatten().collect())?, None, params)
        }
        Protocol::Mcp => {
            let (method, params) = for_mcp(context, work)?;
            let arguments = params.get("arguments").cloned().unwrap_or_else(|| json!({}));
            if method == CALL_TOOL {
                // The policy may route to a tool that its server does not offer, or has yet to.
                let tool = skill.and_then(|name| snapshot.toolbox.own(agent.name(), name));
                let tool =
                    tool.ok_or_else(|| match snapshot.is_unheard(work.target.agent_index) {
                        true => Error::Out(agent.name().clone()),
                        false => Error::NotFound(format!(
                            "the policy has `{}`, but its server offers no such tool",
                            work.target
                        )),
                    })?;
                tool.check(&arguments).map_err(Error::BadInput)?;
                check_input(Some(&arguments))?;
            }
            (estimate_from(vec![Part::Data(arguments)])?, Some(method), params)
        }
    };
    let output_schema = schemas.and_then(|schemas| schemas.output.as_ref());
    let model = match agent.protocol {
        Protocol::OpenAi => ModelChoice::of(snapshot, agent, work)?,
        _ => ModelChoice::Unnamed,
    };
    Ok(Prepared { chat, model, method, params, schema_version, output_schema })
}

/// Checks an answer that no call brought, since it was looked up after a crash.
pub(crate) fn check_output(
    context: Context<'_>,
    target: &Target,
    ending: &Ending,
) -> Result<(), Error> {
    let terms =
        context.snapshot.policy.agents[target.agent_index].terms_of(target.skill.as_deref());
    let schema = schemas(terms, context.headers)?.and_then(|(_, schemas)| schemas.output.as_ref());
    check_against(schema, target, ending)
}

pub(super) fn check_against(
    schema: Option<&Schema>,
    target: &Target,
    ending: &Ending,
) -> Result<(), Error> {
    let Some(schema) = schema.filter(|_| ending.state == State::Completed) else { return Ok(()) };
    let checked = schema.check(ending.data.as_ref().or(data_of(&ending.parts).as_deref()));
    checked.map_err(|mismatch| Error::BadOutput(target.agent.clone(), mismatch))
}

fn estimate_from(parts: Vec<Part>) -> Result<Cow<'static, ChatRequest>, Error> {
    Ok(Cow::Owned(ChatRequest::from_turns(&[Turn { speaker: Speaker::User, parts }], "", false)?))
}

fn last_user_turn(work: &Work<'_>) -> Vec<Part> {
    match work.request.kept_turns().and_then(<[Turn]>::last) {
        Some(turn) => turn.parts.clone(),
        None => {
            let texts = work
                .request
                .chat
                .user_turns()
                .next_back()
                .into_iter()
                .flat_map(|turn| turn.texts());
            texts.map(|text| Part::Text(text.into_owned())).collect()
        }
    }
}

/// The version of its schemas that the caller asks for, or else the last.
fn schemas<'a>(
    terms: Option<&'a Terms>,
    headers: &HeaderMap,
) -> Result<Option<(&'a str, &'a Schemas)>, Error> {
    let Some(known) = terms.map(|terms| &terms.schemas).filter(|known| !known.is_empty()) else {
        return Ok(None);
    };
    let found = match headers.get(SCHEMA_VERSION) {
        Some(asked) => known.iter().find(|(version, _)| version.as_bytes() == asked.as_bytes()),
        None => known.last(),
    };
    let versions = || known.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
    let unknown = || invalid(format!("the skill's schemas have the versions {}", versions()));
    found.map(|(version, schemas)| Some((version.as_str(), schemas))).ok_or_else(unknown)
}

fn for_a2a(
    work: &Work<'_>,
    place: Option<Place>,
    instructions: Option<&str>,
) -> Result<Value, Error> {
    let (request, agent) = (work.request, &*work.target.agent);
    let turns = request.turns(Protocol::A2a)?;
    let last = turns.iter().rposition(|turn| turn.speaker == Speaker::User);
    let last = last.ok_or_else(|| invalid("an A2A agent needs a user message".to_owned()))?;
    let mut params = match &request.native {
        Native::A2a { params, .. } => params.clone(),
        _ => {
            json!({"message": a2a::message(&Uuid::now_v7().to_string(), a2a::USER, &turns[last].parts)})
        }
    };
    let mut message = params.remove("message");
    let (context, task) = place.as_ref().map(|place| (&place.context, &place.task)).unzip();
    message.set("contextId", context.cloned().flatten());
    message.set("taskId", task.cloned().flatten());
    if let Native::A2a { references, .. } = &request.native {
        let own = references.iter().filter(|(owner, _)| owner == agent).map(|(_, id)| id.as_str());
        message
            .set("referenceTaskIds", Some(own.collect::<Vec<_>>()).filter(|ids| !ids.is_empty()));
    }

    // An agent that holds the conversation has heard all that came before.
    if message.text("contextId").is_none() && message.text("taskId").is_none() {
        let told = instructions.map(|text| Turn {
            speaker: Speaker::System,
            parts: vec![Part::Text(text.to_owned())],
        });
        let earlier: Vec<Turn> = told
            .into_iter()
            .chain(turns[..last].iter().chain(&turns[last + 1..]).cloned())
            .collect();
        let before = a2a::transcript(&earlier);
        let parts = before.iter().map(a2a::write_part).chain(message.each("parts").iter().cloned());
        message.set("parts", parts.collect::<Value>());
    }
    params.set("message", message);
    Ok(params)
}

fn for_mcp(context: Context<'_>, work: &Work<'_>) -> Result<(&'static str, Value), Error> {
    if let Native::Mcp { method, params, .. } = &work.request.native {
        return Ok((method, params.clone()));
    }
    let (target, tool) = (&work.target, work.target.skill.as_deref());
    let turns = work.request.turns(Protocol::Mcp)?;
    let last = turns.iter().rfind(|turn| turn.speaker == Speaker::User);
    let parts = last.map_or(&[][..], |turn| &turn.parts);
    if parts.iter().any(|part| matches!(part, Part::File(_))) {
        return Err(invalid(format!("a file cannot be sent to the tool `{target}`")));
    }
    let data = data_of(parts).filter(|data| data.is_object() && work.is_tool_call);
    let terms = work.agent(&context.snapshot.policy).terms_of(tool);
    let arguments = match (data, terms.and_then(|terms| terms.text_argument.as_deref())) {
        (Some(data), _) => data.into_owned(),
        (None, Some(argument)) => json!({argument: text_of(parts)}),
        (None, None) => {
            let cause = format!(
                "the tool `{target}` takes no free text; send its arguments as a JSON object"
            );
            return Err(invalid(cause));
        }
    };
    Ok((CALL_TOOL, json!({"name": tool, "arguments": arguments})))
}
