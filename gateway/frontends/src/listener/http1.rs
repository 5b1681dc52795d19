//! An HTTP/1.1 connection: one request after another.

use std::pin::pin;
use std::time::Duration;

use pingora_core::ErrorType;
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::ServerSession;
use tokio::time::timeout;

use super::Listener;
use super::standing::Standing;
use crate::downstream::Peer;

pub(super) async fn serve(
    listener: &Listener,
    mut stream: Stream,
    mut peer: Peer,
    mut standing: Standing,
) {
    let mut read_ahead = None;
    loop {
        let mut http = Box::new(ServerSession::new_http1(stream));
        // Otherwise any byte after a body, even a stray line end, reads as the caller leaving.
        http.set_pipelining_enabled(true);
        read_ahead.into_iter().for_each(|bytes| http.set_pipelined_prefix(bytes));
        if !read_head(listener, &mut http, &mut standing).await {
            return;
        }
        peer.is_one_too_many = standing.is_excess();
        let Some(next) = listener.answer(http, &peer).await else { return };
        (stream, read_ahead) = next;
        standing = Standing::used();
    }
}

/// One deadline covers the whole head, so dripping it byte by byte buys no time.
async fn read_head(listener: &Listener, http: &mut ServerSession, standing: &mut Standing) -> bool {
    http.set_read_timeout(None);
    let read = listener.await_caller(standing, pin!(http.read_request())).await;
    match read {
        Some(Ok(has_request)) => has_request,
        // The error itself quotes the headers, so it is never logged.
        Some(Err(error)) if *error.etype() == ErrorType::InvalidHTTPHeader => {
            drop(timeout(Duration::from_secs(1), http.respond_error(400)).await);
            false
        }
        _ => false,
    }
}
