//! What to hold for the tools that a provider runs itself, such as web search.

use usher_policies::{Tariff, Usd};
use usher_protocol::Request;

/// No answer makes more calls, so a request that holds for this many needs no bound.
const MOST_CALLS: u64 = 100;
/// The bound that a request is given where a budget has no room for those.
pub(super) const ADDED_BOUND: u64 = 10;
/// What a tool finds is billed as input.
const INPUT_PER_CALL: u64 = 10_000;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct HostedHold {
    pub(super) fees: Usd,
    pub(super) input: u64,
    /// Whether the request has such tools, and each has a known fee.
    pub(super) is_priced: bool,
    /// Whether nothing in the request bounds their calls.
    pub(super) is_unbounded: bool,
}

impl HostedHold {
    pub(super) fn of(request: &Request, tariff: &Tariff<'_>) -> Self {
        let tools = request.hosted_tools();
        let fees: Option<Vec<Usd>> = tools.iter().map(|tool| tariff.fee_of(tool)).collect();
        let Some(dearest) = fees.into_iter().flatten().max() else { return Self::default() };
        let bound = request.max_hosted_calls();
        let calls = bound.unwrap_or(MOST_CALLS);
        Self {
            fees: dearest.times(calls),
            input: INPUT_PER_CALL.saturating_mul(calls),
            is_priced: true,
            is_unbounded: bound.is_none(),
        }
    }
}
