//! Any JSON service, called and read by the policy's templates.

mod reader;
mod request;

use std::borrow::Cow;
use std::pin::pin;
use std::sync::Arc;

use async_trait::async_trait;
use http::{HeaderValue, header};
use usher_policies::backend::{AgentCredentials, HttpService};
use usher_protocol::value::Edit;
use usher_protocol::{AgentError, Delta, InvalidRequest, Manifest, Request, Wire};

use self::reader::{Framing, Reader};
use self::request::Filled;
use crate::http::{CallOptions, HttpResponse, HttpTarget};
use crate::{Backend, Call, CallError, Frame, Interrupt, Preparation, Response};

pub(crate) struct JsonServiceBackend {
    service: Arc<HttpService>,
    target: HttpTarget,
    credentials: Arc<AgentCredentials>,
}

impl JsonServiceBackend {
    pub(crate) fn new(service: &Arc<HttpService>, credentials: Arc<AgentCredentials>) -> Self {
        Self {
            target: HttpTarget::new(service.url.clone()),
            service: Arc::clone(service),
            credentials,
        }
    }

    async fn read(
        &self,
        mut response: HttpResponse<'_>,
        reader: &mut Reader<'_>,
        call: &mut Call<'_>,
    ) -> Result<(), CallError> {
        let mut buffer = call.options.buffer();
        let Some(mut framing) = Framing::of(response.content_type(), buffer.limit() as usize)
        else {
            let is_json = response.content_type().ends_with("json");
            let body = outlasting_caller(call, response.collect_to_decode(buffer)).await?;
            return Ok(reader.read_whole(&body, is_json)?);
        };
        loop {
            response.set_has_content(reader.held_bytes() > 0);
            let bytes = call.wait(response.chunk()).await?;
            framing.push(bytes.as_deref(), reader)?;
            let held = (reader.held_bytes() + framing.pending()) as u64;
            buffer.count(held).map_err(AgentError::from)?;
            pass_on(reader, call).await?;
            if bytes.is_none() || reader.has_ended() {
                response.recycle();
                return Ok(());
            }
        }
    }
}

/// A service finishes and bills a whole answer, so that is awaited even if its caller leaves.
async fn outlasting_caller<T>(
    call: &Call<'_>,
    work: impl Future<Output = Result<T, AgentError>>,
) -> Result<T, CallError> {
    let mut work = pin!(work);
    match call.cancellation.wait(&mut work).await {
        Err(left @ Interrupt::CallerLeft) => {
            Ok(call.cancellation.wait_without_caller(work).await.ok_or(left)??)
        }
        done => Ok(done??),
    }
}

async fn pass_on(reader: &mut Reader<'_>, call: &mut Call<'_>) -> Result<(), Interrupt> {
    let parts = reader.take_new_parts();
    parts.iter().for_each(|part| call.meter.saw_part(part));
    for part in parts.into_iter().filter(|_| call.original.stream) {
        call.frames.send(Frame::Delta(Delta::part(part))).await?;
    }
    Ok(())
}

#[async_trait]
impl Backend for JsonServiceBackend {
    fn prepare<'a>(
        &self,
        request: &'a Request,
        preparation: &Preparation<'_>,
    ) -> Result<Cow<'a, Request>, InvalidRequest> {
        request::prepare(&self.service, request, preparation).map(Cow::Owned)
    }

    async fn call(&self, call: &mut Call<'_>) -> Result<Response, CallError> {
        let Wire::Http(values) = &call.request.wire else {
            return Err(AgentError::Unreachable(
                "the request was not prepared for HTTP".to_owned(),
            )
            .into());
        };
        let filled = Filled::new(&self.service, values)
            .map_err(|invalid| AgentError::Unreachable(invalid.message))?;
        let connection = call.wait(call.options.connect(&self.target)).await?;
        call.open(false).await?;

        let mut headers = std::mem::take(&mut call.headers);
        headers.extend(filled.headers);
        headers.entry(header::ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        if filled.body.is_none() {
            headers.remove(header::CONTENT_TYPE);
        }
        let body = Vec::from_iter(filled.body.map(|body| body.to_string().into()));
        let sending = connection.send(&self.service.method, &filled.path, headers, &body);
        let response = outlasting_caller(call, sending).await?;
        let secrets = &self.credentials.secrets;
        if !response.status().is_success() {
            return Err(response.refusal(secrets, call.options.buffer()).await.0.into());
        }

        let mut reader = Reader::new(&self.service.reply, secrets);
        self.read(response, &mut reader, call).await?;
        let answer = reader.finish();
        // Whatever becomes of the answer, the service has counted its work.
        let passed = pass_on(&mut reader, call).await;
        call.meter.end_with(reader.input_tokens, reader.output_tokens);
        passed?;
        call.affinity.context =
            reader.conversation.or(values.text("conversation").map(str::to_owned));
        Ok(answer?.into())
    }

    /// Any request might be work, so it is only connected to.
    async fn discover(&self, options: CallOptions<'_>) -> Result<Option<Manifest>, AgentError> {
        options.connect(&self.target).await.map(|_| None)
    }
}
