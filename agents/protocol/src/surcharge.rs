//! Finds the fields with which a request could cost more than its input and its cap at one price.

use serde_json::Value;

use crate::hosted::hosted_tools;
use crate::index::PieceKind;
use crate::value::{self, MAX_REQUEST_VALUES};
use crate::{Index, JsonBody, json};

/// Service tiers and regions that cost no more than the usual one.
const PLAIN_TIERS: [&str; 8] =
    ["auto", "batch", "default", "flex", "global", "on_demand", "standard", "standard_only"];

/// A field that raises the cost of a call.
#[derive(Debug, PartialEq, Eq)]
pub struct Surcharge {
    /// Its name, as the caller wrote it.
    pub field: String,
    /// What it raises.
    pub raises: Raises,
}

/// The ways in which a field raises a cost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Raises {
    /// The output, beyond the cap.
    Output,
    /// The price of a token, or it adds a fee.
    Price,
}

/// What a field means to the servers that read it.
#[derive(Clone, Copy)]
enum Meaning {
    Cap,
    Choices,
    Tier,
    Modalities,
    Provider,
    /// Another model, or a paid feature.
    Extra,
    /// An object of further fields.
    Group,
}

impl Meaning {
    /// Servers differ on letter case and on underscores.
    fn of(key: &str) -> Option<Self> {
        let folded = key.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase);
        Some(match folded.filter(|c| *c != '_').take(32).collect::<String>().as_str() {
            "maxtokens"
            | "maxcompletiontokens"
            | "maxoutputtokens"
            | "maxnewtokens"
            | "maxgenlen"
            | "maxlength"
            | "maxtokenstosample"
            | "npredict"
            | "numpredict"
            | "mintokens"
            | "minnewtokens"
            | "budgettokens"
            | "thinkingbudget" => Self::Cap,
            "n" | "ncmpl" | "bestof" | "candidatecount" | "numgenerations"
            | "numreturnsequences" => Self::Choices,
            "servicetier" | "speed" | "inferencegeo" => Self::Tier,
            "modalities" | "responsemodalities" => Self::Modalities,
            "provider" => Self::Provider,
            "model"
            | "models"
            | "fallbacks"
            | "contextwindowfallbacks"
            | "contextwindowfallbackdict"
            | "contentpolicyfallbacks"
            | "preset"
            | "audio"
            | "plugins"
            | "websearchoptions"
            | "searchparameters"
            | "enablesearch"
            | "datasources"
            | "container"
            | "mcpservers" => Self::Extra,
            "extrabody" | "options" | "parameters" | "generationconfig" | "inferenceconfig"
            | "samplingparams" | "thinking" | "reasoning" => Self::Group,
            _ => return None,
        })
    }
}

/// What was held for a call.
#[derive(Clone, Copy)]
struct Held {
    cap: u64,
    choices: u64,
}

impl Held {
    fn passed_by(self, meaning: Meaning, value: &Value) -> Option<Raises> {
        // llama.cpp and Ollama read a negative cap as none.
        let is_within =
            |most: u64| value.as_f64().is_some_and(|n| (0.0..=most as f64).contains(&n));
        let is_text = |kind: &Value| kind.as_str().is_some_and(|k| k.eq_ignore_ascii_case("text"));
        let (is_plain, raises) = match meaning {
            _ if value.is_null() || *value == false => return None,
            Meaning::Cap => (is_within(self.cap), Raises::Output),
            Meaning::Choices => (is_within(self.choices), Raises::Output),
            Meaning::Tier => (PLAIN_TIERS.iter().any(|tier| value == tier), Raises::Price),
            Meaning::Modalities => {
                (value.as_array().is_some_and(|kinds| kinds.iter().all(is_text)), Raises::Price)
            }
            Meaning::Provider => {
                (["order", "only", "sort"].iter().all(|key| value[key].is_null()), Raises::Price)
            }
            Meaning::Extra => (value.as_array().is_some_and(Vec::is_empty), Raises::Price),
            Meaning::Group => {
                let mut inner = value.as_object()?.iter();
                return inner.find_map(|(key, value)| self.passed_by(Meaning::of(key)?, value));
            }
        };
        (!is_plain).then_some(raises)
    }
}

impl Surcharge {
    pub(crate) fn of_price(field: &str) -> Self {
        Self { field: field.to_owned(), raises: Raises::Price }
    }

    /// Those that mean the same in every model API.
    pub(crate) fn common(body: &JsonBody, index: &Index, cap: u64, choices: u64) -> Vec<Self> {
        let held = Held { cap, choices };
        let fields = body.other_fields().filter_map(|(key, span)| {
            let field = json::text(key)?;
            let meaning = Meaning::of(&field)?;
            let raises = match value::parse(&body.bytes()[span], MAX_REQUEST_VALUES) {
                Ok(value) => held.passed_by(meaning, &value)?,
                Err(_) => Raises::Output,
            };
            Some(Self { field: field.into_owned(), raises })
        });
        let audio = index.has(PieceKind::Audio).then(|| Self::of_price("input_audio"));
        let tools = (!hosted_tools(body).is_empty()).then(|| Self::of_price("tools"));
        fields.chain(audio).chain(tools).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Api;
    use crate::openai::Chat;

    fn first_surcharge(fields: &str) -> Option<(String, Raises)> {
        let body = format!(r#"{{"messages":[{{"content":"hi"}}],{fields}}}"#);
        let request = Chat.decode(body.into()).unwrap();
        let first = request.surcharges(100).into_iter().next();
        first.map(|surcharge| (surcharge.field, surcharge.raises))
    }

    #[test]
    fn finds_what_lifts_the_cap_or_the_price() {
        for (field, value, raises) in [
            ("n_predict", "-1", Raises::Output),
            ("N_Predict", "101", Raises::Output),
            ("max_new_tokens", r#""5000""#, Raises::Output),
            ("best_of", "2", Raises::Output),
            ("options", r#"{"num_predict":9000}"#, Raises::Output),
            ("extra_body", r#"{"generationConfig":{"candidateCount":8}}"#, Raises::Output),
            ("models", r#"["large"]"#, Raises::Price),
            ("service_tier", r#""priority""#, Raises::Price),
            ("modalities", r#"["text","audio"]"#, Raises::Price),
            ("web_search_options", "{}", Raises::Price),
            ("tools", r#"[{"type":"web_search"}]"#, Raises::Price),
        ] {
            let found = first_surcharge(&format!(r#""{field}":{value}"#));
            assert_eq!(found, Some((field.to_owned(), raises)));
        }
    }

    #[test]
    fn passes_what_stays_within_them() {
        let fields = r#""n_predict":100,"best_of":1,"service_tier":"flex","models":[],"audio":null,
            "modalities":["text"],"enable_search":false,"options":{"top_k":4},"vendor_switch":true,
            "provider":{"zdr":true},"tools":[{"type":"function","function":{"name":"f"}}]"#;
        assert_eq!(first_surcharge(fields), None);
    }
}
