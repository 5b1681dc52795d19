//! Makes a task of a request that has been routed.

use std::time::Duration;

use http::{HeaderMap, HeaderName};
use tokio::time::Instant;
use usher_agents::message::Ending;
use usher_policies::workflow::{OnFailure, Workflow};

use super::seen::ChatAnswer;
use super::{
    Call, Channel, Content, Front, Payload, Receiver, Reply, Role, State, Step, Task, ms_after,
    now_ms, runner,
};
use crate::notes::STORE_IS_DOWN;
use crate::path::{
    CONVERSATION_HEADERS, Context, Error, Exchange, Native, Order, Plan, Routed, SESSION_HEADER,
};
use crate::store::Full;

/// Those that the path itself reads or passes on.
const OWN_HEADERS: [&str; 3] = ["x-usher-schema-version", "a2a-extensions", "x-a2a-extensions"];

/// What a caller wants of its task.
#[derive(Default)]
pub(crate) struct Terms {
    /// That of an A2A task which becomes this one. The default is the request's.
    pub(crate) id: Option<String>,
    pub(crate) is_attended: bool,
    pub(crate) receiver: Option<Receiver>,
}

pub(crate) enum Accepted {
    /// The task is new, or has taken the request as its answer.
    Started(Task),
    /// The request answers a question that is no longer open. The task waits, as it did.
    Outdated(Task),
}

/// Stores the task and starts it. A request that answers a task's question goes to that task.
pub(crate) async fn accept(
    context: Context<'_>,
    routed: &Routed<'_>,
    terms: Terms,
    exchange: &mut Exchange<'_>,
) -> Result<Accepted, Error> {
    let gateway = context.gateway;
    if !gateway.ledger.is_writable() || !gateway.is_store_up() {
        return Err(Error::Unavailable(STORE_IS_DOWN));
    }
    if let Some(id) = routed.answers() {
        let reply = Reply::Request(routed.request());
        let task = super::find(gateway, id).await?;
        let task =
            task.ok_or_else(|| Error::WrongState("the task that asked has expired".into()))?;
        // Any other caller that does not wait reads its questions at `/v1/tasks`.
        let is_asked_here =
            terms.is_attended || matches!(routed.request().native, Native::A2a { .. });
        let channel = if is_asked_here { Channel::Conversation } else { Channel::Api };
        let answer = ChatAnswer::of(context, routed.request(), id);
        if channel.is_behind(gateway, &task).await? || answer.is_resent(gateway, &task).await? {
            exchange.add_header("x-usher-task-id", id);
            return Ok(Accepted::Outdated(task));
        }
        if let Some(receiver) = terms.receiver {
            receiver.add(gateway, id).await?;
        }
        let task = super::answer(gateway, task, reply, terms.is_attended).await?;
        answer.note_taken(gateway).await;
        exchange.note_accepted(id);
        return Ok(Accepted::Started(task));
    }

    let id = terms.id.unwrap_or_else(|| exchange.id().to_string());
    let callback = terms.receiver.map(|receiver| receiver.seal(gateway, &id)).transpose()?;
    let (mut task, payloads) = new_task(context, routed, id, exchange)?;
    let (row, capacity) =
        (task.next_row(&gateway.peers.id, payloads), context.snapshot.policy.tasks.capacity);
    match gateway.store.add_task(row, callback, capacity).await {
        Ok(None) => {}
        Ok(Some(Full::Caller)) => return Err(Error::TooManyTasks(capacity.per_caller)),
        Ok(Some(Full::Gateway)) => return Err(Error::Unavailable("the queue of tasks is full")),
        Err(_) => return Err(Error::Unavailable(STORE_IS_DOWN)),
    }
    exchange.note_accepted(&task.id);
    runner::start(gateway, task.clone(), terms.is_attended).await;
    Ok(Accepted::Started(task))
}

fn new_task(
    context: Context<'_>,
    routed: &Routed<'_>,
    id: String,
    exchange: &Exchange<'_>,
) -> Result<(Task, Vec<Payload>), Error> {
    let (policy, sender, request) = (&context.snapshot.policy, routed.sender(), routed.request());
    let (agent, plan) = (&policy.agents[routed.target().agent_index], routed.plan(context)?);
    let workflow = agent.workflow.as_deref();
    let (sent, allowed) = match workflow {
        Some(workflow) => {
            check_steps(context, routed, &plan, workflow)?;
            (Payload::of_ending(Ending::of(request.input()?)), agent.timeouts.total)
        }
        None => {
            (Payload::of(&Content::Request(Box::new(Order::of(request)))), policy.tasks.deadline)
        }
    };
    let left = sender.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    let allowed = allowed.min(left.unwrap_or(Duration::MAX));
    let (definition, steps) = (workflow.map(Payload::of), workflow.iter().flat_map(|w| &w.steps));
    let task = Task {
        id,
        revision: 0,
        resumed_revision: 0,
        owner: super::owner(&sender.identity),
        lineage: sender.lineage(exchange.id(), plan.user.as_deref()),
        front: match request.native {
            Native::Chat => Front::Chat,
            Native::A2a { .. } => Front::A2a,
            Native::Ask | Native::Mcp { .. } => Front::Mcp,
        },
        headers: kept_headers(context, exchange),
        thread: request.thread.as_ref().map(|thread| thread.name.clone()),
        policy_version: policy.version.to_string(),
        request: sent.hash.clone(),
        request_bytes: sent.json.len() as i64,
        last_answer: None,
        turns: 1,
        workflow: definition.as_ref().map(|payload| payload.hash.clone()),
        retries: policy.tasks.retries,
        created_ms: now_ms(),
        updated_ms: 0,
        allowed_ms: allowed.as_millis() as i64,
        deadline_ms: ms_after(allowed),
        expires_ms: None,
        is_cancel_asked: false,
        is_parked: false,
        outcome: State::Queued.into(),
        asking_step: None,
        call: Call::new(&plan.target, Role::Agent),
        steps: steps.map(|(name, step)| (name.clone(), Step::new(step.needs.clone()))).collect(),
        plan,
    };
    Ok((task, [sent].into_iter().chain(definition).collect()))
}

/// A run that could never finish must not spend on its first steps.
fn check_steps(
    context: Context<'_>,
    routed: &Routed<'_>,
    plan: &Plan,
    workflow: &Workflow,
) -> Result<(), Error> {
    for (name, step) in &workflow.steps {
        let is_needed =
            step.agents.len() == 1 && step.fallback.is_none() && step.on_failure == OnFailure::Stop;
        for target in step.agents.iter().chain(&step.reviewer) {
            let of_step = |cause| format!("step `{name}`: {cause}");
            match plan.for_step(target).authorise(context.snapshot, routed.sender()) {
                Err(Error::Forbidden(cause)) => return Err(Error::Forbidden(of_step(cause))),
                Err(Error::NotFound(cause)) if is_needed => {
                    return Err(Error::NotFound(of_step(cause)));
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// No other is stored, since any might be a credential.
fn kept_headers(context: Context<'_>, exchange: &Exchange<'_>) -> Vec<(String, String)> {
    let sites = context.snapshot.policy.agents.iter().filter_map(|agent| agent.pool.sites.first());
    let forwarded: Vec<&HeaderName> = sites.flat_map(|site| site.link.forwarded()).collect();
    let is_needed = |name: &HeaderName| {
        let mut own = OWN_HEADERS.iter().chain(&CONVERSATION_HEADERS).chain(&[SESSION_HEADER]);
        forwarded.contains(&name) || own.any(|own| name == own)
    };
    let needed = context.headers.iter().filter(|(name, _)| is_needed(name));
    let mut kept: HeaderMap = needed.map(|(name, value)| (name.clone(), value.clone())).collect();
    exchange.span().inject(&mut kept);
    let as_text = kept.iter().map(|(name, value)| (name, str::from_utf8(value.as_bytes())));
    as_text.filter_map(|(name, value)| Some((name.to_string(), value.ok()?.to_owned()))).collect()
}
