//! Compiles a workflow's steps.

mod graph;
mod targets;

use serde_json::json;

use super::Compiler;
use crate::file::{AgentSection, StepSection, WorkflowSection};
use crate::template::{INPUT, Template};
use crate::workflow::{Merge, OnFailure, Step, Workflow};

const MAX_STEPS: usize = 64;
const MAX_AGENTS: usize = 8;

/// The keys that lead to `key` of a step.
fn at<'a>(agent: &'a str, step: &'a str, key: &'a str) -> [&'a str; 6] {
    ["agents", agent, "workflow", "steps", step, key]
}

impl Compiler<'_> {
    pub(super) fn workflow(&mut self, name: &str, section: &AgentSection) -> Option<Workflow> {
        let WorkflowSection { steps, output } = section.workflow.as_ref()?;
        self.refuse_keys_of_endpoints(name, section);
        let last = steps.iter().rfind(|(_, step)| !step.agent.0.is_empty());
        let Some((last, _)) = last.filter(|_| steps.len() <= MAX_STEPS) else {
            let cause =
                format!("expected from 1 to {MAX_STEPS} steps, one of which has an `agent`");
            self.mistake(&["agents", name, "workflow", "steps"], cause);
            return None;
        };
        let steps = steps.iter().map(|(step, given)| (step.clone(), self.step(name, step, given)));
        let workflow = Workflow {
            steps: steps.collect(),
            output: output.clone().unwrap_or_else(|| Template(json!(format!("{{{{{last}}}}}")))),
        };
        self.check_graph(name, &workflow);
        Some(workflow)
    }

    fn refuse_keys_of_endpoints(&mut self, name: &str, section: &AgentSection) {
        let keys = [
            ("price", section.price.is_some()),
            ("version", section.version.is_some()),
            ("endpoints", !section.endpoints.is_empty()),
            ("weights", !section.weights.is_empty()),
            ("max_concurrent", section.max_concurrent.is_some()),
            ("queue", section.queue.size.is_some() || section.queue.wait.is_some()),
            ("fallback", section.fallback.is_some()),
            ("cheaper", section.cheaper.is_some()),
            ("idempotent", section.idempotent),
            ("max_output_tokens", section.max_output_tokens.is_some()),
            ("hold_tokens", section.hold_tokens.is_some()),
        ];
        for (key, _) in keys.into_iter().filter(|(_, is_given)| *is_given) {
            let cause = format!("a workflow has no `{key}`; give that to its steps' agents");
            self.mistake(&["agents", name, key], cause);
        }
        for (skill, _) in section.skills.iter().filter(|(_, skill)| skill.instructions.is_some()) {
            let path = ["agents", name, "skills", skill, "instructions"];
            self.mistake(&path, "a step is sent only its `input`; put these there");
        }
    }

    fn step(&mut self, agent: &str, name: &str, given: &StepSection) -> Step {
        let at = |key| at(agent, name, key);
        let is_plain = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
        if name == INPUT || !(1..=100).contains(&name.len()) || !name.chars().all(is_plain) {
            let cause = "a step's name has only letters, digits, `_` and `-`, and is not `input`";
            self.mistake(&at("")[..5], cause);
        }
        let agents = &given.agent.0;
        let implied = given.reviewer.as_ref().map(|_| Merge::Reviewer);
        let merge = given.merge.or(implied).unwrap_or(Merge::First);
        let (key, fault) = match (&given.approval, agents.len()) {
            (Some(_), _) if calls_or_fails(given) => {
                ("approval", "a step that waits for approval takes no other key but `needs`".into())
            }
            (Some(_), _) => ("", String::new()),
            (None, 0) => ("agent", "give `agent` and `input`, or else `approval`".into()),
            _ if given.input.is_none() => {
                ("input", "give the step's `input`; \"{{input}}\" is the request".into())
            }
            (_, count) if count > MAX_AGENTS => ("agent", format!("the most is {MAX_AGENTS}")),
            (_, 1) if given.merge.or(implied).is_some() => {
                ("agent", "there is nothing to merge, since this is one agent".into())
            }
            _ if (merge == Merge::Reviewer) != given.reviewer.is_some() => {
                ("merge", "`merge: reviewer` and `reviewer` go together".into())
            }
            _ => ("", String::new()),
        };
        if !fault.is_empty() {
            self.mistake(&at(key), fault);
        }
        if given.lock.as_ref().is_some_and(|lock| !lock.0.is_string()) {
            self.mistake(&at("lock"), "expected one name, as text");
        }
        let input = given.input.as_ref().or(given.approval.as_ref());
        Step {
            needs: given.needs.0.clone(),
            agents: agents.clone(),
            input: input.cloned().unwrap_or(Template(json!(""))),
            merge,
            reviewer: given.reviewer.clone(),
            timeout: given.timeout.map(|wait| wait.0),
            retries: self.retries(given.retries, &at("retries")),
            is_idempotent: given.idempotent,
            fallback: given.fallback.clone(),
            on_failure: given.on_failure.unwrap_or(OnFailure::Stop),
            lock: given.lock.clone(),
            is_by_reference: given.by_reference,
        }
    }
}

fn calls_or_fails(step: &StepSection) -> bool {
    !step.agent.0.is_empty()
        || step.by_reference
        || step.input.as_ref().or(step.lock.as_ref()).is_some()
        || step.reviewer.as_ref().or(step.fallback.as_ref()).is_some()
        || step.merge.is_some()
        || step.timeout.is_some()
        || step.retries.is_some()
        || step.idempotent.is_some()
        || step.on_failure.is_some()
}
