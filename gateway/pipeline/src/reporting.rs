//! The start and the end of a request: its log line, metrics and span, and its entry in the list.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use serde_json::json;
use usher_ledger::audit::Incident;
use usher_ledger::requests::{LoggedRequest, Reasons, Review};
use usher_limiter::Refusal;
use usher_router::Target;
use uuid::Uuid;

use crate::access_log::AccessRecord;
use crate::{AccessLog, Context, Error, RequestKind};
use usher_telemetry::Span;

/// The refusals that are about who may do what. The rest are mistakes or outages.
const AUDITED: [&str; 6] = [
    "unauthenticated",
    "forbidden",
    "budget_exceeded",
    "rate_limited",
    "too_large",
    "loop_detected",
];

impl Context<'_> {
    /// Gives a request its id and its span.
    pub fn begin(self, kind: RequestKind) -> AccessLog {
        let id = (&*Uuid::now_v7().hyphenated().encode_lower(&mut Uuid::encode_buffer())).into();
        let span = match kind {
            RequestKind::PROBE => Span::default(),
            _ => self.services.traces.begin(kind.span_name, self.headers),
        };
        AccessLog::new(id, kind, span)
    }

    /// Reports a request that has ended, and returns its status: the one that was `sent`, if any was.
    pub fn report(
        self,
        log: &AccessLog,
        sent: Option<StatusCode>,
        error: Option<&Error>,
    ) -> StatusCode {
        let mut record = std::mem::take(&mut *log.record());
        let noted = record.error.take();
        let error = error.or(noted.as_deref());
        let status = sent.or(error.map(|error| error.status_and_code().0)).unwrap_or_default();
        if log.kind() != RequestKind::PROBE {
            let elapsed = log.began().elapsed();
            Report { context: self, log, record, status, error, elapsed }.publish();
        }
        status
    }

    /// Does nothing unless `target` is a tool, and was called.
    pub(crate) fn audit_tool_call(self, id: &str, target: Option<&Target>, record: &AccessRecord) {
        let tool =
            target.filter(|to| to.skill.is_some() && self.snapshot.protocol_of(to).offers_tools());
        if let (Some(tool), Some(caller), Some(charge)) = (tool, &record.caller, record.charge) {
            let detail = json!({
                "agent": tool.agent,
                "tool": tool.skill,
                "user": record.user,
                "outcome": charge.outcome.name(),
                "request_id": id,
            });
            self.services.audit.note_tool_call(caller, &detail);
        }
    }
}

struct Report<'a> {
    context: Context<'a>,
    log: &'a AccessLog,
    record: AccessRecord,
    status: StatusCode,
    error: Option<&'a Error>,
    elapsed: Duration,
}

impl Report<'_> {
    fn publish(self) {
        let trace_id = self.log.span().trace_id();
        self.write_log_line(trace_id.as_deref());
        self.describe_span();
        self.count();
        if !self.record.is_split {
            self.context.audit_tool_call(self.log.id(), self.record.target.as_ref(), &self.record);
        }
        if self.record.asks_for_work {
            self.list(trace_id);
        }
    }

    fn code(&self) -> Option<&'static str> {
        self.error.map(|error| error.status_and_code().1)
    }

    /// The request's one log line. It holds no text of the request or the answer.
    fn write_log_line(&self, trace_id: Option<&str>) {
        let record = &self.record;
        let (decision, charge) = (record.decision.as_ref(), record.charge.as_ref());
        tracing::info!(
            request_id = &**self.log.id(),
            root = record.tree.as_ref().map(|(root, _)| &**root),
            trace_id,
            endpoint = self.log.kind().name,
            status = self.status.as_u16(),
            duration_ms = self.elapsed.as_micros() as f64 / 1000.0,
            caller = record.caller.as_deref(),
            team = record.team.as_deref(),
            agent = record.target.as_ref().map(|target| &*target.agent),
            skill = record.target.as_ref().and_then(|target| target.skill.as_deref()),
            instead_of = record.instead_of.as_deref(),
            version = record.version.as_deref(),
            stage = decision.map(|decision| decision.stage.name()),
            score = decision.map(|decision| (f64::from(decision.score) * 1e4).round() / 1e4),
            rule = record.rule().map(|rule| &**rule),
            outcome = charge.map(|charge| charge.outcome.name()),
            input_tokens = charge.map(|charge| charge.metered.usage.input()),
            output_tokens = charge.map(|charge| charge.metered.usage.output),
            estimated = charge.map(|charge| charge.metered.estimated),
            cost_usd = record.cost().map(tracing::field::display),
            error = self.code(),
            cause = self.error.map(Error::for_log),
            "request"
        );
    }

    fn describe_span(&self) {
        let record = &self.record;
        self.log.span().describe(|span| {
            if let Some((method, route)) = self.log.kind().span_name.split_once(' ') {
                span.text("http.request.method", method);
                span.text("http.route", route);
            }
            span.count("http.response.status_code", self.status.as_u16().into());
            span.text("usher.request_id", &**self.log.id());
            span.text("usher.caller", record.caller.as_deref());
            span.text("usher.team", record.team.as_deref());
            span.text("usher.error", self.code());
        });
        // By OpenTelemetry's conventions, a client's mistake is no failure of the server's span.
        if let Some((status, code)) = self.error.map(Error::status_and_code)
            && status.is_server_error()
        {
            self.log.span().fail(code);
        }
    }

    fn count(&self) {
        let (services, caller) = (self.context.services, &self.record.caller);
        services.metrics.count_request(
            self.log.kind().name,
            self.code().unwrap_or("ok"),
            self.elapsed,
        );
        if let Some(code) =
            self.code().filter(|_| self.record.charge.is_none() && !self.record.has_run)
        {
            services.requests.count_refusal(caller.clone(), code);
            if let Some(Error::DeadKey { key, .. }) = self.error {
                let incident = Incident::DeadKey { id: key.id.clone(), name: key.name.clone() };
                services.audit.count(Some(key.caller.as_str().into()), incident);
            } else if AUDITED.contains(&code) {
                services
                    .audit
                    .count(caller.clone(), Incident::Refusal { listener: "public", code });
            }
        }
        if let Some(Error::Limit(Refusal::OverBudget(shortfall))) = self.error {
            services.requests.count_budget_refusal(shortfall);
        }
    }

    /// Strangers are counted but never listed, so they cannot fill the disk.
    fn list(self, trace_id: Option<String>) {
        let (code, Self { context, record, .. }) = (self.code(), &self);
        let Some(caller) = record.caller.clone() else { return };
        let decision = record.decision.as_ref();
        let mut reasons = decision
            .map(|decision| Reasons::of(decision, context.snapshot.router.settings()))
            .unwrap_or_default();
        reasons.instead_of.clone_from(&record.instead_of);
        reasons.guards.clone_from(&record.guard_hits);
        (reasons.cached, reasons.summarised) = (record.is_cached, record.is_summarised);
        if record.charge.is_none() {
            reasons.key.clone_from(&record.key);
            // A rate limit refuses a request before its header is read.
            let in_header = crate::tags::in_header(context.headers).unwrap_or_default();
            reasons.tags = record.tags.deliberate.or(&record.tags.from_metadata).or(&in_header);
        }
        let request = LoggedRequest {
            id: Arc::clone(self.log.id()),
            at_ms: Timestamp::now().as_millisecond() - self.elapsed.as_millis() as i64,
            endpoint: self.log.kind().name.into(),
            caller,
            team: record.team.clone(),
            user: record.user.clone(),
            agent: record.target.as_ref().map(|target| Arc::clone(&target.agent)),
            skill: record.target.as_ref().and_then(|target| target.skill.clone()),
            stage: record
                .step_of
                .clone()
                .map(Into::into)
                .or(decision.map(|d| d.stage.name().into())),
            status: self.status.as_u16(),
            error: code.map(Into::into),
            cause: self.error.map(Error::for_log),
            duration_us: self.elapsed.as_micros() as u64,
            trace_id,
            policy_version: Arc::clone(&context.snapshot.policy.version),
            review: decision.and_then(Review::of),
            reasons,
            tree: record.tree.clone(),
        };
        let was_admitted = record.charge.is_some() || record.has_run || record.is_cached;
        let mut recording = self.record.recording.map(|recording| *recording);
        // Guards read an agent's errors, but Usher's own may quote a request that they have not.
        if let (Some(recording), Some(error)) = (&mut recording, self.error)
            && recording.reply.is_none()
            && (error.of_agent().is_some() || self.context.snapshot.policy.guards.is_empty())
        {
            recording.set_reply(&error.for_operator());
        }
        self.context.services.requests.add(request, recording, was_admitted);
    }
}
