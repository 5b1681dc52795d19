//! Every way in which a request fails, and the one place where each becomes a reply.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use serde_json::json;
use usher_agents::AgentError;
use usher_agents::buffer::Overflow;
use usher_agents::openai::InvalidRequest;
use usher_policies::ByteCount;
use usher_policies::jwt::TokenError;
use usher_policies::limiter::{Gauges, Refusal, Unit};
use usher_router::encoder::EncoderError;
use usher_router::{Candidate, RouteError};

use super::CallerLeft;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Forbidden(String),
    #[error(transparent)]
    Invalid(#[from] InvalidRequest),
    #[error("{0}")]
    NotFound(String),
    #[error("this path takes only {0}")]
    MethodNotAllowed(&'static str),
    #[error("send the body uncompressed")]
    Compressed,
    #[error("the request is larger than the limit of {}", ByteCount(*.0))]
    TooLarge(u64),
    #[error("the request did not arrive within {0:?}")]
    SlowCaller(Duration),
    #[error("no agent fits this request; name one in `model`{}", nearest(.0))]
    NoRoute(Vec<Candidate>),
    #[error(transparent)]
    Limit(#[from] Refusal),
    #[error("agent `{name}` {error}")]
    Agent { name: Arc<str>, error: AgentError },
    #[error("{0}")]
    Unavailable(&'static str),
    #[error("the caller left")]
    CallerLeft,
}

fn nearest(candidates: &[Candidate]) -> String {
    let best = candidates.first();
    best.map_or_else(String::new, |best| {
        format!(" (the nearest is {}, at {:.2})", best.target, best.score)
    })
}

impl Error {
    pub(super) fn of_agent(&self) -> Option<&AgentError> {
        match self {
            Self::Agent { error, .. } => Some(error),
            _ => None,
        }
    }

    pub(crate) fn status_and_code(&self) -> (StatusCode, &'static str) {
        let (status, code) = match self {
            Self::Unauthenticated(_) => (401, "unauthenticated"),
            Self::Forbidden(_) => (403, "forbidden"),
            Self::Invalid(_) => (400, "invalid_request"),
            Self::NotFound(_) => (404, "not_found"),
            Self::MethodNotAllowed(_) => (405, "method_not_allowed"),
            Self::Compressed => (415, "unsupported_encoding"),
            Self::TooLarge(_) => (413, "too_large"),
            Self::SlowCaller(_) => (408, "request_timeout"),
            Self::NoRoute(_) => (422, "no_route"),
            Self::Limit(Refusal::OverBudget(_)) => (402, "budget_exceeded"),
            Self::Limit(Refusal::Unavailable(_) | Refusal::NeedsCount) | Self::Unavailable(_) => {
                (503, "unavailable")
            }
            Self::Limit(_) => (429, "rate_limited"),
            Self::CallerLeft => (499, "caller_left"),
            Self::Agent { error, .. } => match error {
                AgentError::Unreachable(_) => (502, "agent_unreachable"),
                AgentError::TimedOut(..) => (504, "agent_timeout"),
                AgentError::Refused(refusal) => match refusal.status.as_u16() {
                    // These are about the request, so the caller can act on them. The rest, such
                    // as a 401 for the agent's own key, are not the caller's doing.
                    status @ (400 | 404 | 409 | 413 | 415 | 422 | 429) => (status, "agent_refused"),
                    503 | 529 => (503, "agent_unavailable"),
                    408 | 504 => (504, "agent_timeout"),
                    _ => (502, "agent_error"),
                },
                _ => (502, "agent_error"),
            },
        };
        (StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), code)
    }

    /// The cause, where it is sure to quote neither the request nor the answer.
    pub(super) fn for_log(&self) -> Option<String> {
        match self {
            Self::Invalid(_)
            | Self::NotFound(_)
            | Self::Agent { error: AgentError::Reported(_), .. } => None,
            _ => Some(self.to_string()),
        }
    }

    /// The error in OpenAI's shape.
    pub(super) fn body(&self) -> Bytes {
        let (_, code) = self.status_and_code();
        let mut error =
            json!({"message": self.to_string(), "type": code, "param": null, "code": code});
        match self {
            Self::Agent { error: AgentError::Refused(refusal), .. } if code == "agent_refused" => {
                return refusal.body.clone();
            }
            Self::Invalid(invalid) => error["param"] = json!(invalid.param),
            Self::NoRoute(candidates) => error["candidates"] = json!(candidates),
            _ => {}
        }
        json!({"error": error}).to_string().into()
    }

    /// The limit that refused this request, for the `x-ratelimit-*` headers.
    pub(super) fn gauges(&self) -> Gauges {
        match self {
            Self::Limit(Refusal::Rate { unit: Unit::Requests, gauge, .. }) => {
                Gauges { requests: Some(*gauge), tokens: None }
            }
            Self::Limit(Refusal::Rate { gauge, .. }) => {
                Gauges { requests: None, tokens: Some(*gauge) }
            }
            _ => Gauges::default(),
        }
    }

    /// Says whether and when to try again. OpenAI's clients obey `x-should-retry` over the status.
    pub(super) fn add_headers(&self, headers: &mut HeaderMap) {
        let mut retry_after = |wait: Duration| {
            let milliseconds =
                u64::try_from(wait.as_millis()).unwrap_or(u64::MAX).saturating_add(1);
            headers.insert(header::RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).max(1).into());
            headers.insert("retry-after-ms", milliseconds.into());
        };
        let (name, value) = match self {
            Self::Unauthenticated(_) => ("www-authenticate", "Bearer"),
            Self::MethodNotAllowed(method) => ("allow", *method),
            Self::Limit(Refusal::Rate { retry_after: wait, .. }) => return retry_after(*wait),
            Self::Limit(Refusal::LargerThanRate { rate, .. }) => {
                retry_after(rate.period);
                ("x-should-retry", "false")
            }
            Self::Limit(Refusal::OverBudget(_)) => ("x-should-retry", "false"),
            Self::Limit(_) | Self::Unavailable(_) => return retry_after(Duration::from_secs(1)),
            Self::Agent { error: AgentError::Refused(refusal), .. } => {
                if refusal.status == StatusCode::TOO_MANY_REQUESTS
                    && refusal.retry_headers.is_empty()
                {
                    retry_after(Duration::from_secs(1));
                }
                return headers.extend(refusal.retry_headers.clone());
            }
            // A retry would run, and cost, a second time.
            Self::Agent { error, .. } if error.may_have_worked() => ("x-should-retry", "false"),
            _ => return,
        };
        headers.insert(name, HeaderValue::from_static(value));
    }
}

impl From<CallerLeft> for Error {
    fn from(_: CallerLeft) -> Self {
        Self::CallerLeft
    }
}

impl From<Overflow> for Error {
    fn from(overflow: Overflow) -> Self {
        match overflow {
            Overflow::Body(limit) => Self::TooLarge(limit),
            Overflow::Total => {
                Self::Unavailable("the gateway is holding as many request bodies as it may")
            }
        }
    }
}

impl From<TokenError> for Error {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::Invalid(_) => Self::Unauthenticated(error.to_string()),
            TokenError::Unknown(_) => Self::Forbidden(error.to_string()),
        }
    }
}

impl From<RouteError> for Error {
    fn from(error: RouteError) -> Self {
        match error {
            RouteError::Forbidden(_) => Self::Forbidden(error.to_string()),
            RouteError::NotAccepted(..) => {
                InvalidRequest { message: error.to_string(), param: Some("model") }.into()
            }
            RouteError::Encoder(EncoderError::Down(_)) => Self::Unavailable(
                "the router's encoder is down; name an agent in `model`, or try again",
            ),
            RouteError::UnknownSkill(message) => Self::NotFound(message),
            RouteError::Overloaded => Self::Unavailable(
                "the router is overloaded; name an agent in `model`, or try again",
            ),
            RouteError::Encoder(error) => {
                tracing::error!(%error, "cannot route");
                Self::Unavailable("the router's encoder failed")
            }
        }
    }
}
