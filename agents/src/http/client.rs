//! Connects to an endpoint and sends it a request.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, header};
use pingora_core::connectors::ConnectorOptions;
use pingora_core::connectors::http::v1::Connector;
use pingora_core::protocols::http::v1::client::HttpSession;
use pingora_core::tls::{RootCertStore, load_platform_certs_incl_env_into_store};
use pingora_core::upstreams::peer::HttpPeer;
use pingora_core::{Error, ErrorType};
use pingora_http::RequestHeader;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Endpoint, Response, Timeouts};
use crate::{AgentError, Wait};

const POOL_SIZE: usize = 1024;
/// Node and uvicorn close an idle connection after five seconds. Closing first means that a
/// request is never written to a connection that the agent is about to drop.
const POOL_IDLE_TIME: Duration = Duration::from_secs(4);
/// How long to look for the refusal of an agent that hung up in the middle of a request.
const EARLY_REPLY_WAIT: Duration = Duration::from_millis(100);

/// The system's certificate store could not be read.
#[derive(Debug, thiserror::Error)]
#[error("cannot load the trusted certificates; check SSL_CERT_FILE and SSL_CERT_DIR: {0}")]
pub struct NoTrustRoots(String);

/// The pool of connections to all agents.
pub struct Client {
    connector: Connector,
}

/// A connection on which nothing has been sent for this call yet.
pub struct Connection<'a> {
    client: &'a Client,
    endpoint: &'a Endpoint,
    pub(super) timeouts: Timeouts,
    pub(super) session: Box<HttpSession>,
    peer: Box<HttpPeer>,
    reused: bool,
}

impl Client {
    /// A client that trusts the system's certificate store.
    pub fn new() -> Result<Self, NoTrustRoots> {
        // The connector panics if this fails, so find out first.
        load_platform_certs_incl_env_into_store(&mut RootCertStore::empty())
            .map_err(|error| NoTrustRoots(error.root_cause().to_string()))?;
        Ok(Self { connector: Connector::new(Some(ConnectorOptions::new(POOL_SIZE))) })
    }

    /// Takes a pooled connection to `endpoint`, or opens one.
    pub async fn connect<'a>(
        &'a self,
        endpoint: &'a Endpoint,
        timeouts: Timeouts,
    ) -> Result<Connection<'a>, AgentError> {
        // Boxed because a TLS handshake's state is large, and a call outlives it by minutes.
        timeout(timeouts.connect, Box::pin(self.try_each_address(endpoint, timeouts)))
            .await
            .map_err(|_| AgentError::TimedOut(Wait::Connect, timeouts.connect))?
    }

    async fn try_each_address<'a>(
        &'a self,
        endpoint: &'a Endpoint,
        timeouts: Timeouts,
    ) -> Result<Connection<'a>, AgentError> {
        let unknown_host = || AgentError::Unreachable("its host name was not found".to_owned());
        let addresses = endpoint.addresses().await.map_err(|_| unknown_host())?;
        let mut failure = None;
        for &address in addresses.iter() {
            let tls_name = endpoint.tls_name();
            let mut peer =
                Box::new(HttpPeer::new(address, tls_name.is_some(), tls_name.unwrap_or_default()));
            if addresses.len() > 1 {
                // An address that drops packets must leave time for the next.
                peer.options.connection_timeout = Some(timeouts.connect / 2);
            }
            match self.connector.get_http_session(&*peer).await {
                Ok((session, reused)) => {
                    if failure.is_some() {
                        endpoint.prefer(address);
                    }
                    let session = Box::new(session);
                    return Ok(Connection {
                        client: self,
                        endpoint,
                        timeouts,
                        session,
                        peer,
                        reused,
                    });
                }
                Err(error) => failure = Some(connect_error(&error, timeouts)),
            }
        }
        Err(failure.unwrap_or_else(unknown_host))
    }
}

/// Callers read this, so it names the kind of failure and leaves out the address.
fn connect_error(error: &Error, timeouts: Timeouts) -> AgentError {
    AgentError::Unreachable(match error.root_etype() {
        ErrorType::ConnectTimedout => return AgentError::TimedOut(Wait::Connect, timeouts.connect),
        ErrorType::ConnectRefused => "the connection was refused".to_owned(),
        ErrorType::ConnectNoRoute => "there is no route to its host".to_owned(),
        ErrorType::InvalidCert | ErrorType::TLSHandshakeFailure => {
            format!("the TLS handshake failed ({})", error.root_cause())
        }
        _ => "the connection failed".to_owned(),
    })
}

impl<'a> Connection<'a> {
    /// Posts `body`, given in pieces, and waits for the head of the answer.
    pub async fn post(
        mut self,
        headers: HeaderMap,
        body: &[Bytes],
    ) -> Result<Response<'a>, AgentError> {
        let started = Instant::now();
        let (wait, allowed) = if self.timeouts.first_byte <= self.timeouts.total {
            (Wait::FirstByte, self.timeouts.first_byte)
        } else {
            (Wait::Total, self.timeouts.total)
        };
        let exchange = async {
            // The request is sent again only when it provably did not arrive whole.
            while self.write(&headers, body).await.is_err() {
                if let Ok(Ok(())) = timeout(EARLY_REPLY_WAIT, self.read_head()).await {
                    return Ok(());
                }
                if !self.reused {
                    return Err(AgentError::Unreachable(
                        "it hung up during the request".to_owned(),
                    ));
                }
                self = self.client.connect(self.endpoint, self.timeouts).await?;
            }
            self.read_head().await
        };
        timeout_at(started + allowed, exchange)
            .await
            .map_err(|_| AgentError::TimedOut(wait, allowed))??;
        Response::new(self, started)
    }

    async fn write(&mut self, headers: &HeaderMap, body: &[Bytes]) -> pingora_core::Result<()> {
        let path = self.endpoint.path_and_query().as_bytes();
        let mut head = RequestHeader::build_no_case(Method::POST, path, Some(headers.len() + 3))?;
        head.insert_header(header::HOST, self.endpoint.authority())?;
        head.insert_header(header::CONTENT_LENGTH, body.iter().map(Bytes::len).sum::<usize>())?;
        head.insert_header(header::ACCEPT_ENCODING, "identity")?;
        for (name, value) in headers {
            head.append_header(name, value)?;
        }
        self.session.write_request_header(Box::new(head)).await?;
        for piece in body {
            self.session.write_body(piece).await?;
        }
        self.session.finish_body().await.map(drop)
    }

    async fn read_head(&mut self) -> Result<(), AgentError> {
        loop {
            self.session.read_response().await.map_err(|error| match error.etype() {
                ErrorType::InvalidHTTPHeader => AgentError::Unusable("it is not HTTP".to_owned()),
                _ => AgentError::Cut,
            })?;
            if !self.session.get_status().is_some_and(|status| status.is_informational()) {
                return Ok(());
            }
        }
    }

    /// Returns the connection to the pool, if the exchange left it fit for another.
    pub(super) async fn release(self) {
        let Self { client, session, peer, .. } = self;
        client.connector.release_http_session(*session, &*peer, Some(POOL_IDLE_TIME)).await;
    }
}
