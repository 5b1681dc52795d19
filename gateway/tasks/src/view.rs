//! A task as its owner, its callback and an operator see it.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use usher_pipeline::{Error, Failure, Services, bounded, unreadable};
use usher_policies::Usd;
use usher_protocol::mcp::write_result;
use usher_protocol::{Answer, Envelope, Part, StopReason, api_named, text_of};
use usher_store::{StoredTask, TaskQuery, TaskState};
use utoipa::ToSchema;

use crate::record::{
    CallRecord, CallerProtocol, OutputSource, QuestionKind, Role, Spent, StepRecord,
};
use crate::status::{correct_costs, wait_of};
use crate::{Content, Task};

#[derive(Default, Serialize, ToSchema)]
#[schema(as = Task)]
pub struct ShownTask {
    pub id: String,
    /// Always `task`.
    object: &'static str,
    state: TaskState,
    /// It grows with each change. An action that names it is refused once it is stale.
    revision: i64,
    caller: Arc<str>,
    user: Option<String>,
    agent: String,
    skill: Option<String>,
    /// The start of its request.
    summary: Option<String>,
    /// The root of its tree of calls.
    request_id: Arc<str>,
    /// The one that it began on.
    policy_version: String,
    #[schema(value_type = String, format = DateTime)]
    created: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    updated: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    deadline: Timestamp,
    /// When it is deleted, once it has ended.
    #[schema(value_type = Option<String>, format = DateTime)]
    expires: Option<Timestamp>,
    /// Null if it is unknown, or if no agent has been called.
    #[schema(value_type = Option<String>)]
    cost_usd: Option<Usd>,
    /// Whether a call had no price, which makes the cost unknown.
    unpriced: bool,
    /// Whether any call's usage is an estimate.
    estimated: bool,
    /// Whether any call's cost has been corrected.
    corrected: bool,
    /// Whether an agent may have acted on a call that gave no answer.
    may_have_run: bool,
    /// Why a call of it has not been sent yet.
    waiting_for: Option<String>,
    input_tokens: u64,
    output_tokens: u64,
    /// Its answer.
    text: Option<String>,
    /// The same, if it is data or JSON.
    data: Option<Value>,
    /// The reply or tool result that its caller would have waited for.
    result: Option<Value>,
    /// Why a model's reply is no whole answer: `length`, `content_filter` or `refusal`.
    incomplete: Option<&'static str>,
    /// A run that is still working has one if an approval is open. Its answer must name the `step`.
    question: Option<Question>,
    error: Option<Failure>,
    /// Its one call, unless it is a workflow's run.
    calls: Vec<ShownCall>,
    steps: Vec<ShownStep>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = TaskQuestion)]
struct Question {
    kind: QuestionKind,
    step: Option<String>,
    text: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct ShownStep {
    name: String,
    needs: Vec<String>,
    state: TaskState,
    #[schema(value_type = Option<String>, format = DateTime)]
    started: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    ended: Option<Timestamp>,
    #[schema(value_type = Option<String>)]
    cost_usd: Option<Usd>,
    unpriced: bool,
    source: Option<OutputSource>,
    /// The agent whose answer was used.
    chosen: Option<String>,
    verdict: Option<ShownVerdict>,
    error: Option<Failure>,
    calls: Vec<ShownCall>,
}

#[derive(Serialize, ToSchema)]
struct ShownVerdict {
    approved: bool,
    comment: Option<String>,
    /// An operator, or else the task's end user or caller.
    by: String,
    by_operator: bool,
    #[schema(value_type = String, format = DateTime)]
    time: Timestamp,
}

#[derive(Serialize, ToSchema)]
struct ShownCall {
    /// `agent` or `agent/skill`.
    agent: String,
    role: Role,
    state: TaskState,
    failures: u32,
    #[schema(value_type = Option<String>)]
    cost_usd: Option<Usd>,
    unpriced: bool,
    may_have_run: bool,
    waiting_for: Option<String>,
    /// The latest requests that it was made as.
    request_ids: Vec<String>,
    error: Option<Failure>,
}

fn time(ms: i64) -> Timestamp {
    Timestamp::from_millisecond(ms).unwrap_or(Timestamp::MAX)
}

/// Why a model's reply is no whole answer.
fn shortfall(reply: Answer) -> Option<&'static str> {
    match reply.stop {
        _ if reply.parts.iter().any(|part| matches!(part, Part::Refusal(_))) => Some("refusal"),
        StopReason::Length => Some("length"),
        StopReason::ContentFilter => Some("content_filter"),
        _ => None,
    }
}

fn show_call(call: &CallRecord) -> ShownCall {
    ShownCall {
        agent: call.agent().to_owned(),
        role: call.role,
        state: call.outcome.state,
        failures: call.failures,
        cost_usd: call.spent.cost(),
        unpriced: call.spent.is_unpriced(),
        may_have_run: call.may_have_run(),
        waiting_for: None,
        request_ids: call.requests.clone(),
        error: call.outcome.error.clone(),
    }
}

fn show_step((name, step): (&String, &StepRecord)) -> ShownStep {
    let spent = Spent::of(&step.calls);
    ShownStep {
        name: name.clone(),
        needs: step.needs.clone(),
        state: step.outcome.state,
        started: step.started_ms.map(time),
        ended: step.ended_ms.map(time),
        cost_usd: spent.cost(),
        unpriced: spent.is_unpriced(),
        source: step.source,
        chosen: step.chosen.clone(),
        verdict: step.verdict.clone().map(|verdict| ShownVerdict {
            approved: verdict.is_approved,
            comment: Some(verdict.comment).filter(|comment| !comment.is_empty()),
            by: verdict.by,
            by_operator: verdict.is_by_operator,
            time: time(verdict.at_ms),
        }),
        error: step.outcome.error.clone(),
        calls: step.calls.iter().map(show_call).collect(),
    }
}

impl ShownTask {
    /// One that cannot be decoded is listed as failed, since it will not run.
    fn unreadable(stored: &StoredTask) -> Self {
        Self {
            id: stored.id.clone(),
            object: "task",
            state: TaskState::Failed,
            caller: stored.caller.as_str().into(),
            agent: stored.agent.clone(),
            deadline: time(stored.due_ms),
            error: Some(Failure { may_have_run: true, ..unreadable("task", &stored.id).into() }),
            ..Self::default()
        }
    }

    /// Its outline, with the ledger's costs and the reasons for its waits.
    pub async fn current(services: &Services, mut task: Task) -> Self {
        correct_costs(services, vec![&mut task]).await;
        Self::with_waits(services, &task)
    }

    fn with_waits(services: &Services, task: &Task) -> Self {
        let mut shown = Self::outline(task);
        let shown_calls =
            shown.calls.iter_mut().chain(shown.steps.iter_mut().flat_map(|step| &mut step.calls));
        for (shown_call, call) in shown_calls.zip(task.calls()) {
            shown_call.waiting_for = wait_of(services, task, call, task.workflow.is_some());
            shown.waiting_for = shown.waiting_for.take().or_else(|| shown_call.waiting_for.clone());
        }
        if task.workflow.is_some() && task.state() == TaskState::Queued {
            shown.waiting_for = wait_of(services, task, &task.call, false);
        }
        shown
    }

    /// Without its answer or its question's text.
    pub fn outline(task: &Task) -> Self {
        let (spent, outcome, user) = (task.spent(), &task.outcome, &task.lineage.verified_user);
        let question = task.question().and_then(|(step, asked)| {
            Some(Question { kind: asked.asks?, step: step.cloned(), text: None })
        });
        Self {
            id: task.id.clone(),
            object: "task",
            state: outcome.state,
            revision: task.revision,
            caller: Arc::clone(&task.lineage.caller),
            user: user.as_deref().or(task.plan.user.as_deref()).map(str::to_owned),
            agent: task.plan.agent().to_owned(),
            skill: task.plan.target.split_once('/').map(|(_, skill)| skill.to_owned()),
            summary: Some(task.summary.clone()).filter(|summary| !summary.is_empty()),
            request_id: Arc::clone(&task.lineage.root),
            policy_version: task.policy_version.clone(),
            created: time(task.created_ms),
            updated: time(task.updated_ms),
            deadline: time(task.deadline_ms),
            expires: task.expires_ms.map(time),
            cost_usd: spent.cost(),
            unpriced: spent.is_unpriced(),
            estimated: spent.is_estimated,
            corrected: spent.is_corrected,
            may_have_run: task.calls().any(CallRecord::may_have_run),
            waiting_for: None,
            input_tokens: spent.usage().input(),
            output_tokens: spent.usage().output,
            text: None,
            data: None,
            result: None,
            incomplete: None,
            question,
            error: outcome.error.clone(),
            calls: task.workflow.is_none().then(|| show_call(&task.call)).into_iter().collect(),
            steps: task.steps.iter().map(show_step).collect(),
        }
    }

    pub async fn whole(services: &Services, task: &Task) -> Result<Self, Error> {
        let mut shown = Self::current(services, task.clone()).await;
        let outcome = task.question().map_or(&task.outcome, |(_, asked)| asked);
        let Some(hash) = &outcome.output else { return Ok(shown) };
        let content = Content::load(services, hash).await?;
        if let Content::Chat(result)
        | Content::Model { reply: result, .. }
        | Content::Tool(result) = &content
        {
            shown.result = Some(result.clone());
        }
        shown.incomplete = content.read_reply().and_then(shortfall);
        let answer = content.into_answer();
        let text = text_of(&answer.parts);
        if let Some(question) = &mut shown.question {
            question.text = Some(text);
        } else if task.state() != TaskState::Failed {
            let created = task.updated_ms / 1000;
            let envelope = Envelope { id: &task.id, model: &shown.agent, created, request: None };
            shown.result = shown.result.or_else(|| match &task.caller_protocol {
                CallerProtocol::Model(api) => {
                    Some(api_named(api)?.encoder(envelope).whole(&answer, task.spent().usage()))
                }
                CallerProtocol::Mcp => Some(write_result(&answer)),
                CallerProtocol::A2a => None,
            });
            (shown.data, shown.text) =
                (answer.read_data().map(|data| data.into_owned()), Some(text));
        }
        Ok(shown)
    }

    /// The reply that its caller would have waited for, if it has completed.
    pub fn into_result(self) -> Option<Value> {
        self.result
    }

    /// Its open question, or else its answer.
    pub fn words(&self) -> Option<&str> {
        self.question.as_ref().map_or(&self.text, |question| &question.text).as_deref()
    }

    /// For one who may not read callers' text, which an agent's error may quote.
    pub fn without_words(mut self) -> Self {
        self.summary = None;
        self.steps
            .iter_mut()
            .flat_map(|step| &mut step.verdict)
            .for_each(|verdict| verdict.comment = None);
        let steps = self.steps.iter_mut().map(|step| (&mut step.error, &mut step.calls));
        for (error, calls) in steps.chain([(&mut self.error, &mut self.calls)]) {
            let errors = calls.iter_mut().map(|call| &mut call.error).chain([error]);
            errors.flatten().for_each(|error| error.message.clone_from(&error.code));
        }
        self
    }
}

/// A page of tasks without their text, and the `before` of the next.
pub async fn list(
    services: &Services,
    query: TaskQuery,
) -> Result<(Vec<ShownTask>, Option<String>), Error> {
    let limit = usize::from(query.limit);
    let records =
        bounded(services.store.tasks(TaskQuery { limit: query.limit + 1, ..query })).await?;
    let mut tasks: Vec<_> =
        records.iter().take(limit).map(|stored| Task::read(&stored.record)).collect();
    correct_costs(services, tasks.iter_mut().flatten().collect()).await;
    let show = |(task, stored): (Option<Task>, _)| {
        task.map_or_else(
            || ShownTask::unreadable(stored),
            |task| ShownTask::with_waits(services, &task),
        )
    };
    let tasks: Vec<_> = tasks.into_iter().zip(&records).map(show).collect();
    let next = tasks.last().filter(|_| records.len() > limit).map(|last| last.id.clone());
    Ok((tasks, next))
}
