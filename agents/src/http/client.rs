//! Connects to an endpoint, or finds a connection to it that is open.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use pingora_core::connectors::TransportConnector;
use pingora_core::protocols::{ALPN, Stream};
use pingora_core::tls::{RootCertStore, load_platform_certs_incl_env_into_store};
use pingora_core::upstreams::peer::HttpPeer;
use pingora_core::utils::tls::{CertKey, WrappedX509, parse_x509};
use pingora_core::{Error, ErrorType};
use rustls::pki_types::CertificateDer;
use tokio::time::timeout;
use usher_policies::backend::Timeouts;
use usher_policies::backend::tls::ClientTls;
use usher_protocol::{AgentError, Wait};

use super::connection::{Carrier, Lease};
use super::http2::SharedConnections;
use super::idle::{Destination, IdleConnections};
use super::proxy::Proxy;
use super::{Connection, HttpTarget, certificate_fault};

/// Node and uvicorn close an idle connection after five seconds. Closing first means that a
/// request is never written to a connection that the agent is about to drop.
pub(crate) const POOL_IDLE_TIME: Duration = Duration::from_secs(4);

/// The system's certificate store could not be read.
#[derive(Debug, thiserror::Error)]
#[error("cannot load the trusted certificates; check SSL_CERT_FILE and SSL_CERT_DIR: {0}")]
pub struct NoTrustRoots(String);

/// The pool of connections to all agents.
pub struct Client {
    connector: TransportConnector,
    idle: Arc<IdleConnections>,
    shared: SharedConnections,
}

impl Client {
    /// A client that trusts the system's certificate store.
    pub fn new() -> Result<Self, NoTrustRoots> {
        // The connector panics if this fails, so find out first.
        load_platform_certs_incl_env_into_store(&mut RootCertStore::empty())
            .map_err(|error| NoTrustRoots(error.root_cause().to_string()))?;
        Ok(Self {
            connector: TransportConnector::new(None),
            idle: Arc::default(),
            shared: SharedConnections::default(),
        })
    }

    /// Closes the connections that have been idle for too long. It should be called now and then.
    pub fn close_idle(&self) {
        self.idle.close_expired();
        self.shared.close_expired();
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
            tls_authority: endpoint.has_tls().then(|| endpoint.authority().to_owned()),
            certificates: tls.map(|tls| tls.id),
        };
        let http1 = |stream, destination, is_reused| Carrier::Http1 {
            stream,
            lease: Lease { idle: &self.idle, destination },
            is_reused,
        };
        let connection = |carrier| Connection { client: self, endpoint, tls, timeouts, carrier };
        let known = endpoint.fresh_address().map(destination);
        if let Some(known) = known.clone()
            && let Some(stream) = self.idle.take(&known)
        {
            return Ok(connection(http1(stream, known, true)));
        }
        let opening = async {
            if let Some(known) = known.filter(|_| endpoint.has_tls())
                && let Some(stream) = self.shared.take(&known).await
            {
                return Ok(Carrier::Http2(stream));
            }
            let (stream, address) = self.open(endpoint, tls, timeouts).await?;
            match stream.selected_alpn_proto() {
                Some(ALPN::H2) => {
                    self.shared.add(destination(address), stream).await.map(Carrier::Http2)
                }
                _ => Ok(http1(stream, destination(address), false)),
            }
        };
        // Boxed because a TLS handshake's state is large, and a call outlives it by minutes.
        let opened = timeout(timeouts.connect, Box::pin(opening)).await;
        opened.map_err(|_| AgentError::TimedOut(Wait::Connect, timeouts.connect))?.map(connection)
    }

    async fn open(
        &self,
        endpoint: &HttpTarget,
        tls: Option<&ClientTls>,
        timeouts: Timeouts,
    ) -> Result<(Stream, SocketAddr), AgentError> {
        endpoint.proxy().map_or(Ok(()), Proxy::check)?;
        let whose = if endpoint.proxy().is_some() { "its proxy's" } else { "its" };
        let unknown_host = || AgentError::Unreachable(format!("{whose} host name was not found"));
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
                Err(error) => failure = Some(connect_error(&error, endpoint, timeouts)),
            }
        }
        Err(failure.unwrap_or_else(unknown_host))
    }
}

fn peer(endpoint: &HttpTarget, tls: Option<&ClientTls>, address: SocketAddr) -> Box<HttpPeer> {
    let tls_name = endpoint.tls_name();
    let mut peer =
        Box::new(HttpPeer::new(address, tls_name.is_some(), tls_name.unwrap_or_default()));
    if endpoint.has_tls() {
        peer.options.alpn = ALPN::H2H1;
        peer.options.custom_l4 = endpoint.proxy().map(|proxy| proxy.tunnel_to(endpoint.url()) as _);
    }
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
fn connect_error(error: &Error, endpoint: &HttpTarget, timeouts: Timeouts) -> AgentError {
    if let Some(fault) = certificate_fault(error) {
        return fault;
    }
    AgentError::Unreachable(match error.root_etype() {
        ErrorType::ConnectTimedout => return AgentError::TimedOut(Wait::Connect, timeouts.connect),
        ErrorType::ConnectProxyFailure => {
            format!("its proxy {}", error.context.as_ref().map_or("failed", |cause| cause.as_str()))
        }
        ErrorType::ConnectRefused if endpoint.proxy().is_some() => {
            "its proxy refused the connection".to_owned()
        }
        ErrorType::ConnectRefused => "the connection was refused".to_owned(),
        ErrorType::ConnectNoRoute => "there is no route to its host".to_owned(),
        ErrorType::InvalidCert | ErrorType::TLSHandshakeFailure => {
            "the TLS handshake failed".to_owned()
        }
        _ => "the connection failed".to_owned(),
    })
}
