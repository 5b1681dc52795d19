//! An error's cause, as it is kept for operators.

use serde_json::Value;
use usher_protocol::AgentError;

use super::Error;

const MAX_QUOTED_NAME_BYTES: usize = 32;
const MAX_BYTES: usize = 300;
const MAX_WORDS_CHARACTERS: usize = 1000;

impl Error {
    /// It quotes neither the request nor the answer.
    pub(crate) fn for_log(&self) -> String {
        match self {
            Self::Invalid(_) | Self::NotFound(_) | Self::BadInput(_) | Self::BadOutput(..) => {
                without_quotations(&self.to_string())
            }
            Self::Rpc(error) | Self::RpcFailure(error) => format!("JSON-RPC error {}", error.code),
            Self::FailedBefore { .. } => "it repeats a request that failed".to_owned(),
            Self::Task(failure) => match &failure.step {
                Some(step) => format!("its task's step `{step}` failed with `{}`", failure.code),
                None => format!("its task failed with `{}`", failure.code),
            },
            Self::Agent { name, error, .. } => format!("agent `{name}` {}", error.for_log()),
            _ => self.to_string(),
        }
    }

    /// With an agent's own words, even those that its caller is not shown.
    pub fn for_operator(&self) -> String {
        let Some(AgentError::Refused(refusal)) = self.of_agent() else { return self.to_string() };
        let reply: Value = serde_json::from_slice(&refusal.body).unwrap_or_default();
        match reply["error"]["message"].as_str().filter(|words| !words.is_empty()) {
            Some(words) => format!("{self}: {words:.MAX_WORDS_CHARACTERS$}"),
            None => self.to_string(),
        }
    }
}

/// Messages put what they quote in `"` or in backticks. Of that, only fields' and agents' names stay.
fn without_quotations(message: &str) -> String {
    let is_name = |quoted: &str| {
        quoted.len() <= MAX_QUOTED_NAME_BYTES
            && quoted.bytes().filter(u8::is_ascii_digit).count() <= 3
            && quoted.bytes().all(|b| b.is_ascii_lowercase() || b"0123456789_-./[]".contains(&b))
    };
    let mut kept = String::new();
    let mut rest = message;
    while let Some(start) = rest.find(['`', '"']) {
        kept.push_str(&rest[..start]);
        match rest[start..].strip_prefix('`').and_then(|after| after.split_once('`')) {
            Some((quoted, after)) if is_name(quoted) => {
                kept.extend(["`", quoted, "`"]);
                rest = after;
            }
            // The quotation may itself hold quotes, so nothing is kept before the last.
            _ => {
                kept.push('…');
                let last = rest.rfind(['`', '"']).filter(|last| *last > start);
                rest = last.map_or("", |last| &rest[last + 1..]);
            }
        }
    }
    kept.push_str(rest);
    kept.truncate(kept.floor_char_boundary(MAX_BYTES));
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_stay_quoted() {
        for (message, kept) in [
            ("`messages` must be a list", "`messages` must be a list"),
            (
                r#"invalid type: string "my \"pin\" is 1", expected a map"#,
                "invalid type: string …, expected a map",
            ),
            (
                "`role`: unknown variant `Dear ` Ann`, at line 1",
                "`role`: unknown variant …, at line 1",
            ),
            ("no skill `4111111111111111` here", "no skill … here"),
            ("cut at `some priv", "cut at …"),
        ] {
            assert_eq!(without_quotations(message), kept);
        }
    }
}
