//! The one function that classifies a failed call. Retries, endpoints' health, idempotency keys,
//! tasks, charging and the advice to clients all follow its answer.

use http::StatusCode;
use serde_json::Value;

use crate::rpc::RpcError;
use crate::value::{self, Edit};
use crate::{AgentError, Protocol, Refusal, Wait};

/// The header with which a server tells OpenAI's and Anthropic's clients whether to retry.
pub const SHOULD_RETRY: &str = "x-should-retry";
const INTERNAL_ERROR: i64 = -32603;
const OUT_OF_QUOTA: &str = "insufficient_quota";
const MAX_ERROR_VALUES: usize = 10_000;

/// What a failure means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Diagnosis {
    /// Whether the work may have run.
    pub effect: Effect,
    /// Whose fault it is.
    pub culprit: Culprit,
    /// Whether to send the request again.
    pub retry: Retry,
}

/// Whose fault a failure is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Culprit {
    /// This one request's. The endpoint answered, and so is healthy.
    Request,
    /// The endpoint's, whose health it counts against. If the request arrived, it may yet turn out
    /// to have been the cause.
    Endpoint,
    /// That of the account under which the endpoint is called.
    Account(AccountFault),
}

/// Why an endpoint turns away every request for now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum AccountFault {
    /// A rate limit.
    #[error("it is over a rate limit")]
    Rate,
    /// A quota, or a balance.
    #[error("its quota or credit is used up")]
    Quota,
    /// A key that is wrong or revoked.
    #[error("its credentials are refused")]
    Credentials,
}

/// Whether a failed request should be sent again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    /// Yes, since it never arrived.
    Safe,
    /// Yes, since nothing ran, but only to another endpoint.
    Elsewhere,
    /// Only if its work is safe to do twice.
    IfIdempotent,
    /// No: it would fail again, or the agent has said not to.
    Never,
}

/// What a failed call may have done at its agent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// Nothing, since the request never got there.
    Unsent,
    /// Nothing, since the agent turned the request away.
    Refused,
    /// It may have acted before it failed with a server error, which providers do not bill.
    Crashed,
    /// It may have acted, and have run up a bill.
    Worked,
}

impl Effect {
    /// Whether sending the request again could do its work twice.
    pub fn may_have_run(self) -> bool {
        matches!(self, Self::Crashed | Self::Worked)
    }
}

impl AgentError {
    /// What this means, from an agent that speaks `protocol`.
    pub fn diagnose(&self, protocol: Protocol) -> Diagnosis {
        let (effect, culprit) = match self {
            Self::Unreachable(_) | Self::TimedOut(Wait::Connect, _) | Self::Unsupported { .. } => {
                (Effect::Unsent, Culprit::Endpoint)
            }
            Self::Refused(refusal) => (refusal.effect(), refusal.culprit()),
            Self::Rpc(error) if error.is_refusal(protocol) => (Effect::Refused, Culprit::Request),
            Self::Rpc(_) | Self::Reported(_) | Self::TooLarge(_) => {
                (Effect::Worked, Culprit::Request)
            }
            Self::TimedOut(..) | Self::Overloaded | Self::Cut | Self::Unusable(_) => {
                (Effect::Worked, Culprit::Endpoint)
            }
        };
        let retry = match self {
            _ if effect == Effect::Unsent => Retry::Safe,
            _ if matches!(culprit, Culprit::Account(_)) && !effect.may_have_run() => {
                Retry::Elsewhere
            }
            _ if culprit != Culprit::Endpoint => Retry::Never,
            Self::Refused(refusal) if refusal.should_retry() == Some(false) => Retry::Never,
            _ => Retry::IfIdempotent,
        };
        Diagnosis { effect, culprit, retry }
    }
}

impl Refusal {
    fn culprit(&self) -> Culprit {
        let is_outage = self.status.is_server_error() && self.status != StatusCode::LOOP_DETECTED;
        if is_outage {
            return Culprit::Endpoint;
        }
        self.account_fault().map_or(Culprit::Request, Culprit::Account)
    }

    /// A message counts only by its start, since the rest may quote the request.
    fn account_fault(&self) -> Option<AccountFault> {
        let error = self.error();
        let says = |start| error.text("message").is_some_and(|text| text.starts_with(start));
        match self.status.as_u16() {
            401 => Some(AccountFault::Credentials),
            402 => Some(AccountFault::Quota),
            _ if error["code"] == OUT_OF_QUOTA || error["type"] == OUT_OF_QUOTA => {
                Some(AccountFault::Quota)
            }
            // Anthropic's answer to an empty account.
            400 if says("Your credit balance is too low") => Some(AccountFault::Quota),
            // OpenAI's answer to one request that is larger than the rate of tokens.
            429 if says("Request too large") => None,
            429 => Some(AccountFault::Rate),
            _ => None,
        }
    }

    fn error(&self) -> Value {
        value::parse(&self.body, MAX_ERROR_VALUES).unwrap_or_default().remove("error")
    }

    /// The agent's own word on whether to send the request again.
    fn should_retry(&self) -> Option<bool> {
        self.retry_headers.get(SHOULD_RETRY)?.to_str().ok()?.parse().ok()
    }

    /// Some JSON-RPC servers send every error with status 400, also that of work which crashed.
    fn is_internal_error(&self) -> bool {
        self.error()["code"] == INTERNAL_ERROR
    }

    fn effect(&self) -> Effect {
        match (self.status.as_u16(), self.should_retry()) {
            (..=499, None | Some(false)) if self.is_internal_error() => Effect::Crashed,
            (..=499, _) | (_, Some(true)) => Effect::Refused,
            // A proxy stopped waiting, and the agent behind it went on. 524 is Cloudflare's.
            (504 | 524, _) => Effect::Worked,
            // Not implemented, overloaded, or never reached by Cloudflare.
            (501 | 503 | 505 | 511 | 521..=523 | 525 | 526 | 529 | 530, None) => Effect::Refused,
            _ => Effect::Crashed,
        }
    }
}

impl RpcError {
    /// Whether `protocol` gives its code to a request that was turned away before any work. The
    /// protocols use the same codes differently: -32001 is A2A's unknown task, and MCP's timeout.
    pub fn is_refusal(&self, protocol: Protocol) -> bool {
        match protocol {
            _ if self.is_about_the_request() => true,
            Protocol::A2a => matches!(self.code, -32005..=-32001 | -32009..=-32007),
            Protocol::Mcp => matches!(self.code, -32002 | -32022..=-32020),
            _ => false,
        }
    }
}
