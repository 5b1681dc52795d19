//! Services whose OpenAPI document makes a tool of each operation.

use std::borrow::Cow;
use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use encoding_rs::Encoding;
use http::{HeaderValue, StatusCode, header};
use parking_lot::Mutex;
use serde_json::Value;
use usher_policies::backend::{AgentCredentials, AgentUrl, OpenApiService, Spec, read_spec};
use usher_protocol::mcp::write_result;
use usher_protocol::openapi::{HttpRequest, Service};
use usher_protocol::value::{self, Edit, MAX_ANSWER_VALUES};
use usher_protocol::{
    AgentError, Answer, AnswerState, File, InvalidRequest, Manifest, McpCall, Part, Protocol,
    Request, Source, Wire,
};

use crate::http::{CallOptions, HttpResponse, HttpTarget};
use crate::{Backend, Call, CallError, Preparation, Response, tool_call};

pub(crate) struct OpenApiBackend {
    config: Arc<OpenApiService>,
    target: HttpTarget,
    credentials: Arc<AgentCredentials>,
    /// A published document as it was last fetched, and its operations.
    fetched: Mutex<Option<(Bytes, Arc<Service>)>>,
}

impl OpenApiBackend {
    pub(crate) fn new(config: &Arc<OpenApiService>, credentials: Arc<AgentCredentials>) -> Self {
        Self {
            target: HttpTarget::new(config.url.clone()),
            config: Arc::clone(config),
            credentials,
            fetched: Mutex::default(),
        }
    }

    fn known_service(&self) -> Option<Arc<Service>> {
        match &self.config.spec {
            Spec::Read(service) => Some(Arc::clone(service)),
            Spec::Published(_) => {
                self.fetched.lock().as_ref().map(|(_, service)| Arc::clone(service))
            }
        }
    }

    async fn current_service(&self, options: CallOptions<'_>) -> Result<Arc<Service>, AgentError> {
        match &self.config.spec {
            Spec::Read(service) => Ok(Arc::clone(service)),
            Spec::Published(url) => self.fetch_service(url, options).await,
        }
    }

    async fn fetch_service(
        &self,
        url: &AgentUrl,
        options: CallOptions<'_>,
    ) -> Result<Arc<Service>, AgentError> {
        let failure =
            |cause: &str| AgentError::Unreachable(format!("its OpenAPI document: {cause}"));
        let fetched = options.fetch(url, (&self.config.url, &self.credentials)).await;
        let (status, text) = fetched.map_err(|error| failure(&error.to_string()))?;
        if !status.is_success() {
            return Err(failure(&format!("answered with status {}", status.as_u16())));
        }
        if let Some((_, service)) = self.fetched.lock().as_ref().filter(|(known, _)| *known == text)
        {
            return Ok(Arc::clone(service));
        }
        // A copy, so that it no longer counts among the answers that are held.
        let text = Bytes::copy_from_slice(&text);
        let (config, credentials, read) =
            (Arc::clone(&self.config), Arc::clone(&self.credentials), text.clone());
        let reading =
            move || read_spec(&String::from_utf8_lossy(&read), &config.tools, &credentials);
        let service =
            tokio::task::spawn_blocking(reading).await.map_err(|_| failure("was not read"))?;
        let mut service = service.map_err(|cause| failure(&cause))?;
        service.manifest.problems.clone_from(&service.left_out);
        let service = Arc::new(service);
        *self.fetched.lock() = Some((text, Arc::clone(&service)));
        Ok(service)
    }

    /// A refusal of the arguments is the tool's result, so that a model can mend them.
    async fn read_answer(
        &self,
        response: HttpResponse<'_>,
        call: &Call<'_>,
    ) -> Result<Answer, AgentError> {
        let status = response.status();
        if status.is_server_error() || matches!(status.as_u16(), 401 | 407 | 408 | 429) {
            return Err(response.refusal(&self.credentials.secrets, call.options.buffer()).await.0);
        }
        let media_type = response.content_type().to_ascii_lowercase();
        let encoding = response.charset().and_then(|name| Encoding::for_label(name.as_bytes()));
        let body = response.collect_to_decode(call.options.buffer()).await?;
        Ok(match encoding.filter(|_| media_type.starts_with("text/")) {
            Some(encoding) => answer_of(status, media_type, encoding.decode(&body).0.as_bytes()),
            None => answer_of(status, media_type, &body),
        })
    }
}

fn answer_of(status: StatusCode, media_type: String, body: &[u8]) -> Answer {
    let is_media =
        ["image/", "audio/", "application/pdf"].iter().any(|kind| media_type.starts_with(kind));
    match str::from_utf8(body) {
        _ if !status.is_success() => Answer::text(
            AnswerState::Failed,
            format!("{status}: {}", String::from_utf8_lossy(body)),
        ),
        Ok("") => Answer::text(AnswerState::Completed, status.to_string()),
        Ok(text) if !is_media => {
            let data = value::parse(body, MAX_ANSWER_VALUES).ok();
            Answer { data, ..Answer::text(AnswerState::Completed, text) }
        }
        _ if media_type.starts_with("text/") => {
            Answer::text(AnswerState::Completed, String::from_utf8_lossy(body))
        }
        _ => {
            let source = Source::Base64(BASE64_STANDARD.encode(body));
            let media_type = Some(media_type).filter(|kind| !kind.is_empty());
            Answer::of(vec![Part::File(File { source, media_type, name: None })])
        }
    }
}

fn request_for(service: &Service, request: &Request) -> Result<HttpRequest, InvalidRequest> {
    let Wire::Mcp(call @ McpCall { method: McpCall::CALL_TOOL, .. }) = &request.wire else {
        return Err(InvalidRequest::new("an OpenAPI agent offers only tools"));
    };
    let name = call.params.text("name").unwrap_or_default();
    let missing =
        || InvalidRequest::new(format_args!("the service has no operation `{name:.128}`"));
    service.operations.get(name).ok_or_else(missing)?.request(&call.arguments())
}

#[async_trait]
impl Backend for OpenApiBackend {
    fn prepare<'a>(
        &self,
        request: &'a Request,
        preparation: &Preparation<'_>,
    ) -> Result<Cow<'a, Request>, InvalidRequest> {
        let prepared = tool_call::prepare(request, Protocol::OpenApi, preparation)?;
        if let Some(service) = self.known_service() {
            request_for(&service, &prepared)?;
        }
        Ok(Cow::Owned(prepared))
    }

    async fn call(&self, call: &mut Call<'_>) -> Result<Response, CallError> {
        let service = match self.known_service() {
            Some(service) => service,
            None => call.wait(self.current_service(call.options.briefly())).await?,
        };
        let request = request_for(&service, call.request)
            .map_err(|invalid| AgentError::Unreachable(invalid.message))?;
        let connection = call.wait(call.options.connect(&self.target)).await?;
        call.open(false).await?;

        // Usher's own headers win over any argument.
        let mut headers = request.headers;
        call.headers.remove(header::CONTENT_TYPE);
        headers.extend(std::mem::take(&mut call.headers));
        headers
            .entry(header::ACCEPT)
            .or_insert(HeaderValue::from_static("application/json, */*;q=0.8"));
        let path = self.target.path_ending_in(&request.path, &request.query);
        let body = Vec::from_iter(Some(request.body).filter(|body| !body.is_empty()));
        let response = call.wait(connection.send(&request.method, &path, headers, &body)).await?;
        let result: Value = write_result(&call.wait(self.read_answer(response, call)).await?);
        tool_call::respond(result, call).await
    }

    async fn discover(&self, options: CallOptions<'_>) -> Result<Option<Manifest>, AgentError> {
        let service = self.current_service(options).await?;
        Ok(Some(service.manifest.clone()))
    }

    async fn check(&self, options: CallOptions<'_>) -> Result<(), AgentError> {
        if self.current_service(options).await?.operations.is_empty() {
            let cause = "its document has no operation that `tools` allows";
            return Err(AgentError::Unreachable(cause.to_owned()));
        }
        options.connect(&self.target).await.map(drop)
    }
}
