//! Calls a step's agents at once, and makes one output of their answers.

use std::fmt::Write;

use async_trait::async_trait;
use futures_util::future::join_all;
use serde_json::json;
use usher_pipeline::{Context, Error, Failure, Turn};
use usher_policies::workflow::Merge;
use usher_protocol::{Answer, Part, text_of};
use usher_store::TaskState;

use super::step::{StepResult, StepRunner};
use crate::Content;
use crate::activity::{Activity, ActivityInput};
use crate::content::answer_payload;
use crate::record::{CallRecord, Outcome, OutputSource, Role};
use crate::review::{choice, number};
use crate::run::Suspended;

fn has_answered(call: &CallRecord) -> bool {
    call.outcome.state == TaskState::Completed
}

impl StepRunner<'_> {
    pub(super) async fn call_agents(&self, can_do_without: bool) -> Result<StepResult, Suspended> {
        let agents = &self.step.agents;
        let is_race = self.step.merge == Merge::First;
        let first = self.slot("", Role::Agent);
        let race = self.graph.run.cancel.child_token();
        if is_race && self.calls().iter().take(agents.len()).any(has_answered) {
            race.cancel();
        }
        let branches = agents.iter().enumerate().map(|(index, agent)| {
            let activity =
                self.activity(first + index, agent, self.if_down(can_do_without, Some(index)));
            let race = &race;
            async move {
                if (Activity { cancel: race, ..activity }).perform().await?.state
                    == TaskState::Completed
                    && is_race
                {
                    race.cancel();
                }
                Ok(())
            }
        });
        join_all(branches).await.into_iter().collect::<Result<(), Suspended>>()?;

        let calls = &self.calls()[..agents.len()];
        let answers: Vec<&CallRecord> = calls.iter().filter(|call| has_answered(call)).collect();
        let find = |test: fn(TaskState) -> bool| calls.iter().find(|call| test(call.outcome.state));
        if let Some(winner) = answers.iter().min_by_key(|call| call.ended_us).filter(|_| is_race) {
            return Ok(StepResult::of(winner));
        }
        let unfinished = find(|state| state.is_active() || state == TaskState::Canceled);
        if let Some(call) = unfinished.or(find(TaskState::is_paused)) {
            return Ok(call.outcome.clone().into());
        }
        match (&answers[..], self.step.merge) {
            ([], _) => Ok(all_failed(calls).into()),
            (_, Merge::All) => self.list(calls).await,
            ([only], _) => Ok(StepResult::of(only)),
            (_, Merge::Reviewer) => self.review(&answers, can_do_without).await,
            _ => self.most_confident(&answers).await,
        }
    }

    async fn read(&self, outcome: &Outcome) -> Result<Result<Answer, Failure>, Suspended> {
        let hash = outcome.output.as_deref().unwrap_or_default();
        Ok(self.graph.run.load(hash).await?.map(Content::into_answer))
    }

    async fn list(&self, calls: &[CallRecord]) -> Result<StepResult, Suspended> {
        let mut list = Vec::new();
        for call in calls {
            let answer =
                if has_answered(call) { Some(self.read(&call.outcome).await?) } else { None };
            let answer = match answer.transpose() {
                Ok(answer) => answer,
                Err(failure) => return Ok(failure.into()),
            };
            list.push(json!({
                "agent": call.target,
                "text": answer.as_ref().map(|answer| text_of(&answer.parts)),
                "data": answer.as_ref().and_then(Answer::read_data),
                "error": call.outcome.error.as_ref().map(|error| &error.message),
            }));
        }
        let output = answer_payload(Answer::of(vec![Part::Data(list.into())]));
        let outcome = Outcome::completed(&output);
        Ok(StepResult {
            source: Some(OutputSource::Agent),
            payload: Some(output),
            ..outcome.into()
        })
    }

    async fn most_confident(&self, answers: &[&CallRecord]) -> Result<StepResult, Suspended> {
        let mut ranked = Vec::new();
        for call in answers {
            let answer = match self.read(&call.outcome).await? {
                Ok(answer) => answer,
                Err(failure) => return Ok(failure.into()),
            };
            let confidence = answer.read_data().and_then(|data| number(&data["confidence"]));
            ranked.push((confidence.unwrap_or(f64::NEG_INFINITY), call));
        }
        let best = ranked
            .into_iter()
            .max_by(|(a, one), (b, other)| a.total_cmp(b).then(one.ended_us.cmp(&other.ended_us)));
        Ok(best.map(|(_, call)| StepResult::of(call)).unwrap_or_default())
    }

    async fn review(
        &self,
        answers: &[&CallRecord],
        can_do_without: bool,
    ) -> Result<StepResult, Suspended> {
        let reviewer = self.step.reviewer.as_deref().unwrap_or_default();
        let (slot, if_down) =
            (self.slot(reviewer, Role::Reviewer), self.if_down(can_do_without, None));
        let review = Review { step: self, answers };
        let outcome =
            Activity { input: &review, ..self.activity(slot, reviewer, if_down) }.perform().await?;
        if outcome.state != TaskState::Completed {
            return Ok(outcome.into());
        }
        let verdict = match self.read(&outcome).await? {
            Ok(verdict) => verdict,
            Err(failure) => return Ok(failure.into()),
        };
        Ok(match choice(&verdict, answers.len()) {
            Ok(index) => StepResult::of(answers[index]),
            Err(cause) => {
                Failure::new(502, "agent_error", format!("agent `{reviewer}` {cause}")).into()
            }
        })
    }
}

fn all_failed(calls: &[CallRecord]) -> Failure {
    let failures: Vec<&Failure> =
        calls.iter().filter_map(|call| call.outcome.error.as_ref()).collect();
    let messages: Vec<&str> = failures.iter().map(|failure| &*failure.message).collect();
    let (status, code) = failures.first().map_or((502, "agent_error"), |f| (f.status, &*f.code));
    Failure {
        may_have_run: failures.iter().any(|failure| failure.may_have_run),
        ..Failure::new(status, code, messages.join("; "))
    }
}

struct Review<'a> {
    step: &'a StepRunner<'a>,
    answers: &'a [&'a CallRecord],
}

#[async_trait]
impl ActivityInput for Review<'_> {
    async fn request(&self, activity: &Activity<'_>, _: Context<'_>) -> Result<Turn, Error> {
        let task = text_of(&self.step.input().await?.parts);
        let mut prompt = format!("<task>\n{task}\n</task>\n");
        for (call, number) in self.answers.iter().zip(1..) {
            let answer = self.step.read(&call.outcome).await;
            let answer = answer
                .map_err(|Suspended| Error::Unavailable("the gateway is shutting down"))??;
            let text = text_of(&answer.parts);
            write!(prompt, "\n<answer number=\"{number}\">\n{text}\n</answer>\n").ok();
        }
        prompt.push_str("\nWhich answer does the task best? Reply with its number alone.");
        Ok(Turn::internal(vec![Part::Text(prompt)], Some(&activity.plan.target)))
    }

    fn check(&self, verdict: &Answer) -> Result<(), String> {
        choice(verdict, self.answers.len()).map(drop)
    }
}
