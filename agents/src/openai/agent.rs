//! Calls an OpenAI-compatible agent.

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use secrecy::ExposeSecret;
use serde_json::json;

use super::reply::{Reply, as_error_object, shortened};
use super::request::Field;
use super::rewrite::Changes;
use super::{CapField, ChatRequest, ChatStream, InvalidRequest, OpenAiConfig};
use crate::buffer::Buffer;
use crate::http::{Connection, Endpoint, Response};
use crate::secrets::Secrets;
use crate::{AgentError, Meter, Refusal};

/// Headers that frame a message or belong to one hop, which only the HTTP client may set.
const FRAMING_HEADERS: [&str; 12] = [
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "host",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// Headers in which a caller may send a credential.
pub const CREDENTIAL_HEADERS: [&str; 5] =
    ["api-key", "authorization", "cookie", "proxy-authorization", "x-api-key"];
const RETRY_HEADERS: [&str; 2] = ["retry-after", "retry-after-ms"];

/// An agent's `openai` section, checked and ready to call.
#[derive(Debug)]
pub struct OpenAiAgent {
    endpoint: Endpoint,
    model: Option<String>,
    headers: HeaderMap,
    forwarded: Vec<HeaderName>,
    cap_field: CapField,
    /// Whether the policy says that it reads `max_tokens`, and so may ignore the newer name.
    needs_max_tokens: bool,
    stream_usage: bool,
    secrets: Secrets,
}

/// An agent's successful answer.
pub enum Answer<'a> {
    /// A completion, exactly as the agent wrote it.
    Whole(Bytes),
    /// The start of a stream.
    Stream(Box<ChatStream<'a>>),
}

impl OpenAiAgent {
    /// Checks `config`. An error names the key at fault, and the cause.
    pub fn new(config: &OpenAiConfig) -> Result<Self, (&'static str, String)> {
        let mut secrets = Secrets::default();
        let mut headers = HeaderMap::new();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(header::USER_AGENT, HeaderValue::from_static("usher"));
        let mut secret_value = |key, text: &str| {
            secrets.add(text);
            let mut value = HeaderValue::from_str(text)
                .map_err(|_| (key, "a header cannot hold a line break".to_owned()))?;
            value.set_sensitive(true);
            Ok(value)
        };
        if let Some(key) = &config.key {
            let bearer = format!("Bearer {}", key.expose_secret().trim());
            headers.insert(header::AUTHORIZATION, secret_value("key", &bearer)?);
        }
        for (name, value) in &config.headers {
            let value = secret_value("headers", value.expose_secret().trim())?;
            headers.insert(settable_header(name).map_err(|cause| ("headers", cause))?, value);
        }
        for (_, value) in config.url.expose().query_pairs() {
            secrets.add(&value);
        }
        let as_sent = config.url.expose().query().unwrap_or_default().split('&');
        as_sent.filter_map(|pair| pair.split_once('=')).for_each(|(_, value)| secrets.add(value));

        let forwardable = |name: &String| match settable_header(name)? {
            name if CREDENTIAL_HEADERS.contains(&name.as_str()) => {
                Err(format!("`{name}` holds the caller's credential, which never goes to an agent"))
            }
            name => Ok(name),
        };
        let forwarded: Result<_, _> = config.forward_headers.iter().map(forwardable).collect();
        Ok(Self {
            endpoint: Endpoint::new(config.url.ending_in("/chat/completions")),
            model: config.model.clone(),
            headers,
            forwarded: forwarded.map_err(|cause| ("forward_headers", cause))?,
            cap_field: config.cap_field(),
            needs_max_tokens: config.max_tokens_field == Some(CapField::MaxTokens),
            stream_usage: config.stream_usage.unwrap_or(true),
            secrets,
        })
    }

    /// A request of Usher's own to this agent.
    pub fn prompt(
        &self,
        system: &str,
        user: &str,
        output_cap: u64,
    ) -> Result<ChatRequest, InvalidRequest> {
        let messages =
            json!([{"role": "system", "content": system}, {"role": "user", "content": user}]);
        let body = json!({"model": "auto", "messages": messages, self.cap_field.field().name(): output_cap});
        ChatRequest::decode(body.to_string().into())
    }

    /// The model that the policy names for it.
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// Where to connect.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// This agent's own headers, and those of the caller that the policy lets through.
    pub fn headers(&self, from_caller: &HeaderMap) -> HeaderMap {
        let mut headers = self.headers.clone();
        for name in self.forwarded.iter().filter(|name| !self.headers.contains_key(*name)) {
            for value in from_caller.get_all(name) {
                headers.append(name, value.clone());
            }
        }
        headers
    }

    /// Sends `request`, making sure that it carries `output_cap` if one is given. A whole answer,
    /// or one event of a stream, must fit in `buffer`.
    pub async fn chat<'a>(
        &'a self,
        connection: Connection<'a>,
        headers: HeaderMap,
        request: &ChatRequest,
        output_cap: Option<u64>,
        buffer: Buffer,
        meter: &mut Meter,
    ) -> Result<Answer<'a>, AgentError> {
        let lacks_cap = request.output_cap.is_none()
            || (self.needs_max_tokens && !request.has(Field::MaxTokens));
        let body = request.rewrite(&Changes {
            model: self.model.as_deref(),
            output_cap: output_cap.filter(|_| lacks_cap).map(|cap| (self.cap_field, cap)),
            ask_for_usage: self.stream_usage,
        });
        let response = connection.post(headers, &body).await?;
        drop(body);
        if !response.status().is_success() {
            return Err(self.refusal(response, buffer, meter).await);
        }

        if request.stream && !response.has_content_type("application/json") {
            let stream = ChatStream::new(response, buffer, request.wants_usage, &self.secrets);
            return Ok(Answer::Stream(Box::new(stream)));
        }
        let completion = response.collect(buffer).await?;
        let reply = Reply::parse(&completion)
            .ok_or_else(|| AgentError::Unusable("it is not a JSON object".to_owned()))?;
        reply.meter_whole(meter);
        if let Some(message) = reply.error_message().filter(|_| !reply.has_choices()) {
            return Err(AgentError::Reported(shortened(self.secrets.blank_out(&message))));
        }
        Ok(if request.stream {
            Answer::Stream(Box::new(ChatStream::replay(
                &completion,
                request.wants_usage,
                &self.secrets,
            )))
        } else {
            Answer::Whole(completion)
        })
    }

    async fn refusal(
        &self,
        response: Response<'_>,
        buffer: Buffer,
        meter: &mut Meter,
    ) -> AgentError {
        let status = response.status();
        let retry_headers = RETRY_HEADERS.map(HeaderName::from_static).into_iter();
        let retry_headers =
            retry_headers.filter_map(|name| Some((name.clone(), response.header(&name)?.clone())));
        let retry_headers = retry_headers.collect();
        // The status is the answer; a body that fails to arrive only makes it less clear.
        let body = response.collect(buffer).await.unwrap_or_default();
        if let Some(reply) = Reply::parse(&body) {
            reply.meter_whole(meter);
        }
        let body = as_error_object(self.secrets.blank_out(&String::from_utf8_lossy(&body))).into();
        AgentError::Refused(Box::new(Refusal { status, retry_headers, body }))
    }
}

fn settable_header(name: &str) -> Result<HeaderName, String> {
    let name = HeaderName::try_from(name).map_err(|_| "this is not a header name".to_owned())?;
    if FRAMING_HEADERS.contains(&name.as_str()) {
        return Err(format!("`{name}` is set by Usher itself"));
    }
    Ok(name)
}
