//! The proxy that the environment names for an agent.

use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderValue, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use percent_encoding::percent_decode_str;
use pingora_core::connectors::L4Connect;
use pingora_core::protocols::l4::socket::SocketAddr;
use pingora_core::protocols::l4::stream::Stream;
use pingora_core::{Error, ErrorType};
use tower_service::Service;
use url::Url;
use usher_policies::backend::AgentUrl;
use usher_protocol::AgentError;

#[derive(Debug)]
pub(super) struct Proxy {
    /// Without its credentials.
    url: Url,
    pub(super) authorization: Option<HeaderValue>,
}

impl Proxy {
    pub(super) fn for_url(agent: &AgentUrl) -> Option<Self> {
        let mut url = usher_proxy::proxy_for(agent.expose())?;
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let encoded = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&login)));
        let mut authorization =
            HeaderValue::try_from(format!("Basic {encoded}")).ok().filter(|_| login != ":");
        authorization.iter_mut().for_each(|value| value.set_sensitive(true));
        _ = url.set_username("").and(url.set_password(None));
        Some(Self { url, authorization })
    }

    pub(super) fn url(&self) -> &Url {
        &self.url
    }

    pub(super) fn check(&self) -> Result<(), AgentError> {
        let cause = "its proxy's URL must start with http://; see HTTPS_PROXY and NO_PROXY";
        (self.url.scheme() == "http")
            .then_some(())
            .ok_or_else(|| AgentError::Unreachable(cause.to_owned()))
    }

    /// What pingora starts TLS with `agent` over.
    pub(super) fn tunnel_to(&self, agent: &AgentUrl) -> Arc<TunnelTo> {
        Arc::new(TunnelTo { origin: agent.to_string(), authorization: self.authorization.clone() })
    }
}

#[derive(Debug)]
pub(super) struct TunnelTo {
    origin: String,
    authorization: Option<HeaderValue>,
}

#[async_trait]
impl L4Connect for TunnelTo {
    async fn connect(&self, proxy: &SocketAddr) -> pingora_core::Result<Stream> {
        let failure = |cause: String| Error::explain(ErrorType::ConnectProxyFailure, cause);
        let parse =
            |url: &str| url.parse::<Uri>().map_err(|_| failure("has no valid URL".to_owned()));
        let mut tunnel = Tunnel::new(parse(&format!("http://{proxy}"))?, HttpConnector::new());
        if let Some(authorization) = &self.authorization {
            tunnel = tunnel.with_auth(authorization.clone());
        }
        let opened = tunnel.call(parse(&self.origin)?).await;
        Ok(opened
            .map_err(|cause| failure(format!("opened no tunnel ({cause})")))?
            .into_inner()
            .into())
    }
}
