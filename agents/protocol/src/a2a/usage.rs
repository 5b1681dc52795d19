//! Token counts in A2A's metadata, for which there is no standard.

use serde_json::Value;

use crate::usage::{MAX_CREDIBLE_TOKENS, Report};

/// Google's ADK and kagent report each call to a model by itself.
const EACH_CALL: [&str; 2] = ["adk_usage_metadata", "kagent_usage_metadata"];
const INPUT: [&str; 5] =
    ["promptTokenCount", "prompt_tokens", "input_tokens", "promptTokens", "inputTokens"];
const OUTPUT: [&str; 5] = [
    "candidatesTokenCount",
    "completion_tokens",
    "output_tokens",
    "completionTokens",
    "outputTokens",
];
const TOTAL: [&str; 3] = ["totalTokenCount", "total_tokens", "totalTokens"];

/// The counts in a task, message or event, and whether they are those of one call among several.
pub(super) fn reported_in(holder: &Value) -> Option<(Report, bool)> {
    let artifacts = holder["artifacts"].as_array().into_iter().flatten().rev();
    let places = [holder, &holder["status"]["message"], &holder["artifact"]];
    places.into_iter().chain(artifacts).find_map(|place| {
        let metadata = &place["metadata"];
        let of_one_call = EACH_CALL.iter().find_map(|key| read(&metadata[key]));
        read(&metadata["usage"]).map(|all| (all, false)).or(of_one_call.map(|one| (one, true)))
    })
}

fn read(counts: &Value) -> Option<Report> {
    // Protobuf's `Struct` makes every number a float.
    let count = |names: &[&str]| {
        let count = names.iter().find_map(|name| counts[name].as_f64())?;
        (0.0..=MAX_CREDIBLE_TOKENS as f64).contains(&count).then_some(count as u64)
    };
    let input = count(&INPUT);
    let beyond_input = count(&TOTAL).zip(input).and_then(|(total, input)| total.checked_sub(input));
    let output = count(&OUTPUT).max(beyond_input);
    let cached_input = count(&["cachedContentTokenCount", "cached_tokens"]).unwrap_or(0);
    input.or(output).map(|_| Report { input, cached_input, output, ..Report::default() })
}
