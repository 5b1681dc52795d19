//! The seam towards callers: what a protocol must provide, and the paths at which it is served.

use async_trait::async_trait;
use http::{HeaderMap, Method, Uri};
use percent_encoding::percent_decode_str;
use usher_pipeline::credentials::ClientCertificate;
use usher_pipeline::{Context, Error, RequestKind, identify};
use usher_policies::Identity;

use crate::callers::CallerShares;
use crate::reply::{ErrorFormat, Reply};

/// A2A's card and MCP's metadata.
pub(crate) const DISCOVERY: RequestKind = RequestKind::new("discovery", "HTTP");

#[async_trait]
pub(crate) trait Frontend: Send + Sync {
    /// How its callers are told of an error.
    fn error_format(&self) -> ErrorFormat {
        ErrorFormat::default()
    }

    /// Answers one request. An error that it returns is written for it, even in mid-stream.
    async fn serve(&self, head: &Head<'_>, reply: &mut Reply<'_>) -> Result<(), Error>;
}

/// A request whose body has not been read.
pub(crate) struct Head<'a> {
    pub(crate) context: Context<'a>,
    pub(crate) method: Method,
    pub(crate) uri: Uri,
    /// What follows the route's own path, such as an agent's name.
    pub(crate) name: Option<String>,
    /// The one that the caller showed in its TLS handshake.
    pub(crate) certificate: Option<&'a ClientCertificate>,
    pub(crate) shares: &'a CallerShares,
}

impl Head<'_> {
    /// From here on, the request counts against its caller's shares.
    pub(crate) async fn identify(&self, reply: &mut Reply<'_>) -> Result<Identity, Error> {
        let identity = identify(self.context, self.certificate, reply.log()).await?;
        let most = self.context.snapshot.policy.edge.max_connections;
        let place = self.shares.admit(identity.name(), most).await;
        let place = place.inspect_err(|_| reply.log().add_header("connection", "close"))?;
        reply.belong_to(identity.name(), place);
        Ok(identity)
    }

    /// `HEAD` is served as `GET`.
    pub(crate) fn method_name(&self) -> &str {
        if self.method == Method::HEAD { "GET" } else { self.method.as_str() }
    }
}

pub(crate) enum Path {
    Exact(&'static str),
    /// This path, and all that lies under it.
    Under(&'static str),
    /// Those for which this returns something, as [`under`] does.
    Matching(fn(&str) -> Option<Option<String>>),
}

/// If `path` is `base` or lies under it, the name that follows.
pub(crate) fn under(base: &str, path: &str) -> Option<Option<String>> {
    match path.strip_prefix(base)? {
        "" => Some(None),
        rest => Some(Some(percent_decode_str(rest.strip_prefix('/')?).decode_utf8_lossy().into())),
    }
}

pub(crate) struct Route {
    path: Path,
    /// A header that the request must have.
    header: Option<&'static str>,
    /// `None` if the frontend checks the method itself.
    pub(crate) method: Option<&'static str>,
    /// Whether its replies are the same for every caller.
    pub(crate) is_public: bool,
    pub(crate) kind: RequestKind,
    pub(crate) frontend: Box<dyn Frontend>,
}

impl Route {
    pub(crate) fn any(path: Path, kind: RequestKind, frontend: impl Frontend + 'static) -> Self {
        Self {
            path,
            header: None,
            method: None,
            is_public: false,
            kind,
            frontend: Box::new(frontend),
        }
    }

    pub(crate) fn get(path: Path, kind: RequestKind, frontend: impl Frontend + 'static) -> Self {
        Self { method: Some("GET"), ..Self::any(path, kind, frontend) }
    }

    pub(crate) fn post(path: Path, kind: RequestKind, frontend: impl Frontend + 'static) -> Self {
        Self { method: Some("POST"), ..Self::any(path, kind, frontend) }
    }

    pub(crate) fn public(self) -> Self {
        Self { is_public: true, ..self }
    }

    pub(crate) fn with_header(self, name: &'static str) -> Self {
        Self { header: Some(name), ..self }
    }

    /// If it takes this request, the name that follows its path.
    pub(crate) fn take(&self, path: &str, headers: &HeaderMap) -> Option<Option<String>> {
        let name = match self.path {
            Path::Exact(own) => (own == path).then_some(None),
            Path::Under(base) => under(base, path),
            Path::Matching(matches) => matches(path),
        };
        name.filter(|_| self.header.is_none_or(|header| headers.contains_key(header)))
    }
}
