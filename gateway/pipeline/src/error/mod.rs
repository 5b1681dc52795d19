//! Every way in which a request fails, with its status and its advice on retrying.

mod cause;
mod failure;
mod store;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use serde_json::Value;
use usher_agents::{CallError, Interrupt};
use usher_guards::Hit;
use usher_limiter::{Gauges, Refusal, Unit};
use usher_policies::jwt::TokenError;
use usher_policies::{Agent, ByteCount, Identity};
use usher_protocol::memory::Overflow;
use usher_protocol::rpc::{self, RpcError};
use usher_protocol::schema::Mismatch;
use usher_protocol::{AgentError, Diagnosis, InvalidRequest, Protocol, SHOULD_RETRY, a2a};
use usher_router::encoder::EncoderError;
use usher_router::{Candidate, RouteError, Target};
use usher_store::StoredKey;

pub use self::failure::Failure;
pub use self::store::{bounded, unreadable};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Unauthenticated(String),
    /// A key that was made here, and no longer works.
    #[error("{cause}")]
    DeadKey { key: Arc<StoredKey>, cause: String },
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
    #[error("the request is too large: {0}")]
    TooComplex(Overflow),
    #[error("the request did not arrive within {0:?}")]
    SlowCaller(Duration),
    /// `unaccepted` is what the request holds that some of the caller's agents do not take.
    #[error("no agent{} fits this request; name an agent{}", that_takes(*unaccepted), nearest(candidates))]
    NoRoute { candidates: Vec<Candidate>, unaccepted: Option<&'static str> },
    #[error(transparent)]
    Limit(#[from] Refusal),
    #[error("agent `{name}` {error}")]
    Agent { name: Arc<str>, protocol: Protocol, error: AgentError },
    #[error("{0}")]
    Unavailable(&'static str),
    /// One that A2A or MCP defines, for a request that was turned away.
    #[error(transparent)]
    Rpc(Box<RpcError>),
    /// An agent's own, for a caller of its protocol, after work that may have run.
    #[error(transparent)]
    RpcFailure(Box<RpcError>),
    #[error("the input does not match its schema: {0}")]
    BadInput(Mismatch),
    #[error("the answer of agent `{0}` does not match its schema: {1}")]
    BadOutput(Arc<str>, Mismatch),
    #[error("agent `{0}` is out of service, and no other can stand in for it")]
    Out(Arc<str>),
    #[error("agent `{0}` is taking as many calls as it may")]
    Busy(Arc<str>),
    #[error("a dollar budget applies, but the price catalogue has no price for agent `{0}`")]
    Unpriced(Arc<str>),
    #[error("the call path {} {}", path.join(" → "), fault_of_path(*max_depth))]
    Loop { path: Vec<Arc<str>>, max_depth: Option<usize> },
    #[error("the request's deadline has passed")]
    Deadline,
    #[error("an earlier request had this idempotency key, but {0}")]
    Conflict(String),
    /// The first result of a request that is being repeated.
    #[error("{message}")]
    FailedBefore { status: u16, message: String },
    /// Why a task or a workflow's run failed.
    #[error(transparent)]
    Task(Box<Failure>),
    /// A task's state does not allow what was asked.
    #[error("{0}")]
    WrongState(String),
    #[error("this caller has as many open tasks as it may, which is {0}")]
    TooManyTasks(u32),
    #[error("guard `{}` blocked the {}{}", .0.guard, .0.direction.name(), finding(.0))]
    Blocked(Hit),
    #[error("guard `{0}` {1}, so nothing was let through")]
    GuardDown(Arc<str>, String),
    /// The link is a credential, and so is no part of the message.
    #[error("agent `{agent}` acts for its user, who has not connected an account there")]
    NotConnected { agent: Arc<str>, link: String },
    #[error("the caller cancelled the request")]
    Canceled,
    #[error("the caller left")]
    CallerLeft,
}

fn finding(hit: &Hit) -> String {
    match &*hit.detector {
        "webhook" | "agent" => String::new(),
        detector => format!(", in which it found `{detector}`"),
    }
}

fn fault_of_path(max_depth: Option<usize>) -> String {
    max_depth.map_or_else(|| "is a loop".to_owned(), |most| format!("is longer than {most} agents"))
}

fn that_takes(unaccepted: Option<&str>) -> String {
    unaccepted.map_or_else(String::new, |what| format!(" that takes {what}"))
}

fn nearest(candidates: &[Candidate]) -> String {
    let best = candidates.first();
    best.map_or_else(String::new, |best| {
        format!(" (the nearest is {}, at {:.2})", best.target, best.score)
    })
}

impl Error {
    pub fn unless_allowed(identity: &Identity, target: &Target) -> Result<(), Self> {
        let is_allowed = identity.caller.agents.contains(target.agent_index);
        is_allowed
            .then_some(())
            .ok_or_else(|| RouteError::Forbidden(target.agent.to_string()).into())
    }

    /// An agent's JSON-RPC error means the same to a caller of its own protocol.
    pub(crate) fn for_caller(self, caller: Option<Protocol>) -> Self {
        match self {
            Self::Agent { error: AgentError::Rpc(error), protocol, .. }
                if Some(protocol) == caller =>
            {
                Self::relayed(error, protocol)
            }
            error => error,
        }
    }

    pub fn invalid(message: impl ToString) -> Self {
        InvalidRequest::new(message).into()
    }

    /// Why a call to `agent` gave no response.
    pub(crate) fn of_call(agent: &Agent, error: CallError) -> Self {
        let name = Arc::clone(agent.name());
        match error {
            CallError::Agent(error) => Self::Agent { name, protocol: agent.protocol, error },
            CallError::Interrupted(interrupt) => interrupt.into(),
            CallError::Busy => Self::Busy(name),
            CallError::Other(error) => {
                error.downcast().map_or(Self::Unavailable("the call failed"), |own| *own)
            }
        }
    }

    /// What a call is told when the reader of its frames has met this error.
    pub fn to_interrupt(&self) -> Interrupt {
        match self {
            Self::CallerLeft => Interrupt::CallerLeft,
            Self::Canceled => Interrupt::Canceled,
            Self::Deadline => Interrupt::Deadline,
            Self::Unavailable(cause) => Interrupt::Unavailable(cause),
            _ => Interrupt::Unavailable("the answer could not be passed on"),
        }
    }

    /// What an agent's failure means. `None` for any other error.
    pub fn diagnosis(&self) -> Option<Diagnosis> {
        match self {
            Self::Agent { error, protocol, .. } => Some(error.diagnose(*protocol)),
            _ => None,
        }
    }

    /// An agent's JSON-RPC error, to be passed on as it is.
    pub fn relayed(error: Box<RpcError>, protocol: Protocol) -> Self {
        if error.is_refusal(protocol) { Self::Rpc(error) } else { Self::RpcFailure(error) }
    }

    pub fn of_agent(&self) -> Option<&AgentError> {
        match self {
            Self::Agent { error, .. } => Some(error),
            _ => None,
        }
    }

    /// The cause, with what an agent said in refusing the request itself.
    pub fn with_agents_words(&self) -> String {
        let own =
            self.agents_reply().and_then(|(body, _)| serde_json::from_slice::<Value>(body).ok());
        let own = own.as_ref().and_then(|own| own["error"]["message"].as_str());
        own.map_or_else(|| self.to_string(), |own| format!("{self}: {own}"))
    }

    /// An agent's own reply and protocol, where the caller can act on that reply.
    pub fn agents_reply(&self) -> Option<(&Bytes, Protocol)> {
        let Self::Agent { error: AgentError::Refused(refusal), protocol, .. } = self else {
            return None;
        };
        let is_shown = ["agent_refused", "loop_detected"].contains(&self.status_and_code().1);
        is_shown.then_some((&refusal.body, *protocol))
    }

    pub fn status_and_code(&self) -> (StatusCode, &'static str) {
        let (status, code) = match self {
            Self::Unauthenticated(_) | Self::DeadKey { .. } => (401, "unauthenticated"),
            Self::Forbidden(_) => (403, "forbidden"),
            Self::Invalid(_) => (400, "invalid_request"),
            Self::NotFound(_) => (404, "not_found"),
            Self::MethodNotAllowed(_) => (405, "method_not_allowed"),
            Self::Compressed => (415, "unsupported_encoding"),
            Self::TooLarge(_) | Self::TooComplex(_) => (413, "too_large"),
            Self::SlowCaller(_) => (408, "request_timeout"),
            Self::NoRoute { .. } => (422, "no_route"),
            Self::Limit(Refusal::OverBudget(_)) => (402, "budget_exceeded"),
            Self::Limit(Refusal::Unavailable(_) | Refusal::NeedsCount) | Self::Unavailable(_) => {
                (503, "unavailable")
            }
            Self::Limit(_) | Self::TooManyTasks(_) => (429, "rate_limited"),
            Self::CallerLeft | Self::Canceled => (499, "caller_left"),
            Self::Rpc(error) => match error.code {
                a2a::TASK_NOT_FOUND | rpc::METHOD_NOT_FOUND => (404, "not_found"),
                _ => (400, "invalid_request"),
            },
            Self::RpcFailure(_) => (502, "agent_error"),
            Self::BadInput(_) => (400, "schema_mismatch"),
            Self::BadOutput(..) => (502, "schema_mismatch"),
            Self::Out(_) => (503, "agent_unavailable"),
            Self::Unpriced(_) => (503, "unavailable"),
            Self::Busy(_) => (503, "agent_busy"),
            Self::Loop { .. } => (508, "loop_detected"),
            Self::Blocked(_) => (400, "guard_blocked"),
            Self::GuardDown(..) => (503, "guard_unavailable"),
            Self::NotConnected { .. } => (403, "connection_required"),
            Self::Deadline | Self::FailedBefore { status: 504, .. } => (504, "agent_timeout"),
            Self::FailedBefore { status, .. } => (*status, "agent_error"),
            Self::Task(failure) => (failure.status, failure.known_code()),
            Self::WrongState(_) => (409, "task_conflict"),
            Self::Conflict(_) => (409, "idempotency_conflict"),
            Self::Agent { protocol, error, .. } => match error {
                AgentError::Unreachable(_) => (502, "agent_unreachable"),
                AgentError::Unsupported { .. } | AgentError::Overloaded => {
                    (503, "agent_unavailable")
                }
                AgentError::Rpc(error) if error.is_refusal(*protocol) => (400, "agent_refused"),
                AgentError::TimedOut(..) => (504, "agent_timeout"),
                AgentError::Refused(refusal) => match refusal.status.as_u16() {
                    // These are about the request, so the caller can act on them. The rest, such
                    // as a 401 for the agent's own key, are not the caller's doing.
                    status @ (400 | 404 | 409 | 413 | 415 | 422 | 429) => (status, "agent_refused"),
                    508 => (508, "loop_detected"),
                    503 | 529 => (503, "agent_unavailable"),
                    408 | 504 | 524 => (504, "agent_timeout"),
                    _ => (502, "agent_error"),
                },
                _ => (502, "agent_error"),
            },
        };
        (StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), code)
    }

    /// The limit that refused this request, for the `x-ratelimit-*` headers.
    pub fn gauges(&self) -> Gauges {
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
    pub fn add_headers(&self, may_have_run: bool, headers: &mut HeaderMap) {
        if may_have_run {
            // A retry would run, and cost, a second time. Only the agent itself may say otherwise.
            headers.insert(SHOULD_RETRY, HeaderValue::from_static("false"));
        }
        let mut retry_after = |wait: Duration| {
            let milliseconds =
                u64::try_from(wait.as_millis()).unwrap_or(u64::MAX).saturating_add(1);
            headers.insert(header::RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).max(1).into());
            headers.insert("retry-after-ms", milliseconds.into());
        };
        let (name, value) = match self {
            Self::Unauthenticated(_) | Self::DeadKey { .. } => ("www-authenticate", "Bearer"),
            Self::MethodNotAllowed(method) => ("allow", *method),
            Self::Limit(Refusal::Rate { retry_after: wait, .. }) => return retry_after(*wait),
            Self::Limit(Refusal::LargerThanRate { rate, .. }) => {
                retry_after(rate.period);
                (SHOULD_RETRY, "false")
            }
            Self::Task(failure) if failure.status == 429 && failure.step.is_none() => {
                return retry_after(Duration::from_secs(1));
            }
            Self::Limit(Refusal::OverBudget(_))
            | Self::BadOutput(..)
            | Self::Loop { .. }
            | Self::Deadline
            | Self::Conflict(_)
            | Self::Task(_)
            | Self::WrongState(_)
            | Self::FailedBefore { .. } => (SHOULD_RETRY, "false"),
            Self::Limit(_)
            | Self::TooManyTasks(_)
            | Self::Unavailable(_)
            | Self::GuardDown(..)
            | Self::Out(_)
            | Self::Busy(_) => {
                return retry_after(Duration::from_secs(1));
            }
            Self::Agent { error: AgentError::Refused(refusal), .. } => {
                if refusal.status == StatusCode::TOO_MANY_REQUESTS
                    && refusal.retry_headers.is_empty()
                {
                    retry_after(Duration::from_secs(1));
                }
                return headers.extend(refusal.retry_headers.clone());
            }
            Self::Agent { error: AgentError::Reported(_), .. } => (SHOULD_RETRY, "false"),
            _ => return,
        };
        headers.insert(name, HeaderValue::from_static(value));
    }
}

impl From<Interrupt> for Error {
    fn from(interrupt: Interrupt) -> Self {
        match interrupt {
            Interrupt::CallerLeft => Self::CallerLeft,
            Interrupt::Canceled => Self::Canceled,
            Interrupt::Deadline => Self::Deadline,
            Interrupt::Unavailable(cause) => Self::Unavailable(cause),
        }
    }
}

impl From<RpcError> for Error {
    fn from(error: RpcError) -> Self {
        Self::Rpc(Box::new(error))
    }
}

impl From<Overflow> for Error {
    fn from(overflow: Overflow) -> Self {
        match overflow {
            Overflow::Body(limit) => Self::TooLarge(limit),
            Overflow::Footprint(_) => Self::TooComplex(overflow),
            Overflow::Share => Self::Unavailable(
                "the gateway is holding as many request bodies as it may for this caller",
            ),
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
            RouteError::Encoder(EncoderError::NotOnDisk) => Self::Unavailable(
                "the router's model is not loaded yet; name an agent in `model`, or try again",
            ),
            RouteError::Encoder(EncoderError::Indexing) => Self::Unavailable(
                "the router is still embedding its triggers; name an agent in `model`, or try again",
            ),
            // The meter that refused has the true cause, and gives that instead.
            RouteError::Encoder(EncoderError::Refused) => {
                Self::Unavailable("the router's encoder may not be used")
            }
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
