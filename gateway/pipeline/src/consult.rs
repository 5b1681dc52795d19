//! Puts a question of Usher's own to an agent, for a command.

use std::sync::Arc;

use usher_ledger::Kind;
use usher_policies::{Account, Caller, Identity, Scope, ScopeKind};
use usher_protocol::{Message, Part, Request, Wire};
use usher_router::{AgentSet, Stage};

use crate::route::Route;
use crate::routing::GATEWAY;
use crate::{Context, Error, Exchange, Pipeline, RequestKind, Sender, Turn};

#[derive(Clone, Copy, PartialEq)]
pub enum Consultation {
    Drafting,
    /// This has the judge's output cap, and draws on its budget.
    Judging,
}

/// What `agent` answers to `instructions` and `question`. The ledger names the gateway as its caller.
pub async fn consult(
    context: Context<'_>,
    agent: &str,
    [instructions, question]: [String; 2],
    purpose: Consultation,
) -> Result<String, Error> {
    let Context { services, snapshot, headers, .. } = context;
    let unknown = || Error::NotFound(format!("the policy has no agent `{agent}`"));
    let target = snapshot.router.find(agent).ok_or_else(unknown)?;
    let messages = vec![Message::system(instructions), Message::user(vec![Part::Text(question)])];
    let turn = Turn::from(Request::new(messages, None, false, Wire::None));

    let sender = Sender::new(&services.trees, snapshot, headers, gateway_identity(), false).await?;
    let log = context.begin(RequestKind::OTHER);
    let mut exchange = Exchange::new(context, &sender, &turn, log, context.cancellation());
    let route = Route::new(&sender, &turn, target, Stage::Explicit, 1.0);
    exchange.route = Some(match purpose {
        Consultation::Drafting => route,
        Consultation::Judging => {
            let output_cap = snapshot.policy.routing.judge.as_ref().map(|judge| judge.max_tokens());
            Route { kind: Kind::Judge, stage: Stage::Judge, output_cap, ..route }
        }
    });
    let response = Pipeline::IN_TASK.send(&mut exchange).finish().await?;
    Ok(exchange.unless_failed(response)?.text(&turn.request).unwrap_or_default())
}

fn gateway_identity() -> Identity {
    let scope = Scope::new(ScopeKind::Caller, GATEWAY);
    Identity::of(&Arc::new(Caller {
        account: Account { scope, limits: Arc::default(), paced: true },
        team: None,
        agents: AgentSet::default(),
        per_user: None,
        own_rights: Default::default(),
        team_tools: Default::default(),
        has_tool_search: false,
        acts_as: None,
        requires_call_path: false,
        tags: Default::default(),
    }))
}
