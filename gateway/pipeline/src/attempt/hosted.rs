//! What to hold for the tools that a provider runs itself, such as web search.

use usher_policies::{Tariff, Usd};
use usher_protocol::Request;

/// How many calls are held for, unless the request bounds them.
const USUAL_CALLS: u64 = 10;
/// What a tool finds is billed as input.
const INPUT_PER_CALL: u64 = 10_000;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct HostedHold {
    pub(super) fees: Usd,
    pub(super) input: u64,
    /// Whether the request has such tools, and each has a known fee.
    pub(super) is_priced: bool,
}

impl HostedHold {
    pub(super) fn of(request: &Request, tariff: &Tariff<'_>) -> Self {
        let tools = request.hosted_tools();
        let fees: Option<Vec<Usd>> = tools.iter().map(|tool| tariff.fee_of(tool)).collect();
        let Some(dearest) = fees.into_iter().flatten().max() else { return Self::default() };
        let calls = request.max_hosted_calls().unwrap_or(USUAL_CALLS);
        Self {
            fees: dearest.times(calls),
            input: INPUT_PER_CALL.saturating_mul(calls),
            is_priced: true,
        }
    }
}
