//! A task as its owner, its callback and an operator see it.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use usher_agents::mcp::write_result;
use usher_agents::message::text_of;
use usher_agents::openai::Completion;
use usher_agents::value::Edit;
use usher_policies::Usd;
use utoipa::ToSchema;

use super::record::Spent;
use super::{Asks, Call, Content, Front, Role, Source, State, Step, Task};
use crate::gateway::Gateway;
use crate::notes::unreadable;
use crate::path::{Error, Failure};
use crate::store::StoredTask;

#[derive(Default, Serialize, ToSchema)]
#[schema(as = Task)]
pub(crate) struct ShownTask {
    pub(crate) id: String,
    /// Always `task`.
    object: &'static str,
    state: State,
    /// It grows with each change. An action that names it is refused once it is stale.
    revision: i64,
    caller: Arc<str>,
    user: Option<String>,
    agent: String,
    skill: Option<String>,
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
    input_tokens: u64,
    output_tokens: u64,
    /// Its answer.
    text: Option<String>,
    /// The same, if it is data or JSON.
    data: Option<Value>,
    /// The chat completion or tool result that its caller would have waited for.
    result: Option<Value>,
    /// Why a chat completion is no whole answer: `length`, `content_filter` or `refusal`.
    incomplete: Option<&'static str>,
    question: Option<Question>,
    error: Option<Failure>,
    /// Its one call, unless it is a workflow's run.
    calls: Vec<ShownCall>,
    steps: Vec<ShownStep>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = TaskQuestion)]
struct Question {
    kind: Asks,
    step: Option<String>,
    text: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct ShownStep {
    name: String,
    needs: Vec<String>,
    state: State,
    #[schema(value_type = Option<String>, format = DateTime)]
    started: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    ended: Option<Timestamp>,
    #[schema(value_type = Option<String>)]
    cost_usd: Option<Usd>,
    unpriced: bool,
    source: Option<Source>,
    /// The agent whose answer was used.
    chosen: Option<String>,
    error: Option<Failure>,
    calls: Vec<ShownCall>,
}

#[derive(Serialize, ToSchema)]
struct ShownCall {
    /// `agent` or `agent/skill`.
    agent: String,
    role: Role,
    state: State,
    failures: u32,
    #[schema(value_type = Option<String>)]
    cost_usd: Option<Usd>,
    unpriced: bool,
    /// The latest requests that it was made as.
    request_ids: Vec<String>,
    error: Option<Failure>,
}

fn time(ms: i64) -> Timestamp {
    Timestamp::from_millisecond(ms).unwrap_or(Timestamp::MAX)
}

fn shortfall(choice: &Value) -> Option<&'static str> {
    let cut = ["length", "content_filter"].into_iter().find(|cut| choice["finish_reason"] == *cut);
    choice["message"].text("refusal").map(|_| "refusal").or(cut)
}

fn show_call(call: &Call) -> ShownCall {
    ShownCall {
        agent: call.agent().to_owned(),
        role: call.role,
        state: call.outcome.state,
        failures: call.failures,
        cost_usd: call.spent.cost(),
        unpriced: call.spent.is_unpriced(),
        request_ids: call.requests.clone(),
        error: call.outcome.error.clone(),
    }
}

fn show_step((name, step): (&String, &Step)) -> ShownStep {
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
        error: step.outcome.error.clone(),
        calls: step.calls.iter().map(show_call).collect(),
    }
}

impl ShownTask {
    /// As a list has it. One that cannot be decoded is listed as failed, since it will not run.
    pub(super) fn listed(stored: &StoredTask) -> Self {
        let stand_in = || Self {
            id: stored.id.clone(),
            object: "task",
            state: State::Failed,
            caller: stored.caller.as_str().into(),
            agent: stored.agent.clone(),
            deadline: time(stored.due_ms),
            error: Some(Failure { may_have_run: true, ..unreadable("task", &stored.id).into() }),
            ..Self::default()
        };
        Task::read(&stored.record).map_or_else(stand_in, |task| Self::outline(&task))
    }

    /// Without its answer or its question's text.
    pub(crate) fn outline(task: &Task) -> Self {
        let (spent, outcome, user) = (task.spent(), &task.outcome, &task.lineage.verified_user);
        let question = |kind| Question { kind, step: task.asking_step.clone(), text: None };
        Self {
            id: task.id.clone(),
            object: "task",
            state: outcome.state,
            revision: task.revision,
            caller: Arc::clone(&task.lineage.caller),
            user: user.as_deref().or(task.plan.user.as_deref()).map(str::to_owned),
            agent: task.plan.agent().to_owned(),
            skill: task.plan.target.split_once('/').map(|(_, skill)| skill.to_owned()),
            request_id: Arc::clone(&task.lineage.root),
            policy_version: task.policy_version.clone(),
            created: time(task.created_ms),
            updated: time(task.updated_ms),
            deadline: time(task.deadline_ms),
            expires: task.expires_ms.map(time),
            cost_usd: spent.cost(),
            unpriced: spent.is_unpriced(),
            input_tokens: spent.usage().input(),
            output_tokens: spent.usage().output,
            text: None,
            data: None,
            result: None,
            incomplete: None,
            question: outcome.asks.map(question),
            error: outcome.error.clone(),
            calls: task.workflow.is_none().then(|| show_call(&task.call)).into_iter().collect(),
            steps: task.steps.iter().map(show_step).collect(),
        }
    }

    pub(crate) async fn whole(gateway: &Gateway, task: &Task) -> Result<Self, Error> {
        let mut shown = Self::outline(task);
        let Some(hash) = &task.outcome.output else { return Ok(shown) };
        let content = Content::load(gateway, hash).await?;
        if let Content::Chat(result) | Content::Tool(result) = &content {
            shown.result = Some(result.clone());
        }
        if let Content::Chat(completion) = &content {
            shown.incomplete = shortfall(&completion["choices"][0]);
        }
        let ending = content.into_ending();
        let text = text_of(&ending.parts);
        if let Some(question) = &mut shown.question {
            question.text = Some(text);
        } else if task.state() != State::Failed {
            let completion = Completion::new(&task.id, &shown.agent, task.updated_ms / 1000);
            shown.result = shown.result.or_else(|| match task.front {
                Front::Chat => Some(completion.whole(&text, task.spent().usage())),
                Front::Mcp => Some(write_result(&ending)),
                Front::A2a => None,
            });
            (shown.data, shown.text) =
                (ending.read_data().map(|data| data.into_owned()), Some(text));
        }
        Ok(shown)
    }

    /// For one who may not read callers' text, which an agent's error may quote.
    pub(crate) fn without_words(mut self) -> Self {
        let steps = self.steps.iter_mut().map(|step| (&mut step.error, &mut step.calls));
        for (error, calls) in steps.chain([(&mut self.error, &mut self.calls)]) {
            let errors = calls.iter_mut().map(|call| &mut call.error).chain([error]);
            errors.flatten().for_each(|error| error.message.clone_from(&error.code));
        }
        self
    }
}
