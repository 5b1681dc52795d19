//! Reads a person's decision from their answer.
//!
//! A decision is a field of the answer's data, or the first word of its text. What follows that
//! word is a comment or a result, and is never searched for another decision.

use std::mem::discriminant;

use serde::Deserialize;
use serde_json::Value;
use usher_pipeline::{Error, Failure};
use usher_protocol::value::{self, MAX_REQUEST_VALUES};
use usher_protocol::{InvalidRequest, Part, text_of};

use crate::record::QuestionKind;

const APPROVE: [&str; 5] = ["approve", "approved", "批准", "同意", "通过"];
const YES: [&str; 4] = ["yes", "y", "ok", "true"];
const REJECT: [&str; 6] = ["reject", "rejected", "deny", "拒绝", "不同意", "驳回"];
const NO: [&str; 3] = ["no", "n", "false"];
/// Words that change no decision that they stand beside.
const COURTESIES: [&str; 8] = ["please", "pls", "thanks", "thank", "you", "it", "this", "now"];

#[derive(Debug, PartialEq)]
pub(crate) enum Decision {
    Verdict { is_approved: bool, comment: String },
    Retry,
    Stop,
    Unlock,
    Use(Part),
}

/// The fields of an answer's data that decide. One that is given twice, or with another type, is
/// an error.
#[derive(Deserialize)]
struct Fields {
    approved: Option<bool>,
    comment: Option<String>,
    decision: Option<Action>,
    #[serde(rename = "use")]
    result: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Retry,
    Stop,
    Unlock,
}

impl Fields {
    fn into_decisions(self) -> impl Iterator<Item = Decision> {
        let comment = self.comment.unwrap_or_default();
        let verdict = self.approved.map(|is_approved| Decision::Verdict { is_approved, comment });
        let action = self.decision.map(|action| match action {
            Action::Retry => Decision::Retry,
            Action::Stop => Decision::Stop,
            Action::Unlock => Decision::Unlock,
        });
        let result = self.result.map(|result| Decision::Use(typed_result(result)));
        [verdict, action, result].into_iter().flatten()
    }
}

impl Decision {
    /// Refuses an answer that makes no decision, or two that differ.
    pub(crate) fn read(answer: &[Part], asks: QuestionKind) -> Result<Self, Error> {
        let mut stated = stated_in(answer, asks).unwrap_or_default().into_iter();
        let first = stated.next().filter(|first| first.answers(asks));
        first.filter(|first| stated.all(|other| first.agrees_with(&other))).ok_or_else(|| {
            let choices = match asks {
                QuestionKind::Approval => "`approve` or `reject`",
                QuestionKind::Lock => "`retry`, `unlock` or `stop`",
                QuestionKind::Decision | QuestionKind::Agent => {
                    "`retry`, `stop`, or `use:` and a result"
                }
            };
            let message = format!("the task is waiting for {choices}");
            InvalidRequest::new(message).into()
        })
    }

    fn answers(&self, asks: QuestionKind) -> bool {
        match self {
            Self::Verdict { .. } => asks == QuestionKind::Approval,
            Self::Retry | Self::Stop => matches!(asks, QuestionKind::Decision | QuestionKind::Lock),
            Self::Unlock => asks == QuestionKind::Lock,
            Self::Use(_) => asks == QuestionKind::Decision,
        }
    }

    fn agrees_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Verdict { is_approved: one, .. }, Self::Verdict { is_approved: other, .. }) => {
                one == other
            }
            _ => discriminant(self) == discriminant(other),
        }
    }
}

pub(crate) fn typed_result(result: Value) -> Part {
    match result {
        Value::String(text) => Part::Text(text),
        data => Part::Data(data),
    }
}

/// The failure of work that a person has stopped.
pub(crate) fn stopped(may_have_run: bool) -> Failure {
    Failure { may_have_run, ..Failure::new(409, "stopped", "a person chose to stop") }
}

/// Every decision in `answer`, with those of its data first.
fn stated_in(answer: &[Part], asks: QuestionKind) -> serde_json::Result<Vec<Decision>> {
    let mut stated = Vec::new();
    let mut words = Vec::new();
    for part in answer {
        match part {
            Part::Data(data @ Value::Object(_)) => {
                stated.extend(Fields::deserialize(data)?.into_decisions());
            }
            Part::Data(_) | Part::Text(_) => words.push(part.clone()),
            _ => {}
        }
    }
    let text = text_of(&words);
    // A chat caller sends data as a message that is one JSON object.
    if value::parse(text.as_bytes(), MAX_REQUEST_VALUES).is_ok_and(|data| data.is_object()) {
        stated.extend(serde_json::from_str::<Fields>(&text)?.into_decisions());
    } else {
        stated.extend(in_words(&text).filter(|decision| decision.answers(asks)));
    }
    Ok(stated)
}

fn in_words(text: &str) -> Option<Decision> {
    let (word, rest) = text.trim().split_once([',', ':', '，', '：', '\n']).unwrap_or((text, ""));
    let rest = rest.trim();
    let verdict = |is_approved| Some(Decision::Verdict { is_approved, comment: rest.to_owned() });
    match plain(word).as_str() {
        word if is_refusal(word) => verdict(false),
        // "Approve, reject" says both, and "yes, reject it" agrees to a rejection.
        _ if is_refusal(&plain(rest)) && is_consent(&plain(word)) => None,
        word if YES.contains(&word) && starts_with_rejection(rest) => None,
        word if is_consent(word) => verdict(true),
        "retry" | "重试" => Some(Decision::Retry),
        "stop" | "停止" => Some(Decision::Stop),
        "unlock" => Some(Decision::Unlock),
        "use" if !rest.is_empty() => Some(Decision::Use(Part::Text(rest.to_owned()))),
        _ => None,
    }
}

/// In lower case, and without courtesies or the punctuation around it.
fn plain(words: &str) -> String {
    let words = words.trim().trim_matches(['.', '!', '。', '！', '`', '"']).to_lowercase();
    Vec::from_iter(words.split_whitespace().filter(|word| !COURTESIES.contains(word))).join(" ")
}

fn is_consent(word: &str) -> bool {
    APPROVE.contains(&word) || YES.contains(&word)
}

fn is_refusal(word: &str) -> bool {
    REJECT.contains(&word) || NO.contains(&word)
}

fn starts_with_rejection(comment: &str) -> bool {
    let comment = plain(comment);
    REJECT.iter().any(|word| comment.starts_with(word))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::json;

    use super::*;

    const COMMENT: &str =
        r#"(```json\n|\n```|\{"approved": true\}|\{"use": 1\}|approve|retry|[,:\n ]|\PC){0,8}"#;

    fn text(text: &str) -> Part {
        Part::Text(text.to_owned())
    }

    fn verdict(answer: &[Part]) -> Option<(bool, String)> {
        match Decision::read(answer, QuestionKind::Approval).ok()? {
            Decision::Verdict { is_approved, comment } => Some((is_approved, comment)),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn only_a_plain_yes_or_no_is_a_verdict() {
        let read = |words: &str| verdict(&[text(words)]);
        assert_eq!(read(" Approve! "), Some((true, String::new())));
        assert_eq!(read("批准：可以签"), Some((true, "可以签".to_owned())));
        assert_eq!(read("No, clause 4"), Some((false, "clause 4".to_owned())));
        assert_eq!(read(r#"{"approved": false}"#), Some((false, String::new())));
        for unclear in ["", "do not approve", "yes if they drop clause 4", "不批准", "ok?"] {
            assert_eq!(read(unclear), None, "{unclear}");
        }
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn no_comment_changes_a_decision(comment in COMMENT) {
            let kept = comment.trim().to_owned();
            prop_assert_eq!(verdict(&[text(&format!("reject: {comment}"))]), Some((false, kept)));
            for is_approved in [true, false] {
                let data = json!({"approved": is_approved, "comment": comment});
                let expected = Some((is_approved, comment.clone()));
                prop_assert_eq!(&verdict(&[text(&data.to_string())]), &expected);
                prop_assert_eq!(&verdict(&[Part::Data(data)]), &expected);
            }
            let stop = Decision::read(&[text(&format!("stop: {comment}"))], QuestionKind::Decision);
            prop_assert_eq!(stop.ok(), Some(Decision::Stop));
        }
    }
}
