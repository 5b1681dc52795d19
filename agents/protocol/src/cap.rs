//! The output cap that Usher writes into a request, and the one to try when an agent refuses it.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::Refusal;

/// How often one call's cap is changed for an agent that refuses it.
const MAX_REFITS: u8 = 6;
/// A smaller number in an error is a position or a lower bound, and a smaller cap is of no use.
const SMALLEST_LIMIT: u64 = 16;
const UNKNOWN_FIELD_WORDS: [&str; 6] =
    ["unsupported", "not supported", "unrecognized", "unknown", "not permitted", "extra_forbidden"];
const CAP_WORDS: [&str; 4] = ["token", "context", "length", "n_predict"];
const INPUT_WORDS: [&str; 4] = ["context", "input", "prompt", "messages"];
/// What servers say of an input that no cap would make fit.
const TOO_LONG_WORDS: [&str; 3] =
    ["prompt is too long", "input is too long", "exceeds the available context size"];

/// The names of the output cap.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CapField {
    /// Known to nearly every compatible server, but refused by OpenAI's reasoning models.
    MaxTokens,
    /// OpenAI's current name, which some compatible servers ignore.
    MaxCompletionTokens,
    /// The only name in the Responses API.
    #[serde(skip)]
    MaxOutputTokens,
}

impl CapField {
    /// Its other name in the same API.
    pub fn other(self) -> Option<Self> {
        match self {
            Self::MaxTokens => Some(Self::MaxCompletionTokens),
            Self::MaxCompletionTokens => Some(Self::MaxTokens),
            Self::MaxOutputTokens => None,
        }
    }

    /// The field's key.
    pub fn key(self) -> &'static str {
        match self {
            Self::MaxTokens => "max_tokens",
            Self::MaxCompletionTokens => "max_completion_tokens",
            Self::MaxOutputTokens => "max_output_tokens",
        }
    }
}

/// A cap on each choice's output, sent under one name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cap {
    pub(crate) field: CapField,
    pub(crate) tokens: u64,
    origin: Origin,
    is_renamed: bool,
    refits: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Origin {
    Caller,
    Budget,
    Api,
}

impl Cap {
    /// The caller's own, under another name. It is never lowered.
    pub fn callers(field: CapField, tokens: u64) -> Self {
        Self { field, tokens, origin: Origin::Caller, is_renamed: false, refits: 0 }
    }

    /// One that keeps a call within what was held for it.
    pub fn budgeted(field: CapField, tokens: u64) -> Self {
        Self { origin: Origin::Budget, ..Self::callers(field, tokens) }
    }

    /// One that is sent only because the API takes no request without.
    pub fn required(field: CapField, tokens: u64) -> Self {
        Self { origin: Origin::Api, ..Self::callers(field, tokens) }
    }

    /// Its size, if a budget set it.
    pub fn added(self) -> Option<u64> {
        (self.origin == Origin::Budget).then_some(self.tokens)
    }

    /// The cap to try next, if `refusal` is about this one. It is never larger. `input` is an
    /// estimate of the request's tokens.
    pub fn refit(self, refusal: &Refusal, input: u64) -> Option<Self> {
        if !matches!(refusal.status.as_u16(), 400 | 422) || self.refits == MAX_REFITS {
            return None;
        }
        let body: Value = serde_json::from_slice(&refusal.body).ok()?;
        let message = body["error"]["message"].as_str()?.to_lowercase();
        let mentions = |words: &[&str]| words.iter().any(|word| message.contains(word));
        if mentions(&[self.field.key()]) && mentions(&UNKNOWN_FIELD_WORDS) {
            let renamed = Self { field: self.field.other()?, is_renamed: true, ..self };
            return Some(renamed).filter(|_| !self.is_renamed);
        }
        if self.origin == Origin::Caller || !mentions(&CAP_WORDS) || mentions(&TOO_LONG_WORDS) {
            return None;
        }
        let stated = self.room_stated_in(&message, mentions(&INPUT_WORDS).then_some(input));
        // The numbers in an error can mislead, so a second guess is at most half of the first.
        let tokens = match stated.filter(|room| *room < self.tokens) {
            Some(room) if self.refits == 0 => room,
            Some(room) => room.min(self.tokens / 2),
            None => self.tokens / 4,
        };
        (tokens >= SMALLEST_LIMIT).then_some(Self { tokens, refits: self.refits + 1, ..self })
    }

    /// Servers name their limit and, if that is on the whole context, usually the input's size.
    fn room_stated_in(self, message: &str, input: Option<u64>) -> Option<u64> {
        let message = message.replace(',', "");
        let words = message.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        let numbers: Vec<u64> = words.filter_map(|word| word.parse().ok()).take(32).collect();
        let is_sum =
            |n: u64| n.checked_sub(self.tokens).is_some_and(|rest| numbers.contains(&rest));
        let mut limits: Vec<u64> =
            numbers.iter().copied().filter(|n| *n != self.tokens && !is_sum(*n)).collect();
        limits.sort_unstable();
        limits.dedup();
        let limit = limits.pop().filter(|limit| *limit >= SMALLEST_LIMIT)?;
        let Some(estimate) = input else { return Some(limit) };
        // An error's body may repeat its status, which is far from the input's size.
        let stated = limits.into_iter().min_by_key(|count| count.abs_diff(estimate));
        limit.checked_sub(stated.unwrap_or(estimate))
    }
}

#[cfg(test)]
mod tests {
    use http::{HeaderMap, StatusCode};
    use proptest::prelude::*;

    use super::*;
    use crate::as_error_object;

    fn refit(cap: Cap, message: &str) -> Option<Cap> {
        let body = as_error_object(message.to_owned()).into();
        let status = StatusCode::BAD_REQUEST;
        cap.refit(&Refusal { status, retry_headers: HeaderMap::new(), body }, 4800)
    }

    #[test]
    fn reads_the_room_that_servers_state() {
        for (message, room) in [
            (
                "maximum context length is 8192 tokens. However, you requested 25000 tokens (5000 in the messages, 20000 in the completion). code: 400",
                3192,
            ),
            (
                "'max_tokens' is too large: 20000. Maximum context length is 8192 tokens and your request has 5000 input tokens (20000 > 8192 - 5000)",
                3192,
            ),
            (
                "max_tokens is too large: 20000. This model supports at most 16,384 completion tokens",
                16_384,
            ),
            ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", 8192),
            ("max_tokens: 20000 > 8192, which is the maximum for claude-3-5-haiku-20241022", 8192),
            ("the context holds 8192 tokens", 3392),
            ("too many tokens", 5000),
        ] {
            let cap = refit(Cap::budgeted(CapField::MaxTokens, 20_000), message);
            assert_eq!(cap.and_then(Cap::added), Some(room), "{message}");
        }
    }

    #[test]
    fn an_input_that_is_too_long_by_itself_is_not_sent_again() {
        let cap = Cap::required(CapField::MaxTokens, 64_000);
        assert_eq!(refit(cap, "prompt is too long: 210000 tokens > 200000 maximum"), None);
    }

    #[test]
    fn a_callers_cap_is_renamed_once_and_never_lowered() {
        let own = Cap::callers(CapField::MaxTokens, 20_000);
        assert_eq!(refit(own, "max_tokens must be at most 4096"), None);
        let unsupported = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'";
        let renamed = refit(own, unsupported).unwrap();
        assert_eq!((renamed.field, renamed.tokens), (CapField::MaxCompletionTokens, 20_000));
        assert_eq!(refit(renamed, unsupported), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn refitting_only_lowers_and_soon_stops(tokens in 1..200_000_u64, a: u64, b in 0..300_000_u64) {
            let message = format!("context of {a} or {b} tokens");
            let first = Cap::budgeted(CapField::MaxTokens, tokens);
            let caps = std::iter::successors(Some(first), |cap| refit(*cap, &message));
            let caps: Vec<u64> = caps.map(|cap| cap.tokens).take(20).collect();
            prop_assert!(caps.len() <= 7 && caps.is_sorted_by(|one, next| one > next));
        }
    }
}
