//! Reads one turn of a task in the neutral form, and meters it. An agent may repeat itself, in
//! every snapshot and every turn, but each piece of its work is read once.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::codec::read_answer;
use super::usage::reported_in;
use super::{Task, TaskState};
use crate::usage::Report;
use crate::value::Edit;
use crate::{Answer, AnswerState, Delta, Meter, Part, text_of};

/// What earlier turns of a task have said. It is stored with the task.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Told {
    artifacts: BTreeMap<String, Seen>,
    /// The input and output that were last reported.
    usage: Option<(Option<u64>, Option<u64>)>,
}

/// How much of an artifact has been read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Seen {
    bytes: usize,
    checksum: u64,
}

impl Seen {
    fn add(&mut self, bytes: &[u8]) {
        let mix = |sum: u64, byte: &u8| (sum ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        self.checksum = bytes.iter().fold(self.checksum, mix);
        self.bytes += bytes.len();
    }
}

impl Told {
    /// What `artifact` adds, and whether that continues what was read of it.
    fn news(&mut self, artifact: &Value, is_appended: bool) -> (Vec<Part>, bool) {
        let id = artifact.text("artifactId").unwrap_or_default();
        let seen = self.artifacts.entry(id.to_owned()).or_default();
        let before = if is_appended { Seen::default() } else { std::mem::take(seen) };
        let continues = seen.bytes + before.bytes > 0;
        let (mut all, mut repeated, mut rest) = (Vec::new(), Seen::default(), Vec::new());
        for part in read_answer(artifact).flatten() {
            let text = part.as_text();
            let known = text.floor_char_boundary(before.bytes - repeated.bytes);
            seen.add(text.as_bytes());
            repeated.add(&text.as_bytes()[..known]);
            match &part {
                _ if known == text.len() => {}
                Part::Text(text) => Part::Text(text[known..].to_owned()).append_to(&mut rest),
                _ => rest.push(part.clone()),
            }
            part.append_to(&mut all);
        }
        if repeated == before { (rest, continues) } else { (all, false) }
    }
}

/// One turn of a task, as far as it has come.
#[derive(Debug)]
pub struct Reader {
    task: Task,
    message: Option<Value>,
    before: Told,
    told: Told,
    has_output: bool,
    /// What the agent said while it worked. For some, that is the whole answer.
    asides: Vec<Part>,
    usage: Option<Report>,
    /// Whether `usage` is a sum of single calls to a model.
    is_sum: bool,
}

impl Reader {
    /// A reader for the turn after those that `told` covers.
    pub fn new(told: Told) -> Self {
        Self {
            task: Task::default(),
            message: None,
            before: told.clone(),
            told,
            has_output: false,
            asides: Vec::new(),
            usage: None,
            is_sum: false,
        }
    }

    /// The answer in a task or a message, less what `told` covers. `None` if its turn is not over.
    pub fn answer_of(update: &Value, told: Told) -> Option<(Answer, Told)> {
        let (mut reader, meter) = (Self::new(told), &mut Meter::default());
        reader.read(update, meter);
        Some((reader.finish(meter)?.1, reader.told))
    }

    /// The task so far.
    pub fn task(&self) -> &Task {
        &self.task
    }

    /// The agent's reply, if it was a message and no task.
    pub fn message(&self) -> Option<&Value> {
        self.message.as_ref()
    }

    /// The agent's id for the conversation.
    pub fn context(&self) -> Option<&str> {
        self.task.context().or_else(|| self.message.as_ref()?.text("contextId"))
    }

    /// What has been said, this turn included.
    pub fn told(&self) -> &Told {
        &self.told
    }

    /// Takes in one event, and returns what is new in it.
    pub fn read(&mut self, update: &Value, meter: &mut Meter) -> Vec<Delta> {
        let said_before = self.task.0["status"]["message"].clone();
        self.task.apply(update);
        let mut news = Vec::new();
        for artifact in update["task"].each("artifacts") {
            news.push(self.told.news(artifact, false));
        }
        if let Some(event) = update.get("artifactUpdate") {
            news.push(self.told.news(&event["artifact"], event["append"] == true));
        }
        if update["message"].is_object() {
            news.push((parts_of(&update["message"]), false));
            self.message = Some(update["message"].clone());
        }
        let mut events = Vec::new();
        news.into_iter().for_each(|(parts, continues)| self.emit(parts, continues, &mut events));

        let said = &self.task.0["status"]["message"];
        if *said != said_before && said["role"] != super::USER && !self.task.state().ends_turn() {
            let parts = parts_of(said);
            events.extend((!parts.is_empty()).then(|| Delta::Progress(text_of(&parts))));
            parts.into_iter().for_each(|part| part.append_to(&mut self.asides));
        }
        self.count(update, meter);
        meter_parts(&events, meter);
        events
    }

    /// The last events and the whole answer, if the turn is over.
    pub fn finish(&mut self, meter: &mut Meter) -> Option<(Vec<Delta>, Answer)> {
        let (task_state, said) = (self.task.state(), parts_of(&self.task.0["status"]["message"]));
        let state = match task_state {
            TaskState::Failed | TaskState::Canceled | TaskState::Rejected => {
                let cause =
                    format!("its task ended as {}: {}", task_state.old_name(), text_of(&said));
                meter.saw_end();
                return Some((
                    Vec::new(),
                    Answer::text(AnswerState::Failed, cause.trim_end().trim_end_matches(':')),
                ));
            }
            TaskState::InputRequired | TaskState::AuthRequired => AnswerState::InputRequired,
            TaskState::Completed => AnswerState::Completed,
            _ => self.message.as_ref().map(|_| AnswerState::Completed)?,
        };
        if let Some(cause) = self.fault().filter(|_| state == AnswerState::Completed) {
            meter.saw_end();
            return Some((Vec::new(), Answer::text(AnswerState::Failed, cause)));
        }
        let closing = match state {
            AnswerState::Completed if self.has_output => Vec::new(),
            AnswerState::Completed if said.is_empty() => self.last_words(),
            _ => said,
        };
        let artifacts = self.task.0.each("artifacts").iter();
        let mut parts: Vec<Part> =
            artifacts.flat_map(|artifact| self.before.news(artifact, false).0).collect();
        parts.extend(self.message.iter().flat_map(parts_of).chain(closing.iter().cloned()));

        let mut events = Vec::new();
        self.emit(closing, false, &mut events);
        meter_parts(&events, meter);
        meter.saw_end();
        Some((events, Answer { state, parts, ..Answer::default() }))
    }

    /// Why an answer that its agent calls complete is not.
    fn fault(&self) -> Option<String> {
        let closing = Some(&self.task.0["status"]["message"]).filter(|_| !self.has_output);
        let holders = self.task.0.each("artifacts").iter().chain(&self.message).chain(closing);
        if holders.clone().flat_map(read_answer).any(|part| part.is_none()) {
            return Some("its answer holds a part of an unknown type".to_owned());
        }
        // ADK completes a task whose model was cut short or blocked, and says so only here.
        let mut labelled = holders.chain([&self.task.0]);
        let code = labelled.find_map(|holder| holder["metadata"].text("adk_error_code"))?;
        Some(format!("its answer was cut short, with the reason `{code:.64}`"))
    }

    fn last_words(&mut self) -> Vec<Part> {
        let last = self.task.0.each("history").last().filter(|last| last["role"] == super::AGENT);
        match std::mem::take(&mut self.asides) {
            asides if asides.is_empty() => last.map(parts_of).unwrap_or_default(),
            asides => asides,
        }
    }

    fn emit(&mut self, mut parts: Vec<Part>, continues: bool, events: &mut Vec<Delta>) {
        if let Some(Part::Text(text)) = parts.first_mut().filter(|_| self.has_output && !continues)
        {
            text.insert_str(0, "\n\n");
        }
        self.has_output |= !parts.is_empty();
        events.extend(parts.into_iter().map(Delta::part));
    }

    fn count(&mut self, update: &Value, meter: &mut Meter) {
        let Some((kind, holder)) = update.as_object().and_then(|keys| keys.iter().next()) else {
            return;
        };
        let Some((report, is_one_call)) = reported_in(holder) else { return };
        let (counts, is_snapshot) = (Some((report.input, report.output)), kind == "task");
        if is_snapshot && (counts == self.before.usage || counts == self.told.usage) {
            return;
        }
        // A snapshot or a lone message shows only the last of the agent's calls to its model.
        if is_one_call && (is_snapshot || kind == "message") {
            meter.saw_gap();
        }
        let so_far = self.usage.filter(|_| is_one_call && self.is_sum);
        let report = so_far.map_or(report, |so_far| so_far.plus(report));
        self.usage = Some(report);
        self.is_sum = is_one_call;
        self.told.usage = counts;
        meter.report(report);
    }
}

fn parts_of(holder: &Value) -> Vec<Part> {
    let mut parts = Vec::new();
    read_answer(holder).flatten().for_each(|part| part.append_to(&mut parts));
    parts
}

fn meter_parts(events: &[Delta], meter: &mut Meter) {
    for event in events {
        if let Delta::Part { part, .. } = event {
            meter.saw_part(part);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn artifact(text: &str) -> Value {
        json!({"artifactId": "a", "parts": [{"text": text}]})
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn text_is_read_once_however_it_is_repeated(
            pieces in prop::collection::vec((".{1,4}", 0..3), 1..8),
        ) {
            let (mut reader, mut meter) = (Reader::new(Told::default()), Meter::default());
            let (mut whole, mut streamed) = (String::new(), String::new());
            for (piece, style) in pieces {
                whole.push_str(&piece);
                let update = match style {
                    0 => json!({"artifactUpdate": {"artifact": artifact(&piece), "append": true}}),
                    1 => json!({"artifactUpdate": {"artifact": artifact(&whole)}}),
                    _ => json!({"task": {"artifacts": [artifact(&whole)]}}),
                };
                for event in reader.read(&update, &mut meter) {
                    let Delta::Part { part, .. } = event else { panic!("{event:?}") };
                    streamed.push_str(&part.as_text());
                }
            }
            let done = json!({"statusUpdate": {"status": {"state": "TASK_STATE_COMPLETED"}}});
            reader.read(&done, &mut meter);
            prop_assert_eq!(text_of(&reader.finish(&mut meter).unwrap().1.parts), whole.as_str());
            prop_assert_eq!((streamed.as_str(), meter.output()), (whole.as_str(), whole.as_str()));
        }
    }
}
