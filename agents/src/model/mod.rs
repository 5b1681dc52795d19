//! Agents that speak a model API.

mod call;
mod stream;

use std::borrow::Cow;
use std::sync::Arc;

use async_trait::async_trait;
use http::{HeaderMap, StatusCode};
use usher_policies::backend::{AgentCredentials, ModelServer};
use usher_protocol::{AgentError, InvalidRequest, Manifest, Request};

use crate::http::{CallOptions, HttpTarget};
use crate::{Backend, Call, CallError, Preparation, Response};

pub(crate) struct ModelBackend {
    server: ModelServer,
    target: HttpTarget,
    credentials: Arc<AgentCredentials>,
}

impl ModelBackend {
    pub(crate) fn new(server: &ModelServer, credentials: Arc<AgentCredentials>) -> Self {
        Self { target: HttpTarget::new(server.url.clone()), server: server.clone(), credentials }
    }
}

#[async_trait]
impl Backend for ModelBackend {
    fn prepare<'a>(
        &self,
        request: &'a Request,
        preparation: &Preparation<'_>,
    ) -> Result<Cow<'a, Request>, InvalidRequest> {
        request.for_api(self.server.api, preparation.instructions)
    }

    async fn call(&self, call: &mut Call<'_>) -> Result<Response, CallError> {
        self.generate(call).await
    }

    /// Asks for its models. Not every server lists them, so any answer but an outage will do.
    async fn discover(&self, options: CallOptions<'_>) -> Result<Option<Manifest>, AgentError> {
        let models = HttpTarget::new(self.server.models_url.clone());
        let connection = options.connect(&models).await?;
        let response = connection.get(self.credentials.headers(&HeaderMap::new())).await?;
        if response.status().is_server_error() && response.status() != StatusCode::NOT_IMPLEMENTED {
            return Err(response.refusal(&self.credentials.secrets, options.buffer()).await.0);
        }
        Ok(None)
    }
}
