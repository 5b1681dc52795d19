//! Chooses the few texts of a message that are embedded.
//!
//! One vector of a long message blurs its request with its small talk, and one sentence may lack
//! its subject. So both the whole and its likeliest sentences are tried.

use super::wording::{content_words, is_asking, is_complaining};
use crate::text;

/// About as much as the encoder takes.
const MAX_PASSAGE_BYTES: usize = 1000;
const MAX_PASSAGES: usize = 6;
/// A shorter message is read only whole.
const MIN_SPLIT_BYTES: usize = 100;
/// How many sentences are considered at each end of a run.
const OUTER_SENTENCES: usize = 12;
const QUESTION_PENALTY: f32 = 0.25;
const COMPLAINT_PENALTY: f32 = 0.75;
const REMARK_PENALTY: f32 = 1.75;

/// A text that may be the request.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Passage {
    pub(crate) text: String,
    /// What is taken off the log odds of its skills, since it may be only a remark.
    pub(crate) penalty: f32,
}

impl Passage {
    pub(super) fn whole(text: &str) -> Self {
        Self { text: text::ends(text, MAX_PASSAGE_BYTES).into_owned(), penalty: 0.0 }
    }

    fn sentence(text: &str) -> Self {
        let penalty = match text {
            _ if is_asking(text) => QUESTION_PENALTY,
            _ if is_complaining(text) => COMPLAINT_PENALTY,
            _ => REMARK_PENALTY,
        };
        Self { penalty, ..Self::whole(text) }
    }
}

/// `groups` are the runs of the user's own sentences.
pub(super) fn choose(groups: &[Vec<String>]) -> Vec<Passage> {
    let outer = groups.first().into_iter().chain(groups.last().filter(|_| groups.len() > 1));
    let mut passages = Vec::new();
    let mut sentences = Vec::new();
    for group in outer {
        let whole = group.join(" ");
        if group.len() > 1 && whole.len() >= MIN_SPLIT_BYTES {
            let is_outer =
                |index: usize| index < OUTER_SENTENCES || index + OUTER_SENTENCES >= group.len();
            let has_topic =
                |sentence: &str| content_words(sentence).nth(1).is_some() || !sentence.is_ascii();
            let likely = group
                .iter()
                .enumerate()
                .filter(|(index, text)| is_outer(*index) && has_topic(text));
            sentences.extend(likely.map(|(_, text)| Passage::sentence(text)));
        }
        passages.push(Passage::whole(&whole));
    }
    sentences.sort_by(|a, b| a.penalty.total_cmp(&b.penalty));
    for sentence in sentences {
        if passages.len() < MAX_PASSAGES && passages.iter().all(|other| other.text != sentence.text)
        {
            passages.push(sentence);
        }
    }
    passages
}
