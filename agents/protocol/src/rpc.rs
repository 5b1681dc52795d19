//! JSON-RPC 2.0, which carries both A2A and MCP.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::value::{self, MAX_REQUEST_VALUES, Unreadable};

/// The body is not JSON.
pub const PARSE_ERROR: i64 = -32700;
/// The body is not a request.
pub const INVALID_REQUEST: i64 = -32600;
/// There is no such method.
pub const METHOD_NOT_FOUND: i64 = -32601;
/// The parameters are wrong.
pub const INVALID_PARAMS: i64 = -32602;

/// An error that a protocol defines.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct RpcError {
    /// Which one.
    pub code: i64,
    /// The cause.
    #[serde(default)]
    pub message: String,
    /// More, in the protocol's own shape.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub data: Value,
}

impl RpcError {
    /// An error with no `data`.
    pub fn new(code: i64, message: impl ToString) -> Self {
        Self { code, message: message.to_string(), data: Value::Null }
    }

    /// Whether JSON-RPC itself gives its code to a request that cannot be taken.
    pub fn is_about_the_request(&self) -> bool {
        matches!(self.code, PARSE_ERROR | INVALID_REQUEST | METHOD_NOT_FOUND | INVALID_PARAMS)
    }

    /// The response to the request `id`.
    pub fn response(&self, id: &Value) -> Value {
        json!({"jsonrpc": "2.0", "id": id, "error": self})
    }
}

/// The successful response to the request `id`.
pub fn response(id: &Value, result: &Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": result})
}

/// Reads a caller's body, which should be one JSON-RPC message.
pub fn parse(body: &[u8]) -> Result<Value, RpcError> {
    match value::parse(body, MAX_REQUEST_VALUES) {
        Ok(message @ Value::Object(_)) => Ok(message),
        Ok(_) => Err(RpcError::new(INVALID_REQUEST, "the body must be one JSON-RPC request")),
        Err(cause) => {
            let code =
                if matches!(cause, Unreadable::NotJson(_)) { PARSE_ERROR } else { INVALID_REQUEST };
            Err(RpcError::new(code, format_args!("the body cannot be read: {cause}")))
        }
    }
}
