//! The seam in the middle of the gateway: one step that a request passes through.

use async_trait::async_trait;
use usher_agents::{FrameStream, Response};

use crate::exchange::OUT_OF_ORDER;
use crate::{Error, Exchange};

/// The frames of an answer, and then its end.
pub type ResponseStream<'a> = FrameStream<'a, Result<Response, Error>>;

#[async_trait]
pub trait Stage: Sync {
    /// Whether this request has a use for it. If not, it is skipped at no cost.
    fn applies(&self, _exchange: &Exchange<'_>) -> bool {
        true
    }

    /// Does its own work before or after `next`, or answers in its place.
    async fn call(&self, exchange: &mut Exchange<'_>, next: Next<'_>) -> Result<Response, Error>;
}

/// The stages that are still to come.
#[derive(Clone, Copy)]
pub struct Next<'a>(pub &'a [&'a dyn Stage]);

impl<'a> Next<'a> {
    /// Runs them. Their frames go straight to whoever reads this exchange's.
    pub async fn run(self, exchange: &mut Exchange<'_>) -> Result<Response, Error> {
        let position =
            self.0.iter().position(|stage| stage.applies(exchange)).ok_or(OUT_OF_ORDER)?;
        self.0[position].call(exchange, Next(&self.0[position + 1..])).await
    }

    /// Runs them for a stage that reads their frames. It passes those on through a clone of
    /// `exchange.frames` that it took before.
    pub fn stream<'x>(self, exchange: &'x mut Exchange<'_>) -> ResponseStream<'x>
    where
        'a: 'x,
    {
        FrameStream::new(|frames| async move {
            let outer = std::mem::replace(&mut exchange.frames, frames);
            let result = self.run(exchange).await;
            exchange.frames = outer;
            result
        })
    }
}
