//! Calls an OpenAI-compatible agent.

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use serde_json::json;

use super::reply::Reply;
use super::request::Field;
use super::rewrite::Changes;
use super::{CapField, ChatRequest, ChatStream, InvalidRequest, OpenAiConfig};
use crate::buffer::Buffer;
use crate::http::{Connection, Credentials, Endpoint, Fault, Line};
use crate::secrets::shortened;
use crate::{AgentError, Meter};

/// An agent's `openai` section, checked and ready to call.
#[derive(Debug)]
pub struct OpenAiAgent {
    endpoint: Endpoint,
    model: Option<String>,
    pub(crate) credentials: Credentials,
    cap_field: CapField,
    /// Whether the policy says that it reads `max_tokens`, and so may ignore the newer name.
    needs_max_tokens: bool,
    stream_usage: bool,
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
    pub fn new(config: &OpenAiConfig) -> Result<Self, Fault> {
        let OpenAiConfig { url, key, headers, forward_headers, .. } = config;
        Ok(Self {
            credentials: Credentials::new(url, key.as_ref(), headers, forward_headers)?,
            endpoint: Endpoint::new(config.url.ending_in("/chat/completions")),
            model: config.model.clone(),
            cap_field: config.cap_field(),
            needs_max_tokens: config.max_tokens_field == Some(CapField::MaxTokens),
            stream_usage: config.stream_usage.unwrap_or(true),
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
        let body = json!({
            "model": "auto",
            "messages": messages,
            self.cap_field.field().name(): output_cap,
        });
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
        self.credentials.headers(from_caller)
    }

    /// Asks for its models. Not every server lists them, so any answer but an outage will do.
    pub(crate) async fn probe(&self, line: Line<'_>) -> Result<(), AgentError> {
        let url = self.endpoint.url();
        let base = url.expose().path().trim_end_matches("/chat/completions");
        let models = Endpoint::new(url.with_path(&format!("{base}/models")));
        let connection = line.connect(&models).await?;
        let response = connection.get(self.headers(&HeaderMap::new())).await?;
        if response.status().is_server_error() && response.status() != StatusCode::NOT_IMPLEMENTED {
            return Err(self.credentials.refusal(response, line.buffer()).await.0);
        }
        Ok(())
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
            let (refusal, body) = self.credentials.refusal(response, buffer).await;
            Reply::parse(&body).inspect(|reply| reply.meter_whole(meter));
            return Err(refusal);
        }

        if request.stream && !response.has_content_type("application/json") {
            let stream =
                ChatStream::new(response, buffer, request.wants_usage, &self.credentials.secrets);
            return Ok(Answer::Stream(Box::new(stream)));
        }
        let completion = response.collect(buffer).await?;
        let reply = Reply::parse(&completion)
            .ok_or_else(|| AgentError::Unusable("it is not a JSON object".to_owned()))?;
        reply.meter_whole(meter);
        if let Some(message) = reply.error_message().filter(|_| !reply.has_choices()) {
            return Err(AgentError::Reported(shortened(
                self.credentials.secrets.blank_out(&message),
            )));
        }
        Ok(if request.stream {
            Answer::Stream(Box::new(ChatStream::replay(
                &completion,
                request.wants_usage,
                &self.credentials.secrets,
            )))
        } else {
            Answer::Whole(completion)
        })
    }
}
