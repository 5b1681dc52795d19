//! Sends a recorded request down the path again, with nobody waiting for its answer.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use usher_agents::buffer::Buffer;

use super::{CallerLeft, Context, Downstream, Endpoint, Error, Exchange};
use crate::front::chat::chat;

/// Returns the new request's id and status. It is limited and charged like any other.
pub(crate) async fn resend(context: Context<'_>, body: Bytes) -> (Arc<str>, StatusCode) {
    let mut recorded = Recorded(body);
    let mut exchange = Exchange::new(context, Endpoint::Resend, &mut recorded);
    let result = chat(context, &mut exchange).await;
    (Arc::clone(exchange.id()), exchange.conclude(result).await)
}

struct Recorded(Bytes);

#[async_trait]
impl Downstream for Recorded {
    async fn read_body(&mut self, mut buffer: Buffer) -> Result<Bytes, Error> {
        buffer.push(self.0.clone())?;
        Ok(buffer.finish())
    }

    async fn start(
        &mut self,
        _: StatusCode,
        _: HeaderMap,
        _: Option<usize>,
    ) -> Result<(), CallerLeft> {
        Ok(())
    }

    async fn write(&mut self, _: Bytes, _: bool) -> Result<(), CallerLeft> {
        Ok(())
    }

    async fn closed(&mut self) {
        std::future::pending().await
    }
}
