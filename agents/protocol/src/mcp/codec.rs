//! Tools' results, to and from the neutral form.

use serde_json::{Value, json};

use crate::value::Edit;
use crate::{AgentError, Answer, AnswerState, File, Meter, Part, Source};

/// Fails for a tool's result that [`read_result`] would give only a part of, or none.
pub fn check_result(result: &Value) -> Result<(), AgentError> {
    let is_readable = match (&result["isError"], &result["content"]) {
        (Value::Bool(true), _) => true,
        (Value::Bool(false) | Value::Null, Value::Array(blocks)) => {
            blocks.iter().all(|block| read_block(block).is_some())
        }
        (Value::Bool(false) | Value::Null, Value::Null) => !result["structuredContent"].is_null(),
        _ => false,
    };
    is_readable.then_some(()).ok_or(AgentError::Unusable("its content cannot be read".to_owned()))
}

/// Reads and meters the result of a tool call, a prompt or a read.
pub fn read_result(result: &Value, meter: &mut Meter) -> Answer {
    let messages = result.each("messages").iter().map(|message| &message["content"]);
    let blocks = result.each("content").iter().chain(result.each("contents")).chain(messages);
    let mut parts: Vec<Part> = blocks.filter_map(read_block).collect();
    let mut data = result.get("structuredContent").filter(|data| !data.is_null()).cloned();
    if parts.is_empty() {
        parts.extend(data.take().map(Part::Data));
    }
    parts.iter().for_each(|part| meter.saw_part(part));
    meter.saw_end();
    let state = match result.text("resultType") {
        _ if result["isError"] == true => AnswerState::Failed,
        Some("input_required") => AnswerState::InputRequired,
        _ => AnswerState::Completed,
    };
    Answer { state, parts, data, ..Answer::default() }
}

fn read_block(block: &Value) -> Option<Part> {
    let block = block.get("resource").unwrap_or(block);
    if let Some(text) = block["text"].as_str() {
        return Some(Part::Text(text.to_owned()));
    }
    let bytes = block.text("data").or(block.text("blob")).map(str::to_owned).map(Source::Base64);
    let source = bytes.or_else(|| Some(Source::Url(block.text("uri")?.to_owned())))?;
    Some(Part::File(File::new(source, &block["mimeType"], &block["name"])))
}

/// An answer as a tool's result.
pub fn write_result(answer: &Answer) -> Value {
    let content: Value = answer.parts.iter().map(write_block).collect();
    let mut result = json!({"content": content, "isError": answer.state == AnswerState::Failed});
    // Earlier revisions take only an object.
    let data = answer.given_data().filter(|data| data.is_object());
    result.set("structuredContent", data.cloned());
    result
}

fn write_block(part: &Part) -> Value {
    let Part::File(file) = part else { return json!({"type": "text", "text": part.as_text()}) };
    let (kind, name) = (file.kind(), file.name.as_deref().unwrap_or("file"));
    match (&file.source, kind.split('/').next()) {
        (Source::Url(url), _) => {
            json!({"type": "resource_link", "uri": url, "name": name, "mimeType": kind})
        }
        (Source::Base64(data), Some(medium @ ("image" | "audio"))) => {
            json!({"type": medium, "data": data, "mimeType": kind})
        }
        (Source::Base64(data), _) => {
            let name: String = url::form_urlencoded::byte_serialize(name.as_bytes()).collect();
            let resource =
                json!({"uri": format!("attachment:{name}"), "mimeType": kind, "blob": data});
            json!({"type": "resource", "resource": resource})
        }
    }
}
