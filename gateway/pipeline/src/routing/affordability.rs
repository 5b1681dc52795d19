//! Whether a caller's budgets could pay for any call that routing might lead to. If not, nothing
//! should be spent on routing its request.

use std::sync::Arc;
use std::time::Duration;

use usher_limiter::{Ask, Input, Limiter, Origin, Output, Refusal, SHORTEST_USEFUL_CAP};
use usher_policies::{Account, Agent, Caller, Limits, Price};
use usher_protocol::{Protocol, Request};
use usher_router::Target;

use crate::route::Route;
use crate::{Context, Snapshot, count_input};

/// What a caller wants the encoder for.
#[derive(Clone, Copy)]
pub enum Search<'a> {
    /// To find the agent for this request.
    Agent(&'a Request),
    /// To find a tool.
    Tool,
}

/// The least that one call would hold.
#[derive(Clone, Copy, PartialEq)]
struct LeastCall {
    price: Price,
    /// Whether its agent is sent the whole request.
    has_input: bool,
    output: u64,
}

/// Refuses only a caller that no agent would admit, however long it waited.
pub(super) async fn check(
    context: Context<'_>,
    caller: &Caller,
    accounts: &[Account],
    search: Search<'_>,
) -> Result<(), Refusal> {
    if accounts.iter().all(|account| account.limits.budgets.is_empty()) {
        return Ok(());
    }
    let calls = least_calls(context.snapshot, caller, search);
    let Search::Agent(request) = search else {
        return fits_any(context, accounts, &calls, 0).await;
    };
    fits_request(context, accounts, &calls, request).await
}

/// The same for a request that has been routed, and is about to be stored as a task.
pub(crate) async fn check_route(context: Context<'_>, route: &Route<'_>) -> Result<(), Refusal> {
    let only_budgets = |limits: &mut Limits| {
        (limits.requests, limits.tokens, limits.concurrent) = (None, None, None)
    };
    let policy = &context.snapshot.policy;
    let payers = route.sender.identity.accounts(route.user).chain([policy.gateway.clone()]);
    let budgeted = payers.filter(|account| !account.limits.budgets.is_empty());
    let accounts: Vec<_> = budgeted.map(|account| account.with(only_budgets)).collect();
    if accounts.is_empty() {
        return Ok(());
    }
    let request = &route.turn.request;
    let cheaper = |agent: &&Agent| policy.agents.get(agent.cheaper?);
    let agents =
        std::iter::successors(Some(route.agent(policy)), cheaper).take(policy.agents.len());
    let skill = route.target.skill.as_deref();
    let calls =
        agents.map(|agent| LeastCall::at(context.snapshot, agent, skill, Search::Agent(request)));
    let calls: Vec<_> = calls.collect();
    fits_request(context, &accounts, &calls, request).await
}

async fn fits_request(
    context: Context<'_>,
    accounts: &[Account],
    calls: &[LeastCall],
    request: &Request,
) -> Result<(), Refusal> {
    if fits_any(context, accounts, calls, request.index.input_ceiling()).await.is_ok() {
        return Ok(());
    }
    // A budget that is spent needs no count of a long request.
    fits_any(context, accounts, calls, 1).await?;
    fits_any(context, accounts, calls, count_input(&request.index).await).await
}

/// The refusal is that of the first call.
async fn fits_any(
    context: Context<'_>,
    accounts: &[Account],
    calls: &[LeastCall],
    input: u64,
) -> Result<(), Refusal> {
    let mut refusal = None;
    for call in calls {
        let ask = Ask {
            accounts,
            origin: Origin::default(),
            input: Input::Counted(if call.has_input { input } else { 0 }),
            output: Output::Capped(call.output),
            max_output: None,
            choices: 1,
            price: call.price,
            patience: Duration::ZERO,
        };
        match context.services.limiter.admit(&ask).await {
            Err(spent @ Refusal::OverBudget(_)) => refusal = refusal.or(Some(spent)),
            // Other calls' holds mostly come back.
            Ok(_) | Err(_) => return Ok(()),
        }
    }
    refusal.map_or(Ok(()), Err)
}

fn least_calls(snapshot: &Snapshot, caller: &Caller, search: Search<'_>) -> Vec<LeastCall> {
    let agents = &snapshot.policy.agents;
    let mut calls = Vec::new();
    for (index, skill) in destinations(snapshot, caller, search) {
        let stand_ins = std::iter::successors(Some(index), |index| agents[*index].cheaper);
        for index in stand_ins.take(agents.len()).filter(|index| caller.agents.contains(*index)) {
            let call = LeastCall::at(snapshot, &agents[index], skill.as_deref(), search);
            if !calls.contains(&call) {
                calls.push(call);
            }
        }
    }
    // No budget bounds what an unpriced encoder costs, so a free agent is no reason to use one.
    let is_paid = |call: &LeastCall| call.price != Price::default();
    if snapshot.policy.encoder_price.is_none() && calls.iter().any(is_paid) {
        calls.retain(is_paid);
    }
    calls
}

/// The agents, by position, and the skills that the encoder's answer could lead to.
fn destinations(
    snapshot: &Snapshot,
    caller: &Caller,
    search: Search<'_>,
) -> Vec<(usize, Option<Arc<str>>)> {
    let Search::Agent(request) = search else {
        let tools = snapshot.toolbox.tools.values().filter(|tool| tool.is_for(caller));
        return tools.map(|tool| (tool.agent_index, Some(tool.name.clone()))).collect();
    };
    let routing = &snapshot.policy.routing;
    // A follow-up may stay with the agent that a rule chose for an earlier turn.
    let ruled = routing.rules.iter().filter(|_| request.index.user_turns() > 1);
    let named = ruled.map(|rule| &rule.to).chain(&routing.fallback);
    let targets =
        snapshot.router.targets().cloned().chain(named.filter_map(|to| snapshot.target(to)));
    let allowed = targets.filter(|target| caller.agents.contains(target.agent_index));
    allowed.map(|Target { agent_index, skill, .. }| (agent_index, skill)).collect()
}

impl LeastCall {
    fn at(snapshot: &Snapshot, agent: &Agent, skill: Option<&str>, search: Search<'_>) -> Self {
        let models = agent.models.keys().map(|model| Some(&**model)).chain([None]);
        let prices = models.filter_map(|model| snapshot.tariff(agent, skill, model).price_at(0));
        let price = prices.min_by_key(|price| price.worst_cost(1000, 1000)).unwrap_or_default();
        let Search::Agent(request) = search else {
            return Self { price, has_input: false, output: 1 };
        };
        let shortest = agent.max_output_tokens.unwrap_or(u64::MAX).min(SHORTEST_USEFUL_CAP);
        let cap = request.output_cap.or(agent.hold_tokens);
        let (has_input, output) = match agent.protocol {
            // It may have the earlier turns already.
            Protocol::A2a | Protocol::Http => {
                (request.index.user_turns() == 1, agent.hold_tokens.unwrap_or(1))
            }
            Protocol::Mcp | Protocol::OpenApi | Protocol::Workflow => (false, 1),
            _ => (true, cap.unwrap_or(shortest).saturating_mul(request.choices)),
        };
        Self { price, has_input, output }
    }
}
