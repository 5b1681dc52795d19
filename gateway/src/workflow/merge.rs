//! Calls a step's agents at once, and makes one output of their answers.

use std::fmt::Write;

use async_trait::async_trait;
use futures_util::future::join_all;
use serde_json::{Value, json};
use usher_agents::message::{Ending, Part, text_of};
use usher_policies::workflow::Merge;

use super::step::{Product, Stage};
use crate::path::{Context, Error, Failure, Native, Request};
use crate::tasks::{
    Call, Content, Errand, Outcome, Payload, Role, Source, State, Subject, Suspended,
};

fn has_answered(call: &Call) -> bool {
    call.outcome.state == State::Completed
}

impl Stage<'_> {
    pub(super) async fn call_agents(&self, can_do_without: bool) -> Result<Product, Suspended> {
        let (agents, is_race) = (&self.step.agents, self.step.merge == Merge::First);
        let (first, race) = (self.slot("", Role::Agent), self.graph.run.cancel.child_token());
        if is_race && self.calls().iter().take(agents.len()).any(has_answered) {
            race.cancel();
        }
        let branches = agents.iter().enumerate().map(|(index, agent)| {
            let errand =
                self.errand(first + index, agent, self.if_down(can_do_without, Some(index)));
            let race = &race;
            async move {
                if (Errand { cancel: race, ..errand }).perform().await?.state == State::Completed
                    && is_race
                {
                    race.cancel();
                }
                Ok(())
            }
        });
        join_all(branches).await.into_iter().collect::<Result<(), Suspended>>()?;

        let calls = &self.calls()[..agents.len()];
        let answers: Vec<&Call> = calls.iter().filter(|call| has_answered(call)).collect();
        let find = |test: fn(State) -> bool| calls.iter().find(|call| test(call.outcome.state));
        if let Some(winner) = answers.iter().min_by_key(|call| call.ended_us).filter(|_| is_race) {
            return Ok(Product::of(winner));
        }
        let unfinished = find(|state| state.is_active() || state == State::Canceled);
        if let Some(call) = unfinished.or(find(State::is_paused)) {
            return Ok(call.outcome.clone().into());
        }
        match (&answers[..], self.step.merge) {
            ([], _) => Ok(all_failed(calls).into()),
            (_, Merge::All) => self.list(calls).await,
            ([only], _) => Ok(Product::of(only)),
            (_, Merge::Reviewer) => self.review(&answers, can_do_without).await,
            _ => self.most_confident(&answers).await,
        }
    }

    async fn read(&self, outcome: &Outcome) -> Result<Result<Ending, Failure>, Suspended> {
        let hash = outcome.output.as_deref().unwrap_or_default();
        Ok(self.graph.run.load(hash).await?.map(Content::into_ending))
    }

    async fn list(&self, calls: &[Call]) -> Result<Product, Suspended> {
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
                "data": answer.as_ref().and_then(Ending::read_data),
                "error": call.outcome.error.as_ref().map(|error| &error.message),
            }));
        }
        let output = Payload::of_ending(Ending::of(vec![Part::Data(list.into())]));
        let outcome = Outcome::completed(&output);
        Ok(Product { source: Some(Source::Agent), payload: Some(output), ..outcome.into() })
    }

    async fn most_confident(&self, answers: &[&Call]) -> Result<Product, Suspended> {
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
        Ok(best.map(|(_, call)| Product::of(call)).unwrap_or_default())
    }

    async fn review(&self, answers: &[&Call], can_do_without: bool) -> Result<Product, Suspended> {
        let reviewer = self.step.reviewer.as_deref().unwrap_or_default();
        let (slot, if_down) =
            (self.slot(reviewer, Role::Reviewer), self.if_down(can_do_without, None));
        let review = Review { stage: self, answers };
        let outcome =
            Errand { subject: &review, ..self.errand(slot, reviewer, if_down) }.perform().await?;
        if outcome.state != State::Completed {
            return Ok(outcome.into());
        }
        let verdict = match self.read(&outcome).await? {
            Ok(verdict) => verdict,
            Err(failure) => return Ok(failure.into()),
        };
        Ok(match choice(&verdict, answers.len()) {
            Ok(index) => Product::of(answers[index]),
            Err(cause) => {
                Failure::new(502, "agent_error", format!("agent `{reviewer}` {cause}")).into()
            }
        })
    }
}

fn all_failed(calls: &[Call]) -> Failure {
    let failures: Vec<&Failure> =
        calls.iter().filter_map(|call| call.outcome.error.as_ref()).collect();
    let messages: Vec<&str> = failures.iter().map(|failure| &*failure.message).collect();
    let (status, code) = failures.first().map_or((502, "agent_error"), |f| (f.status, &*f.code));
    Failure {
        may_have_run: failures.iter().any(|failure| failure.may_have_run),
        ..Failure::new(status, code, messages.join("; "))
    }
}

/// Models often quote their numbers.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|n: &f64| n.is_finite())
}

/// The position of the answer that a reviewer picked. Its first line must name only one, since a
/// wrong guess at its meaning would pass for a review.
pub(crate) fn choice(verdict: &Ending, count: usize) -> Result<usize, String> {
    let text = text_of(&verdict.parts);
    let in_data = verdict.read_data().and_then(|data| number(&data["choice"]));
    let in_text = || {
        let line = text.lines().find(|line| !line.trim().is_empty())?;
        let mut numbers =
            line.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse::<f64>().ok());
        numbers.next().filter(|first| numbers.all(|other| other == *first))
    };
    // A code fence below that line may only quote one of the answers.
    let is_all_data = verdict.given_data().is_some() || text.trim_start().starts_with('{');
    let picked = match (in_data, in_text()) {
        (Some(one), Some(other)) if one != other && !is_all_data => None,
        (in_data, in_text) => in_data.or(in_text),
    };
    let index = (0..count).find(|index| picked == Some((index + 1) as f64));
    index.ok_or_else(|| {
        format!("did not pick one answer from 1 to {count} on its first line: {text:.200}")
    })
}

struct Review<'a> {
    stage: &'a Stage<'a>,
    answers: &'a [&'a Call],
}

#[async_trait]
impl Subject for Review<'_> {
    async fn request(&self, errand: &Errand<'_>, _: Context<'_>) -> Result<Request, Error> {
        let task = text_of(&self.stage.input().await?.parts);
        let mut prompt = format!("<task>\n{task}\n</task>\n");
        for (call, number) in self.answers.iter().zip(1..) {
            let answer = self.stage.read(&call.outcome).await;
            let answer = answer
                .map_err(|Suspended| Error::Unavailable("the gateway is shutting down"))??;
            let text = text_of(&answer.parts);
            write!(prompt, "\n<answer number=\"{number}\">\n{text}\n</answer>\n").ok();
        }
        prompt.push_str("\nWhich answer does the task best? Reply with its number alone.");
        Request::message(
            vec![Part::Text(prompt)],
            Some(&errand.plan.target),
            false,
            Native::Ask,
            None,
        )
    }

    fn check(&self, verdict: &Ending) -> Result<(), String> {
        choice(verdict, self.answers.len()).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reviewer_must_name_one_answer() {
        let read = |text: &str| choice(&Ending::of(vec![Part::Text(text.to_owned())]), 2).ok();
        for clear in ["2", "\nAnswer 2.\nAnswer 1 has 3 bugs.", "```json\n{\"choice\": \"2\"}\n```"]
        {
            assert_eq!(read(clear), Some(1), "{clear}");
        }
        for unclear in [
            "",
            "neither",
            "3",
            "0",
            "Answer 1 is worse than 2",
            "1.5",
            "{\"choice\": 1.5}",
            "1\n```json\n{\"choice\": 2}\n```",
        ] {
            assert_eq!(read(unclear), None, "{unclear}");
        }
    }
}
