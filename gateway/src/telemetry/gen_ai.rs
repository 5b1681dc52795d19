//! A call to an agent, in the names of OpenTelemetry's GenAI conventions.

use usher_policies::Agent;

use super::Span;
use crate::ledger::Record;

impl Span {
    pub(crate) fn describe_call(&self, agent: &Agent, record: &Record) {
        self.describe(|span| {
            span.text("gen_ai.operation.name", "chat");
            span.text("gen_ai.provider.name", "openai");
            span.text("gen_ai.agent.name", &*record.agent);
            span.text("gen_ai.request.model", agent.openai.model());
            span.count("gen_ai.usage.input_tokens", record.usage.input());
            span.count("gen_ai.usage.output_tokens", record.usage.output);
            span.count("gen_ai.usage.cache_read.input_tokens", record.usage.cached_input);
            let url = agent.openai.endpoint().url().expose();
            span.text("server.address", url.host_str());
            span.count("server.port", url.port_or_known_default().unwrap_or_default().into());
            span.text("usher.skill", record.skill.as_deref());
            span.text("usher.outcome", record.outcome.name());
            span.text("usher.cost_usd", record.cost().map(|cost| cost.to_string()).as_deref());
        });
    }
}
