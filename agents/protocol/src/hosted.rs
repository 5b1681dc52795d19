//! Finds the tools that a provider runs and bills, such as web search.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::JsonBody;
use crate::json_body::Few;

/// How the types of the tools start that the caller runs, for no fee.
const CALLERS_TOOLS: [&str; 9] = [
    "function",
    "custom",
    "namespace",
    "apply_patch",
    "local_shell",
    "bash_",
    "computer",
    "memory_",
    "text_editor_",
];

#[derive(Deserialize)]
struct Tool {
    #[serde(rename = "type")]
    kind: Option<String>,
    function: Option<IgnoredAny>,
    name: Option<IgnoredAny>,
    /// Gemini's own tools, which it finds beside a function too.
    #[serde(alias = "googleSearch")]
    google_search: Option<IgnoredAny>,
    /// Anthropic's bound on the calls of one tool.
    max_uses: Option<serde_json::Value>,
}

impl Tool {
    /// Its type without a version, unless the caller runs it.
    fn hosted_name(&self) -> Option<&str> {
        match self.kind.as_deref() {
            _ if self.google_search.is_some() => Some("google_search"),
            Some(kind) if CALLERS_TOOLS.iter().any(|start| kind.starts_with(start)) => None,
            Some(kind) => {
                let undated = kind.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
                Some(undated.trim_end_matches("_preview"))
            }
            None => (self.function.is_none() && self.name.is_none()).then_some("unnamed"),
        }
    }
}

fn tools(body: &JsonBody) -> Vec<Tool> {
    let tools = body.value("tools").and_then(|list| serde_json::from_slice::<Few<Tool>>(list).ok());
    tools.map(|tools| tools.0).unwrap_or_default()
}

pub(crate) fn hosted_tools(body: &JsonBody) -> Vec<String> {
    tools(body).iter().filter_map(Tool::hosted_name).map(str::to_owned).collect()
}

pub(crate) fn max_hosted_calls(body: &JsonBody) -> Option<u64> {
    let for_all = body.value("max_tool_calls").and_then(|most| serde_json::from_slice(most).ok());
    for_all.or_else(|| {
        let mut hosted = tools(body).into_iter().filter(|tool| tool.hosted_name().is_some());
        hosted.try_fold(0, |sum: u64, tool| Some(sum.saturating_add(tool.max_uses?.as_u64()?)))
    })
}
