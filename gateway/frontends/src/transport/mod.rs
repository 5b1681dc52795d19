//! What both listeners do with a new connection: the TLS handshake, and the choice of HTTP version.

mod tls;

use pingora_core::protocols::l4::stream::Stream as Socket;
use pingora_core::protocols::{ALPN, Peek, Ssl, Stream};
use usher_pipeline::credentials::ClientCertificate;

pub use self::tls::{Listeners, Tls};

/// The requests that one HTTP/2 connection may have at once.
pub const MAX_STREAMS: u32 = 100;
/// One HTTP/2 request's headers, once they are decompressed.
pub const MAX_HEADER_BYTES: u32 = 64 * 1024;
/// How HTTP/2's preface starts. The method is reserved, so no HTTP/1.1 request starts so.
const PREFACE_START: [u8; 4] = *b"PRI ";

/// A connection that is ready for HTTP.
pub struct Opened {
    pub stream: Stream,
    pub is_http2: bool,
    pub certificate: Option<ClientCertificate>,
}

/// Waits for as long as the peer takes, so it needs a timeout.
pub async fn open(mut socket: Box<Socket>, tls: Option<&Tls>) -> Option<Opened> {
    let Some(tls) = tls else {
        let mut start = [0; PREFACE_START.len()];
        socket.try_peek(&mut start).await.ok()?;
        return Some(Opened {
            stream: socket,
            is_http2: start == PREFACE_START,
            certificate: None,
        });
    };
    // Boxed, since a handshake's state is large and the connection outlives it.
    let stream = Box::pin(tls.acceptor().tls_handshake(*socket)).await;
    // Anyone can cause this at any rate, so it is no warning.
    let stream =
        stream.inspect_err(|error| tracing::debug!(%error, "TLS handshake failed")).ok()?;
    let presented = stream.get_ssl().and_then(|session| session.peer_certificate_der());
    Some(Opened {
        certificate: presented.and_then(ClientCertificate::read),
        is_http2: matches!(stream.selected_alpn_proto(), Some(ALPN::H2)),
        stream: Box::new(stream),
    })
}
