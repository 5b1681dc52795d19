//! The end of a request: all that is told and kept of it, besides its charge.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use serde_json::json;
use usher_agents::Protocol;

use super::facts::Facts;
use super::{Context, Endpoint, Error};
use crate::audit::Refusal;
use crate::requests::{LoggedRequest, Reasons, Review};

/// The refusals that are about who may do what. The rest are mistakes or outages.
const AUDITED: [&str; 6] = [
    "unauthenticated",
    "forbidden",
    "budget_exceeded",
    "rate_limited",
    "too_large",
    "loop_detected",
];

pub(super) struct Conclusion<'a> {
    pub(super) context: Context<'a>,
    pub(super) endpoint: Endpoint,
    pub(super) facts: Facts,
    pub(super) status: StatusCode,
    pub(super) error: Option<&'a Error>,
    pub(super) elapsed: Duration,
}

impl Conclusion<'_> {
    pub(super) fn publish(self) {
        let trace_id = self.facts.span.trace_id();
        self.log(trace_id.as_deref());
        self.describe_span();
        self.count();
        self.audit_tool_call();
        if self.facts.asks_for_work {
            self.list(trace_id);
        }
    }

    fn code(&self) -> Option<&'static str> {
        self.error.map(|error| error.status_and_code().1)
    }

    /// The request's one log line. It holds no text of the request or the answer.
    fn log(&self, trace_id: Option<&str>) {
        let facts = &self.facts;
        let (decision, charge) = (facts.decision.as_ref(), facts.charge.as_ref());
        tracing::info!(
            request_id = &*facts.id,
            root = facts.tree.as_ref().map(|(root, _)| &**root),
            trace_id,
            endpoint = self.endpoint.name(),
            status = self.status.as_u16(),
            duration_ms = self.elapsed.as_micros() as f64 / 1000.0,
            caller = facts.caller.as_deref(),
            team = facts.team.as_deref(),
            agent = facts.target.as_ref().map(|target| &*target.agent),
            skill = facts.target.as_ref().and_then(|target| target.skill.as_deref()),
            instead_of = facts.instead_of.as_deref(),
            version = facts.version.as_deref(),
            stage = decision.map(|decision| decision.stage.name()),
            score = decision.map(|decision| (f64::from(decision.score) * 1e4).round() / 1e4),
            rule = facts.rule().map(|rule| &**rule),
            outcome = charge.map(|charge| charge.outcome.name()),
            input_tokens = charge.map(|charge| charge.metered.usage.input()),
            output_tokens = charge.map(|charge| charge.metered.usage.output),
            estimated = charge.map(|charge| charge.metered.estimated),
            cost_usd = facts.cost().map(tracing::field::display),
            error = self.code(),
            cause = self.error.and_then(Error::for_log),
            "request"
        );
    }

    fn describe_span(&self) {
        let facts = &self.facts;
        facts.span.describe(|span| {
            if let Some((method, route)) = self.endpoint.span_name().split_once(' ') {
                span.text("http.request.method", method);
                span.text("http.route", route);
            }
            span.count("http.response.status_code", self.status.as_u16().into());
            span.text("usher.request_id", &*facts.id);
            span.text("usher.caller", facts.caller.as_deref());
            span.text("usher.team", facts.team.as_deref());
            span.text("usher.error", self.code());
        });
        // By OpenTelemetry's conventions, a client's mistake is no failure of the server's span.
        if let Some((status, code)) = self.error.map(Error::status_and_code)
            && status.is_server_error()
        {
            facts.span.fail(code);
        }
    }

    fn count(&self) {
        let (gateway, caller) = (self.context.gateway, &self.facts.caller);
        gateway.metrics.count_request(
            self.endpoint.name(),
            self.code().unwrap_or("ok"),
            self.elapsed,
        );
        if let Some(code) =
            self.code().filter(|_| self.facts.charge.is_none() && !self.facts.has_run)
        {
            gateway.requests.count_refusal(caller.clone(), code);
            if AUDITED.contains(&code) {
                gateway.audit.count(Refusal { actor: caller.clone(), listener: "public", code });
            }
        }
    }

    fn audit_tool_call(&self) {
        let (facts, snapshot) = (&self.facts, self.context.snapshot);
        let tool = facts
            .target
            .as_ref()
            .filter(|to| to.skill.is_some() && snapshot.protocol_of(to) == Protocol::Mcp);
        if let (Some(tool), Some(caller), Some(charge)) = (tool, &facts.caller, facts.charge) {
            let detail = json!({
                "agent": tool.agent,
                "tool": tool.skill,
                "user": facts.user,
                "outcome": charge.outcome.name(),
                "request_id": facts.id,
            });
            self.context.gateway.audit.note_tool_call(caller, &detail);
        }
    }

    /// Strangers are counted but never listed, so they cannot fill the disk.
    fn list(self, trace_id: Option<String>) {
        let (code, Self { context, facts, .. }) = (self.code(), &self);
        let Some(caller) = facts.caller.clone() else { return };
        let decision = facts.decision.as_ref();
        let mut reasons = decision
            .map(|decision| Reasons::of(decision, context.snapshot.router.settings()))
            .unwrap_or_default();
        reasons.instead_of.clone_from(&facts.instead_of);
        let request = LoggedRequest {
            id: Arc::clone(&facts.id),
            at_ms: Timestamp::now().as_millisecond() - self.elapsed.as_millis() as i64,
            endpoint: self.endpoint.name().into(),
            caller,
            team: facts.team.clone(),
            user: facts.user.clone(),
            agent: facts.target.as_ref().map(|target| Arc::clone(&target.agent)),
            skill: facts.target.as_ref().and_then(|target| target.skill.clone()),
            stage: facts
                .step_of
                .clone()
                .map(Into::into)
                .or(decision.map(|d| d.stage.name().into())),
            status: self.status.as_u16(),
            error: code.map(Into::into),
            cause: self.error.and_then(Error::for_log),
            duration_us: self.elapsed.as_micros() as u64,
            trace_id,
            policy_version: Arc::clone(&context.snapshot.policy.version),
            review: decision.and_then(Review::of),
            reasons,
            tree: facts.tree.clone(),
        };
        let was_admitted = facts.charge.is_some() || facts.has_run;
        self.context.gateway.requests.add(
            request,
            self.facts.recording.map(|recording| *recording),
            was_admitted,
        );
    }
}
