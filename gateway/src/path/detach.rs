//! Runs the rest of a request in a task of its own, so that it goes on if its caller leaves.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use tokio::sync::{Mutex, mpsc};
use usher_agents::buffer::Buffer;

use super::{CallerLeft, Context, Downstream, Error, Exchange};

/// Few, so that a slow caller holds the work back as it would on its own connection.
const FRAMES_IN_FLIGHT: usize = 4;

#[async_trait]
pub(crate) trait Job: Send + 'static {
    async fn run(self, context: Context<'_>, exchange: &mut Exchange<'_>) -> Result<(), Error>;
}

pub(crate) enum Frame {
    Head(StatusCode, HeaderMap, Option<usize>),
    Body(Bytes, bool),
}

/// What a job writes. While nobody holds this, it is thrown away.
pub(crate) type Reply = Mutex<mpsc::Receiver<Frame>>;

/// Returns once the reply is out, or the caller has left. The job concludes the request.
pub(crate) async fn detach(
    context: Context<'_>,
    exchange: &mut Exchange<'_>,
    job: impl Job,
) -> Result<(), Error> {
    detach_with(context, exchange, |_| job).await
}

/// The same for a job that may hand its reply to a later request.
pub(crate) async fn detach_with<J: Job>(
    context: Context<'_>,
    exchange: &mut Exchange<'_>,
    job: impl FnOnce(Weak<Reply>) -> J,
) -> Result<(), Error> {
    let detached = &context.gateway.detached;
    if detached.len() >= context.snapshot.policy.edge.max_connections {
        return Err(Error::Unavailable("the gateway is running as many tasks as it may"));
    }
    let (sender, frames) = mpsc::channel(FRAMES_IN_FLIGHT);
    let reply = Arc::new(Mutex::new(frames));
    let job = job(Arc::downgrade(&reply));
    let (gateway, snapshot) = (Arc::clone(context.gateway), Arc::clone(context.snapshot));
    let (headers, (progress, _)) = (context.headers.clone(), exchange.hand_over());
    detached.spawn(async move {
        let context = Context {
            gateway: &gateway,
            snapshot: &snapshot,
            headers: &headers,
            on_behalf_of: None,
        };
        let mut relay = Relay(sender);
        let mut exchange = Exchange::resume(context, progress, &mut relay);
        let result = job.run(context, &mut exchange).await;
        exchange.conclude(result).await;
    });
    attach(&reply, exchange).await
}

/// Gives the caller a job's reply, in place of any of its own.
pub(crate) async fn attach(reply: &Reply, exchange: &mut Exchange<'_>) -> Result<(), Error> {
    let (caller, mut frames) = (exchange.hand_over().1, reply.lock().await);
    loop {
        let frame = tokio::select! {
            frame = frames.recv() => frame,
            () = caller.closed() => None,
        };
        match frame.ok_or(CallerLeft)? {
            Frame::Head(status, headers, length) => caller.start(status, headers, length).await?,
            Frame::Body(bytes, true) => return Ok(caller.write(bytes, true).await?),
            Frame::Body(bytes, false) => caller.write(bytes, false).await?,
        }
    }
}

/// A caller that never leaves. Once the real one has, what is written goes nowhere.
struct Relay(mpsc::Sender<Frame>);

#[async_trait]
impl Downstream for Relay {
    async fn read_body(&mut self, buffer: Buffer) -> Result<Bytes, Error> {
        Ok(buffer.finish())
    }

    async fn start(
        &mut self,
        status: StatusCode,
        headers: HeaderMap,
        length: Option<usize>,
    ) -> Result<(), CallerLeft> {
        drop(self.0.send(Frame::Head(status, headers, length)).await);
        Ok(())
    }

    async fn write(&mut self, bytes: Bytes, is_last: bool) -> Result<(), CallerLeft> {
        drop(self.0.send(Frame::Body(bytes, is_last)).await);
        Ok(())
    }

    async fn closed(&mut self) {
        std::future::pending().await
    }
}
