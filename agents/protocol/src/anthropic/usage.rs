//! Meters a message, or one event of its stream.

use serde_json::Value;

use crate::Meter;
use crate::index::MAX_ID_BYTES;
use crate::usage::{MAX_CREDIBLE_TOKENS, Report};
use crate::value::Edit;

pub(super) fn meter_message(message: &Value, meter: &mut Meter) {
    message.each("content").iter().for_each(|block| meter_output(block, meter));
    meter_end(message, meter);
    meter_usage(&message["usage"], meter);
}

pub(super) fn meter_event(event: &Value, meter: &mut Meter) {
    match event.text("type") {
        Some("message_start") => {
            meter_usage(&event["message"]["usage"], meter);
            // Its count of the output is a placeholder.
            meter.outdate_report();
        }
        Some("content_block_start") => meter_output(&event["content_block"], meter),
        Some("content_block_delta") => meter_output(&event["delta"], meter),
        Some("message_delta") => {
            meter_end(&event["delta"], meter);
            meter_usage(&event["usage"], meter);
        }
        Some("message_stop") => meter.saw_end(),
        _ => {}
    }
}

/// `output` is a block, or a piece of one.
fn meter_output(output: &Value, meter: &mut Meter) {
    for text in ["text", "thinking", "partial_json"].iter().filter_map(|key| output.text(key)) {
        meter.saw_output(text);
    }
    if output["type"] == "tool_use" {
        meter.saw_output(&output["input"].to_string());
        let id = output.text("id").filter(|id| id.len() <= MAX_ID_BYTES);
        id.into_iter().for_each(|id| meter.saw_tool_call(id));
    }
}

fn meter_end(holder: &Value, meter: &mut Meter) {
    match holder.text("stop_reason") {
        Some("max_tokens") => meter.saw_cap_reached(),
        _ => meter.saw_end(),
    }
}

/// Each count is a running total, and one that is left out stands as it was.
fn meter_usage(usage: &Value, meter: &mut Meter) {
    let count = |pointer: &str| count_with_side_work(usage, pointer);
    if let Some(searches) = count("/server_tool_use/web_search_requests") {
        meter.count_hosted_calls("web_search", |known| known.max(searches));
    }
    let known = meter.last_report();
    let at_least = |pointer: &str, known: u64| count(pointer).unwrap_or(0).max(known);
    let cached_input = at_least("/cache_read_input_tokens", known.cached_input);
    let cache_write = at_least("/cache_creation_input_tokens", known.cache_write);
    let long_cache_write =
        at_least("/cache_creation/ephemeral_1h_input_tokens", known.long_cache_write);
    // The API's own count of the input leaves the cache out.
    let known_fresh =
        known.input.map(|all| all.saturating_sub(known.cached_input + known.cache_write));
    let fresh = count("/input_tokens").max(known_fresh);
    let output = count("/output_tokens");
    if output.is_none() && fresh == known_fresh {
        return;
    }
    meter.report(Report {
        input: fresh.map(|fresh| fresh + cached_input + cache_write),
        cached_input,
        cache_write,
        long_cache_write,
        output,
        reasoning: count("/output_tokens_details/thinking_tokens").unwrap_or(0),
        ..Report::default()
    });
}

/// A compaction and an advisor are billed, but are counted only among the `iterations`.
fn count_with_side_work(usage: &Value, pointer: &str) -> Option<u64> {
    let count = |usage: &Value| {
        usage.pointer(pointer)?.as_u64().filter(|count| *count <= MAX_CREDIBLE_TOKENS)
    };
    let is_side_work = |iteration: &&Value| {
        matches!(iteration.text("type"), Some("compaction" | "advisor_message"))
    };
    let side_work = usage.each("iterations").iter().filter(is_side_work).filter_map(count);
    Some(side_work.fold(count(usage)?, u64::saturating_add).min(MAX_CREDIBLE_TOKENS))
}
