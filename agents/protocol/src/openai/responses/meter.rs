//! Meters a response, or one event of its stream.

use serde_json::Value;
use serde_json::value::to_raw_value;

use crate::index::MAX_ID_BYTES;
use crate::openai::usage;
use crate::sse::Event;
use crate::value::{self, Edit, MAX_ANSWER_VALUES};
use crate::{AgentError, EventKind, Meter};

pub(super) fn meter_reply(body: &[u8], meter: &mut Meter) -> Result<(), AgentError> {
    let response = value::parse(body, MAX_ANSWER_VALUES)
        .map_err(|cause| AgentError::Unusable(cause.to_string()))?;
    for item in response.each("output") {
        meter_call(item, meter);
        let pieces = item.each("content").iter().chain(item.each("summary"));
        let texts = pieces.filter_map(|piece| piece.text("text").or(piece.text("refusal")));
        texts.chain(item.text("arguments")).for_each(|text| meter.saw_output(text));
    }
    meter_end(&response, meter);
    match (response["error"].text("message"), response.text("status")) {
        (Some(error), _) => Err(AgentError::Reported(error.to_owned())),
        (_, Some(status @ ("failed" | "cancelled" | "queued" | "in_progress"))) => {
            Err(AgentError::Reported(format!("its response is {status}")))
        }
        _ if response["output"].is_array() => Ok(()),
        _ => Err(AgentError::Unusable("it has no `output`".to_owned())),
    }
}

pub(super) fn meter_event(event: Event<'_>, meter: &mut Meter) -> EventKind {
    let data = value::parse(event.data, MAX_ANSWER_VALUES).unwrap_or_default();
    let response = &data["response"];
    let failure = |error: &Value| {
        let message = error.text("message").or(data.text("message"));
        EventKind::Error(message.unwrap_or("its response failed").to_owned())
    };
    match data.text("type").unwrap_or_default() {
        "response.completed" | "response.incomplete" => {
            meter_end(response, meter);
            return EventKind::End;
        }
        "response.failed" => {
            meter_end(response, meter);
            return failure(&response["error"]);
        }
        kind if kind == "error" || event.name == b"error" || data["error"].is_object() => {
            return failure(&data["error"]);
        }
        "response.output_item.done" => meter_call(&data["item"], meter),
        "response.audio.delta" => {}
        _ => meter.saw_output(data.text("delta").unwrap_or_default()),
    }
    EventKind::Output
}

/// A call that the caller must answer has a `call_id`. The provider has run any other.
fn meter_call(item: &Value, meter: &mut Meter) {
    let Some(tool) = item.text("type").and_then(|kind| kind.strip_suffix("_call")) else { return };
    match item.text("call_id") {
        Some(id) if id.len() <= MAX_ID_BYTES => meter.saw_tool_call(id),
        None if is_billed(item) && tool.len() <= MAX_ID_BYTES => {
            meter.count_hosted_calls(tool, |known| known + 1)
        }
        _ => {}
    }
}

/// A search also opens and reads pages, for no fee.
fn is_billed(call: &Value) -> bool {
    let is_search = call["action"].text("type").is_none_or(|action| action == "search");
    call["status"] != "failed" && (is_search || call["type"] != "web_search_call")
}

fn meter_end(response: &Value, meter: &mut Meter) {
    if let Some(report) = usage::read(to_raw_value(&response["usage"]).ok().as_deref()) {
        meter.report(report);
    }
    match response["incomplete_details"].text("reason") {
        Some("max_output_tokens") => meter.saw_cap_reached(),
        _ => meter.saw_end(),
    }
}
