//! Makes a task of a request that has been routed.

use std::time::Duration;

use http::{HeaderMap, HeaderName};
use tokio::time::Instant;
use usher_pipeline::headers::{CONVERSATION_HEADERS, SESSION_HEADER};
use usher_pipeline::{Error, Exchange, Plan, Principal, StoredRequest, Turn};
use usher_policies::workflow::{OnFailure, Workflow};
use usher_protocol::memory::request_footprint;
use usher_protocol::{Answer, Api, Wire};
use usher_store::time::{ms_after, now_ms};
use usher_store::{Full, Payload, STORE_IS_DOWN, TaskState};

use crate::answers::GivenAnswer;
use crate::channel::ModelAnswer;
use crate::content::answer_payload;
use crate::record::{CallRecord, CallerProtocol, Role, StepRecord};
use crate::runner::add_to_thread;
use crate::{CallbackTarget, Channel, Content, Task, Tasks, find, owner};

/// Those that the pipeline itself reads or passes on.
const OWN_HEADERS: [&str; 3] = ["x-usher-schema-version", "a2a-extensions", "x-a2a-extensions"];

const SUMMARY_CHARACTERS: usize = 120;

/// What a caller wants of its task.
#[derive(Default)]
pub struct TaskOptions {
    /// That of an A2A task which becomes this one. The default is the request's.
    pub id: Option<String>,
    pub is_attended: bool,
    pub callback: Option<CallbackTarget>,
}

pub enum Accepted {
    /// The task is new, or has taken the request as its answer.
    Started(Task),
    /// The request answers a question that is no longer open. The task stays as it was.
    Outdated(Task),
}

impl Tasks {
    /// Stores the task and starts it. A request that answers a task's question goes to that task.
    pub async fn accept(
        &self,
        exchange: &Exchange<'_>,
        options: TaskOptions,
    ) -> Result<Accepted, Error> {
        let Exchange { context, turn, ref log, .. } = *exchange;
        let services = context.services;
        if !services.ledger.is_writable() || !services.is_store_up() {
            return Err(Error::Unavailable(STORE_IS_DOWN));
        }
        if let Some(id) = exchange.answered_task() {
            let reply = GivenAnswer::Turn(turn);
            let task = find(services, id).await?;
            let task =
                task.ok_or_else(|| Error::WrongState("the task that asked has expired".into()))?;
            if task.is_answered_by_operator
                && !task.state().is_paused()
                && task.caller_protocol != CallerProtocol::A2a
            {
                Channel::Conversation.set_last_shown(services, id, None).await;
                if task.state().has_ended() {
                    add_to_thread(&self.services, &task).await;
                }
                log.add_header("x-usher-task-id", id);
                return Ok(Accepted::Outdated(task));
            }
            // Any other caller that does not wait reads its questions at `/v1/tasks`.
            let is_asked_here = options.is_attended || matches!(turn.request.wire, Wire::A2a(_));
            let channel = if is_asked_here { Channel::Conversation } else { Channel::Api };
            let answer = ModelAnswer::of(context, &turn.request, id);
            if channel.is_behind(services, &task).await?
                || answer.is_resent(services, &task).await?
            {
                log.add_header("x-usher-task-id", id);
                return Ok(Accepted::Outdated(task));
            }
            if let Some(callback) = options.callback {
                callback.add(self, id).await?;
            }
            let task = self.answer(task, reply, options.is_attended).await?;
            answer.note_taken(services).await;
            log.note_accepted(id);
            return Ok(Accepted::Started(task));
        }

        Plan::check_budgets(exchange).await?;
        exchange.reserve_for_copies()?;
        let id = options.id.unwrap_or_else(|| log.id().to_string());
        let callback = options.callback.map(|callback| callback.seal(self, &id)).transpose()?;
        let (mut task, payloads) = new_task(exchange, id)?;
        let row = task.next_row(&services.peers.id, payloads);
        let capacity = context.snapshot.policy.tasks.capacity;
        match services.store.add_task(row, callback, capacity).await {
            Ok(None) => {}
            Ok(Some(Full::Caller)) => return Err(Error::TooManyTasks(capacity.per_caller)),
            Ok(Some(Full::Gateway)) => {
                return Err(Error::Unavailable("the queue of tasks is full for this caller"));
            }
            Ok(Some(Full::Storage)) => {
                return Err(Error::Unavailable(
                    "this caller's tasks take its share of `max_stored_bytes`",
                ));
            }
            Err(_) => return Err(Error::Unavailable(STORE_IS_DOWN)),
        }
        log.note_accepted(&task.id);
        self.start(task.clone(), options.is_attended).await;
        Ok(Accepted::Started(task))
    }
}

fn new_task(exchange: &Exchange<'_>, id: String) -> Result<(Task, Vec<Payload>), Error> {
    let Exchange { context, sender, turn, .. } = *exchange;
    let policy = &context.snapshot.policy;
    let agent = &policy.agents[exchange.target()?.agent_index];
    let plan = Plan::of(exchange)?;
    let workflow = agent.workflow.as_deref();
    let (sent, allowed) = match workflow {
        Some(workflow) => {
            check_steps(exchange, &plan, workflow)?;
            (answer_payload(Answer::of(turn.input()?)), agent.timeouts.total)
        }
        None => (
            Payload::of(&Content::Request(Box::new(StoredRequest::of(turn)))),
            policy.tasks.deadline,
        ),
    };
    let left = sender.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    let allowed = allowed.min(left.unwrap_or(Duration::MAX));
    let definition = workflow.map(Payload::of);
    let steps = workflow.iter().flat_map(|workflow| &workflow.steps);
    let task = Task {
        id,
        revision: 0,
        resumed_revision: 0,
        owner: owner(&sender.identity),
        lineage: sender.lineage(exchange.log.id(), plan.user.as_deref()),
        caller_protocol: match turn.request.wire {
            Wire::Model(api, _) => CallerProtocol::Model(api.name().to_owned()),
            Wire::A2a(_) => CallerProtocol::A2a,
            _ => CallerProtocol::Mcp,
        },
        headers: kept_headers(exchange),
        thread: turn.thread.as_ref().map(|thread| thread.name.clone()),
        policy_version: policy.version.to_string(),
        request: sent.hash.clone(),
        summary: summary(turn),
        request_bytes: sent.json.len() as i64,
        // A run holds nothing of its input while its steps work.
        request_footprint: if workflow.is_some() { 0 } else { request_footprint(&sent.json) },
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
        is_answered_by_operator: false,
        outcome: TaskState::Queued.into(),
        asking_step: None,
        call: CallRecord::new(&plan.target, Role::Agent),
        steps: steps
            .map(|(name, step)| (name.clone(), StepRecord::new(step.needs.clone())))
            .collect(),
        plan,
    };
    Ok((task, [sent].into_iter().chain(definition).collect()))
}

fn summary(turn: &Turn) -> String {
    let texts = turn.request.index.user_texts(0);
    let start: String =
        texts.iter().flat_map(|text| text.chars().chain([' '])).take(SUMMARY_CHARACTERS).collect();
    Vec::from_iter(start.split_whitespace()).join(" ")
}

/// A run that could never finish must not spend on its first steps.
fn check_steps(exchange: &Exchange<'_>, plan: &Plan, workflow: &Workflow) -> Result<(), Error> {
    for (name, step) in &workflow.steps {
        let is_needed =
            step.agents.len() == 1 && step.fallback.is_none() && step.on_failure == OnFailure::Stop;
        for target in step.agents.iter().chain(&step.reviewer) {
            let of_step = |cause| format!("step `{name}`: {cause}");
            match plan.for_step(target).authorise(exchange.context.snapshot, exchange.sender) {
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
fn kept_headers(
    Exchange { context, sender, turn, log, .. }: &Exchange<'_>,
) -> Vec<(String, String)> {
    let endpoints =
        context.snapshot.policy.agents.iter().filter_map(|agent| agent.pool.endpoints.first());
    let forwarded: Vec<&HeaderName> =
        endpoints.flat_map(|endpoint| &endpoint.credentials.forwarded).collect();
    let passed = turn.request.api().map(Api::passed_headers).unwrap_or_default();
    let is_needed = |name: &HeaderName| {
        let mut own = [&OWN_HEADERS[..], &CONVERSATION_HEADERS, &[SESSION_HEADER], passed]
            .into_iter()
            .flatten();
        forwarded.contains(&name) || own.any(|own| name == own)
    };
    let needed = context.headers.iter().filter(|(name, _)| is_needed(name));
    let mut kept: HeaderMap = needed.map(|(name, value)| (name.clone(), value.clone())).collect();
    log.span().inject(&mut kept);
    let as_text = kept.iter().map(|(name, value)| (name, str::from_utf8(value.as_bytes())));
    let kept = as_text.filter_map(|(name, value)| Some((name.to_string(), value.ok()?.to_owned())));
    kept.chain(Principal::new(*context, sender, None).header_to_keep()).collect()
}
