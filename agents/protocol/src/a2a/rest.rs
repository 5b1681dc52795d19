//! The HTTP+JSON binding, as a client speaks it. In 1.0 its bodies are JSON-RPC's parameters and
//! results. In 0.3 they follow that version's protobuf, which is near to 1.0.

use serde_json::{Value, json};

use super::{Dialect, Method, TASK_NOT_CANCELABLE, TASK_NOT_FOUND, reason};
use crate::openapi::percent_encoded;
use crate::rpc::RpcError;
use crate::value::Edit;

/// A file's fields in 1.0 and in 0.3's protobuf.
const FILE_FIELDS: [(&str, &str); 4] = [
    ("raw", "fileWithBytes"),
    ("url", "fileWithUri"),
    ("mediaType", "mimeType"),
    ("filename", "name"),
];

/// What follows the interface's own path, and the body unless it is a `GET`. `params` are in the shape
/// of 1.0.
pub fn write_request(
    dialect: Dialect,
    method: Method,
    mut params: Value,
) -> (String, Option<Value>) {
    let tenant = params.remove("tenant");
    let prefix = match (dialect, tenant.as_str()) {
        (Dialect::V03, _) => "/v1".to_owned(),
        (_, tenant) => {
            tenant.map(|tenant| format!("/{}", percent_encoded(tenant))).unwrap_or_default()
        }
    };
    let id = percent_encoded(params.text("id").unwrap_or_default());
    if dialect == Dialect::V03 {
        write_old_send(&mut params);
    }
    let (path, body) = match method {
        Method::Send => ("/message:send".to_owned(), Some(params)),
        Method::Stream => ("/message:stream".to_owned(), Some(params)),
        Method::Cancel => (format!("/tasks/{id}:cancel"), Some(json!({}))),
        Method::ExtendedCard if dialect == Dialect::V03 => ("/card".to_owned(), None),
        Method::ExtendedCard => ("/extendedAgentCard".to_owned(), None),
        _ => (format!("/tasks/{id}"), None),
    };
    (prefix + &path, body)
}

fn write_old_send(params: &mut Value) {
    let mut configuration = params.remove("configuration");
    let blocks = configuration.remove("returnImmediately") != true;
    configuration.set("blocking", blocks);
    let mut message = params.remove("message");
    message.remove("referenceTaskIds");
    let mut parts = message.remove("parts");
    parts.as_array_mut().into_iter().flatten().for_each(write_old_part);
    message.set("content", parts);
    params.set("message", message);
    params.set("configuration", configuration);
}

fn write_old_part(part: &mut Value) {
    let mut file = Value::Null;
    FILE_FIELDS.into_iter().for_each(|(new, old)| file.set(old, part.remove(new)));
    if let Some(data) = part.get_mut("data") {
        *data = json!({"data": data.take()});
    } else if part.get("text").is_none() {
        part.set("file", file);
    }
}

/// Brings a task, a send's result or an event of a stream to the shape of 1.0.
pub fn read_result(dialect: Dialect, mut result: Value) -> Value {
    if dialect == Dialect::V03 {
        read_old(&mut result);
    }
    result
}

fn read_old(holder: &mut Value) {
    if holder["state"] == "TASK_STATE_CANCELLED" {
        holder.set("state", "TASK_STATE_CANCELED");
    }
    holder.remove("final");
    if holder["content"].is_array() {
        let parts = holder.remove("content");
        holder.set("parts", parts);
    }
    holder.each_mut("parts").iter_mut().for_each(read_old_part);
    for key in [
        "task",
        "message",
        "statusUpdate",
        "artifactUpdate",
        "status",
        "history",
        "artifact",
        "artifacts",
    ] {
        holder.each_mut(key).iter_mut().for_each(read_old);
    }
}

fn read_old_part(part: &mut Value) {
    let mut file = part.remove("file");
    FILE_FIELDS.into_iter().for_each(|(new, old)| part.set(new, file.remove(old)));
    if let Some(data) = part.get_mut("data") {
        *data = data.remove("data");
    }
}

/// The JSON-RPC error that a refusal to get or cancel a task stands for, if it is about the task.
pub fn read_task_error(status: u16, body: &[u8]) -> Option<RpcError> {
    let says = |code| reason(code).is_some_and(|word| String::from_utf8_lossy(body).contains(word));
    match status {
        404 => Some(RpcError::new(TASK_NOT_FOUND, "the task was not found")),
        _ if status == 409 || says(TASK_NOT_CANCELABLE) => {
            Some(RpcError::new(TASK_NOT_CANCELABLE, "the task cannot be cancelled"))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_part_survives_the_trip_through_0_3() {
        let parts = json!([{"text": "a"}, {"data": {"b": 1}}, {"url": "https://c", "mediaType": "image/png"}]);
        let params = json!({"message": {"parts": parts}});
        let (path, body) = write_request(Dialect::V03, Method::Send, params);
        let body = body.unwrap();
        assert_eq!(
            (path.as_str(), &body["configuration"]),
            ("/v1/message:send", &json!({"blocking": true}))
        );
        assert_eq!(body["message"]["content"][2]["file"]["fileWithUri"], "https://c");
        assert_eq!(read_result(Dialect::V03, body)["message"]["parts"], parts);
    }
}
