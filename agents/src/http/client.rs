//! Connects to an endpoint and sends it a request.

use std::io::{IoSlice, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use pingora_core::connectors::TransportConnector;
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::v1::client::HttpSession;
use pingora_core::tls::{RootCertStore, load_platform_certs_incl_env_into_store};
use pingora_core::upstreams::peer::HttpPeer;
use pingora_core::utils::tls::{CertKey, WrappedX509, parse_x509};
use pingora_core::{Error, ErrorType};
use rustls::pki_types::CertificateDer;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout, timeout_at};
use usher_policies::backend::Timeouts;
use usher_policies::backend::tls::ClientTls;
use usher_protocol::{AgentError, Wait};

use super::idle::{Destination, IdleConnections};
use super::{HttpResponse, HttpTarget, certificate_fault};
use crate::http::next_timeout;

/// Node and uvicorn close an idle connection after five seconds. Closing first means that a
/// request is never written to a connection that the agent is about to drop.
pub(crate) const POOL_IDLE_TIME: Duration = Duration::from_secs(4);
/// How long to look for the refusal of an agent that hung up in the middle of a request.
const EARLY_REPLY_WAIT: Duration = Duration::from_millis(100);

/// Up to this size, one copy costs less than the extra writes that pieces would need.
const COPIED_WITH_HEAD: usize = 32 * 1024;

/// The system's certificate store could not be read.
#[derive(Debug, thiserror::Error)]
#[error("cannot load the trusted certificates; check SSL_CERT_FILE and SSL_CERT_DIR: {0}")]
pub struct NoTrustRoots(String);

/// The pool of connections to all agents.
pub struct Client {
    connector: TransportConnector,
    idle: Arc<IdleConnections>,
}

/// A connection on which nothing has been sent for this call yet.
pub struct Connection<'a> {
    client: &'a Client,
    lease: Lease<'a>,
    endpoint: &'a HttpTarget,
    tls: Option<&'a ClientTls>,
    timeouts: Timeouts,
    stream: Stream,
    is_reused: bool,
}

/// Where a connection goes back to.
pub(super) struct Lease<'a> {
    pub(super) idle: &'a Arc<IdleConnections>,
    pub(super) destination: Destination,
}

impl Lease<'_> {
    /// Returns the connection to the pool, if the exchange left it fit for another.
    pub(super) async fn release(self, mut session: Box<HttpSession>) {
        session.respect_keepalive();
        if let Some(stream) = Box::pin(session.reuse()).await {
            self.idle.put(self.destination, stream);
        }
    }
}

impl Client {
    /// A client that trusts the system's certificate store.
    pub fn new() -> Result<Self, NoTrustRoots> {
        // The connector panics if this fails, so find out first.
        load_platform_certs_incl_env_into_store(&mut RootCertStore::empty())
            .map_err(|error| NoTrustRoots(error.root_cause().to_string()))?;
        Ok(Self { connector: TransportConnector::new(None), idle: Arc::default() })
    }

    /// Closes the connections that have been idle for too long. It should be called now and then.
    pub fn close_idle(&self) {
        self.idle.close_expired();
    }

    /// Takes a pooled connection to `endpoint`, or opens one.
    pub async fn connect<'a>(
        &'a self,
        endpoint: &'a HttpTarget,
        timeouts: Timeouts,
    ) -> Result<Connection<'a>, AgentError> {
        self.connect_with(endpoint, None, timeouts).await
    }

    pub(super) async fn connect_with<'a>(
        &'a self,
        endpoint: &'a HttpTarget,
        tls: Option<&'a ClientTls>,
        timeouts: Timeouts,
    ) -> Result<Connection<'a>, AgentError> {
        let destination = |address| Destination {
            address,
            tls_name: endpoint.tls_name(),
            certificates: tls.map(|tls| tls.id),
        };
        let connection = |stream, destination, is_reused| {
            let lease = Lease { idle: &self.idle, destination };
            Connection { client: self, lease, endpoint, tls, timeouts, stream, is_reused }
        };
        if let Some(known) = endpoint.fresh_address().map(destination)
            && let Some(stream) = self.idle.take(&known)
        {
            return Ok(connection(stream, known, true));
        }
        // Boxed because a TLS handshake's state is large, and a call outlives it by minutes.
        let opened = timeout(timeouts.connect, Box::pin(self.open(endpoint, tls, timeouts))).await;
        let (stream, address) =
            opened.map_err(|_| AgentError::TimedOut(Wait::Connect, timeouts.connect))??;
        Ok(connection(stream, destination(address), false))
    }

    async fn open(
        &self,
        endpoint: &HttpTarget,
        tls: Option<&ClientTls>,
        timeouts: Timeouts,
    ) -> Result<(Stream, SocketAddr), AgentError> {
        let unknown_host = || AgentError::Unreachable("its host name was not found".to_owned());
        let addresses = endpoint.addresses().await.map_err(|_| unknown_host())?;
        let mut failure = None;
        for &address in addresses.iter() {
            let mut peer = peer(endpoint, tls, address);
            if addresses.len() > 1 {
                // An address that drops packets must leave time for the next.
                peer.options.connection_timeout = Some(timeouts.connect / 2);
            }
            match self.connector.new_stream(&*peer).await {
                Ok(stream) => {
                    endpoint.prefer(address);
                    return Ok((stream, address));
                }
                Err(error) => failure = Some(connect_error(&error, timeouts)),
            }
        }
        Err(failure.unwrap_or_else(unknown_host))
    }
}

fn peer(endpoint: &HttpTarget, tls: Option<&ClientTls>, address: SocketAddr) -> Box<HttpPeer> {
    let tls_name = endpoint.tls_name();
    let mut peer =
        Box::new(HttpPeer::new(address, tls_name.is_some(), tls_name.unwrap_or_default()));
    if let Some(ClientTls { authorities, identity, .. }) = tls {
        let wrap = |one: &CertificateDer<'_>| WrappedX509::new(one.to_vec(), parse_x509);
        peer.options.ca = authorities.as_ref().map(|all| all.iter().map(wrap).collect());
        peer.client_cert_key = identity.as_ref().map(|(chain, key)| {
            let chain = chain.iter().map(|one| one.to_vec()).collect();
            Arc::new(CertKey::new(chain, key.secret_der().to_vec()))
        });
    }
    peer
}

/// Callers read this, so it names the kind of failure and leaves out the address.
fn connect_error(error: &Error, timeouts: Timeouts) -> AgentError {
    if let Some(fault) = certificate_fault(error) {
        return fault;
    }
    AgentError::Unreachable(match error.root_etype() {
        ErrorType::ConnectTimedout => return AgentError::TimedOut(Wait::Connect, timeouts.connect),
        ErrorType::ConnectRefused => "the connection was refused".to_owned(),
        ErrorType::ConnectNoRoute => "there is no route to its host".to_owned(),
        ErrorType::InvalidCert | ErrorType::TLSHandshakeFailure => {
            "the TLS handshake failed".to_owned()
        }
        _ => "the connection failed".to_owned(),
    })
}

impl<'a> Connection<'a> {
    /// Posts `body`, given in pieces, and waits for the head of the answer.
    pub async fn post(
        self,
        headers: HeaderMap,
        body: &[Bytes],
    ) -> Result<HttpResponse<'a>, AgentError> {
        self.send("POST", headers, body).await
    }

    /// Asks for the endpoint's resource, and waits for the head of the answer.
    pub async fn get(self, headers: HeaderMap) -> Result<HttpResponse<'a>, AgentError> {
        self.send("GET", headers, &[]).await
    }

    async fn send(
        self,
        method: &str,
        headers: HeaderMap,
        body: &[Bytes],
    ) -> Result<HttpResponse<'a>, AgentError> {
        let (started, timeouts) = (Instant::now(), self.timeouts);
        let (deadline, wait, allowed) = next_timeout(timeouts, started, false);
        let answered = timeout_at(deadline, self.exchange(method, &headers, body)).await;
        let (session, lease) = answered.map_err(|_| AgentError::TimedOut(wait, allowed))??;
        HttpResponse::new(session, lease, timeouts, started)
    }

    /// The request is sent again only when it provably did not arrive whole.
    async fn exchange(
        mut self,
        method: &str,
        headers: &HeaderMap,
        body: &[Bytes],
    ) -> Result<(Box<HttpSession>, Lease<'a>), AgentError> {
        loop {
            let written = self.write(method, headers, body).await;
            let mut session = Box::new(HttpSession::new(self.stream));
            if written.is_ok() {
                return read_head(&mut session).await.map(|()| (session, self.lease));
            }
            match timeout(EARLY_REPLY_WAIT, read_head(&mut session)).await {
                Ok(Ok(())) => return Ok((session, self.lease)),
                Ok(Err(refusal @ AgentError::Unreachable(_))) => return Err(refusal),
                _ if !self.is_reused => {
                    return Err(AgentError::Unreachable(
                        "it hung up during the request".to_owned(),
                    ));
                }
                _ => {
                    self =
                        Box::pin(self.client.connect_with(self.endpoint, self.tls, self.timeouts))
                            .await?
                }
            }
        }
    }

    /// pingora's session would flush the head alone, which costs both sides a packet and a wake-up.
    async fn write(
        &mut self,
        method: &str,
        headers: &HeaderMap,
        mut body: &[Bytes],
    ) -> std::io::Result<()> {
        let length: usize = body.iter().map(Bytes::len).sum();
        let mut start = Vec::with_capacity(512 + length.min(COPIED_WITH_HEAD));
        let (path, host) = (self.endpoint.path_and_query(), self.endpoint.authority());
        let words = [method, " ", path, " HTTP/1.1\r\nhost: ", host, "\r\ncontent-length: "];
        words.iter().for_each(|word| start.extend_from_slice(word.as_bytes()));
        write!(start, "{length}\r\n")?;
        for (name, value) in headers {
            [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"]
                .iter()
                .for_each(|part| start.extend_from_slice(part));
        }
        start.extend_from_slice(b"accept-encoding: identity\r\n\r\n");
        while let [piece, rest @ ..] = body
            && start.len() + piece.len() <= COPIED_WITH_HEAD
        {
            start.extend_from_slice(piece);
            body = rest;
        }
        if body.is_empty() {
            self.stream.write_all(&start).await?;
            return self.stream.flush().await;
        }
        let pieces = [&start[..]].into_iter().chain(body.iter().map(|piece| &piece[..]));
        let mut pieces: Vec<_> = pieces.map(IoSlice::new).collect();
        let mut unwritten = &mut pieces[..];
        while !unwritten.is_empty() {
            match self.stream.write_vectored(unwritten).await? {
                0 => return Err(std::io::ErrorKind::WriteZero.into()),
                written => IoSlice::advance_slices(&mut unwritten, written),
            }
        }
        self.stream.flush().await
    }
}

async fn read_head(session: &mut HttpSession) -> Result<(), AgentError> {
    loop {
        session.read_response().await.map_err(|error| match error.etype() {
            ErrorType::InvalidHTTPHeader => AgentError::Unusable("it is not HTTP".to_owned()),
            _ => certificate_fault(&*error).unwrap_or(AgentError::Cut),
        })?;
        if !session.get_status().is_some_and(|status| status.is_informational()) {
            return Ok(());
        }
    }
}
