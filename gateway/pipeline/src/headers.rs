//! The headers that several parts of the gateway read or write.

use http::HeaderName;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

pub const CONVERSATION_HEADERS: [&str; 2] = ["x-usher-conversation-id", "x-conversation-id"];
pub const SESSION_HEADER: &str = "mcp-session-id";
pub const SCHEMA_VERSION: HeaderName = HeaderName::from_static("x-usher-schema-version");
pub(crate) const REQUEST_ID: HeaderName = HeaderName::from_static("x-usher-request-id");

/// All but RFC 3986's unreserved characters.
pub const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
