//! Lets pages of the policy's `allowed_origins` call the gateway and read its replies.

use http::{HeaderMap, HeaderValue, Method, header};
use pingora_http::RequestHeader;
use usher_policies::Public;

/// How long a browser may remember a preflight's answer.
const PREFLIGHT_SECONDS: u32 = 600;

/// What one request's reply says to a browser.
pub(crate) enum Cors {
    Off,
    /// The request has no origin, or one that is not listed.
    Withheld,
    Allowed(HeaderValue),
}

impl Cors {
    pub(crate) fn of(public: &Public, request: &HeaderMap) -> Self {
        if !public.has_cors {
            return Self::Off;
        }
        let listed = request
            .get(header::ORIGIN)
            .filter(|origin| origin.to_str().is_ok_and(|origin| public.lists_origin(origin)));
        listed.cloned().map_or(Self::Withheld, Self::Allowed)
    }

    /// The answer to `request`, if it is an allowed page's preflight. It grants whatever is asked,
    /// since the real request meets every check.
    pub(crate) fn preflight(&self, request: &RequestHeader) -> Option<HeaderMap> {
        if !matches!(self, Self::Allowed(_)) || request.method != Method::OPTIONS {
            return None;
        }
        let method = request.headers.get(header::ACCESS_CONTROL_REQUEST_METHOD)?;
        let mut reply = HeaderMap::new();
        reply.insert(header::ACCESS_CONTROL_ALLOW_METHODS, method.clone());
        reply.insert(header::ACCESS_CONTROL_MAX_AGE, PREFLIGHT_SECONDS.into());
        for names in request.headers.get_all(header::ACCESS_CONTROL_REQUEST_HEADERS) {
            reply.append(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
        }
        Some(reply)
    }

    pub(crate) fn add_to(&self, reply: &mut HeaderMap) {
        if let Self::Allowed(origin) = self {
            reply.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
            reply.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*"));
        }
        // Also when withheld, or a cache could give that reply to an allowed page.
        if !matches!(self, Self::Off) {
            reply.append(header::VARY, HeaderValue::from_static("origin"));
        }
    }
}
