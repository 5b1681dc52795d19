//! What a task and each of its steps were asked and answered, for an operator.

use std::collections::HashMap;

use serde::Serialize;
use usher_pipeline::{Error, Services};
use usher_policies::template::{INPUT, Reference};
use usher_policies::workflow::Workflow;
use usher_protocol::{Answer, text_of};
use usher_store::TaskState;
use utoipa::ToSchema;

use crate::content::load_payload;
use crate::record::CallRecord;
use crate::{Content, Task};

const MAX_TEXT_BYTES: usize = 32 << 10;

/// A text over 32 KiB is cut, and ends in `…`.
#[derive(Serialize, ToSchema)]
pub struct Transcript {
    /// The last user message of its request.
    request: String,
    /// What its agent last said in refusing it.
    agent_error: Option<String>,
    steps: Vec<StepTranscript>,
}

#[derive(Serialize, ToSchema)]
struct StepTranscript {
    name: String,
    /// Null until it has begun, or if the outputs that it needs do not fit its template.
    input: Option<String>,
    /// Null until it has one.
    output: Option<String>,
    agent_error: Option<String>,
}

impl Transcript {
    pub async fn of(services: &Services, task: &Task) -> Result<Self, Error> {
        let ended = task.steps.iter().filter(|(_, step)| step.outcome.state.has_ended());
        let hashes =
            ended.filter_map(|(name, step)| Some((&**name, step.outcome.output.as_ref()?)));
        let mut outputs = HashMap::new();
        for (name, hash) in Vec::from_iter(hashes.chain([(INPUT, &task.request)])) {
            outputs.insert(name, Content::load(services, hash).await?.into_answer());
        }
        let workflow: Option<Workflow> = match &task.workflow {
            Some(hash) => Some(load_payload(services, hash).await?),
            None => None,
        };
        let find =
            |reference: Reference<'_>| reference.pick(outputs.get(reference.source()).ok_or("")?);
        let steps = task.steps.iter().map(|(name, step)| {
            let declared = workflow.as_ref().and_then(|workflow| workflow.steps.get(name));
            let begun = declared.filter(|_| step.outcome.state != TaskState::Pending);
            StepTranscript {
                name: name.clone(),
                input: begun.and_then(|step| step.input.fill(&find).ok()).as_ref().map(shown),
                output: outputs.get(&**name).map(shown),
                agent_error: agent_error(&step.calls),
            }
        });
        Ok(Self {
            steps: steps.collect(),
            request: outputs.get(INPUT).map(shown).unwrap_or_default(),
            agent_error: agent_error(std::slice::from_ref(&task.call)),
        })
    }
}

fn agent_error(calls: &[CallRecord]) -> Option<String> {
    calls.iter().rev().find_map(|call| call.agent_error.clone())
}

fn shown(answer: &Answer) -> String {
    let mut text = text_of(&answer.parts);
    if text.len() > MAX_TEXT_BYTES {
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        text.push('…');
    }
    text
}
