//! Where a reply's bytes go.

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use tokio::sync::mpsc;
use usher_pipeline::Error;

use crate::downstream::Downstream;

pub(crate) enum Chunk {
    /// With the body's length, unless that is streamed.
    Head(StatusCode, HeaderMap, Option<usize>),
    Body {
        bytes: Bytes,
        is_last: bool,
    },
}

pub(super) enum Sink<'a> {
    Caller(&'a mut Downstream),
    /// To whichever request is attached to a job. While none is, the bytes are dropped.
    Detached(mpsc::Sender<Chunk>),
}

impl Sink<'_> {
    pub(super) async fn send(&mut self, chunk: Chunk) -> Result<(), Error> {
        match (self, chunk) {
            (Self::Caller(caller), Chunk::Head(status, headers, length)) => {
                caller.start(status, headers, length).await
            }
            (Self::Caller(caller), Chunk::Body { bytes, is_last }) => {
                caller.write(bytes, is_last).await
            }
            (Self::Detached(output), chunk) => output.send(chunk).await.or(Ok(())),
        }
    }

    /// Resolves when the caller hangs up, which a detached job never learns. It is safe to cancel.
    pub(super) async fn closed(&mut self) {
        match self {
            Self::Caller(caller) => caller.closed().await,
            Self::Detached(_) => std::future::pending().await,
        }
    }
}
