//! Calls an OpenAI-compatible agent.

use bytes::Bytes;
use http::{HeaderMap, StatusCode};

use super::reply::Reply;
use super::rewrite::Changes;
use super::{Cap, CapField, ChatRequest, ChatStream, OpenAiConfig};
use crate::buffer::Buffer;
use crate::http::{Connection, Credentials, Endpoint, Fault, Line};
use crate::secrets::shortened;
use crate::{AgentError, Meter};

/// An agent's `openai` section, checked and ready to call.
#[derive(Debug)]
pub struct OpenAiAgent {
    endpoint: Endpoint,
    pub(crate) credentials: Credentials,
    cap_field: Option<CapField>,
    stream_usage: bool,
}

/// What Usher sends in place of a request's own fields.
#[derive(Debug, Clone, Copy)]
pub struct Overrides<'a> {
    /// The model.
    pub model: Option<&'a str>,
    /// The output cap.
    pub cap: Option<Cap>,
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
            cap_field: config.known_cap_field(),
            stream_usage: config.stream_usage.unwrap_or(true),
        })
    }

    /// The cap to write into `request`: `added`, or else the caller's own if it needs another name.
    /// Where that name is only a guess, the caller's stands unless a budget relies on it.
    pub fn cap_for(
        &self,
        request: &ChatRequest,
        added: Option<u64>,
        is_budgeted: bool,
    ) -> Option<Cap> {
        let field = self.cap_field.unwrap_or(CapField::MaxTokens);
        let Some(own) = request.output_cap else { return Some(Cap::new(field, added?, true)) };
        let may_rename = is_budgeted || self.cap_field.is_some();
        (may_rename && request.has(field.other().field())).then(|| Cap::new(field, own, false))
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

    /// Sends `request`. A whole answer, or one event of a stream, must fit in `buffer`.
    pub async fn chat<'a>(
        &'a self,
        connection: Connection<'a>,
        headers: HeaderMap,
        request: &ChatRequest,
        overrides: Overrides<'_>,
        buffer: Buffer,
        meter: &mut Meter,
    ) -> Result<Answer<'a>, AgentError> {
        let body = request.rewrite(&Changes {
            model: overrides.model,
            output_cap: overrides.cap.map(|cap| (cap.field, cap.tokens)),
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
        if !reply.has_choices() {
            return Err(AgentError::Unusable("it has no `choices`".to_owned()));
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
