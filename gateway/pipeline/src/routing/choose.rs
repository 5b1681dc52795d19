//! The one function that routes, for the gateway, `usher route`, `usher eval`, the playground and
//! replay. The router knows of agents, but not of tools, workflows or who may use which.

use std::sync::Arc;

use usher_policies::{Identity, Policy};
use usher_protocol::InvalidRequest;
use usher_router::{
    Abilities, AgentSet, Decision, Part, Query, RouteError, Stage, Target, check_name, misspelt,
    suggestion,
};

use crate::{Error, Snapshot};

/// Where `query` goes when `sender` sends it. With no sender, it may go to any agent that is not
/// internal. The query's own `caller` and `allowed` are not read.
pub async fn choose(
    snapshot: &Snapshot,
    sender: Option<&Identity>,
    query: Query<'_>,
) -> Result<Decision, Error> {
    let rights = Rights { snapshot, sender };
    let respelt = query.model.and_then(|model| snapshot.with_slash(model));
    let query = Query { model: respelt.as_deref().or(query.model), ..query };
    if let Some(tool) = rights.named_server(query.model.filter(|model| model.contains('/')))? {
        return Ok(explicit(tool));
    }
    let query = rights.restrict(query);
    let hosts = rights.hosts_of(query.model);
    let Some(first) = hosts.first() else {
        query.model.map_or(Ok(()), |model| rights.check_model(model))?;
        return choose_among(rights, query).await;
    };
    if hosts.len() > 1 {
        let allowed = AgentSet::only(hosts.iter().copied());
        let routed = Query { model: None, allowed, ..query.clone() };
        let decision = Box::pin(choose_among(rights, routed)).await?;
        if decision.target.is_some() {
            return Ok(decision);
        }
    }
    let model = Some(&**snapshot.policy.agents[*first].name());
    Box::pin(choose_among(rights, Query { model, ..query })).await
}

/// Asks the router again, without each agent that it chooses and that cannot have the request.
async fn choose_among(rights: Rights<'_>, mut query: Query<'_>) -> Result<Decision, Error> {
    let snapshot = rights.snapshot;
    loop {
        let mut decision = snapshot.router.route(&query).await?;
        decision.candidates.retain(|candidate| rights.allows_skill(&candidate.target));
        rights.narrow(&mut decision);
        // A stray "yes" after a run has ended must not start another.
        let is_stray =
            |to: &&Target| decision.stage == Stage::Conversation && snapshot.is_workflow(to);
        if let Some(workflow) = decision.target.as_ref().filter(is_stray) {
            query.allowed = query.allowed.without(workflow.agent_index, snapshot.skills.len());
            continue;
        }
        let chosen = decision.target.as_mut().filter(|to| snapshot.protocol_of(to).offers_tools());
        let Some(server) = chosen else { return Ok(decision) };
        if server.skill.is_none() {
            server.skill = Box::pin(rights.text_tool(server, &query)).await?;
        }
        if server.skill.is_some() && rights.allows_skill(server) {
            return Ok(decision);
        }
        if decision.stage == Stage::Explicit
            && query.model.is_some_and(|model| *model == *server.agent)
        {
            let message = format!(
                "no tool of `{0}` takes this caller's free text; name one, as `{0}/tool`",
                server.agent
            );
            return Err(InvalidRequest { message, param: Some("model") }.into());
        }
        query.allowed = query.allowed.without(server.agent_index, snapshot.skills.len());
    }
}

/// [`choose`] for a person to read: it lists the nearest skills even when a name or a rule decides.
pub async fn explain(
    snapshot: &Snapshot,
    sender: Option<&Identity>,
    query: Query<'_>,
) -> Result<Decision, Error> {
    let rights = Rights { snapshot, sender };
    let mut decision = choose(snapshot, sender, query.clone()).await?;
    snapshot.router.add_rivals(&rights.restrict(query), &mut decision).await;
    decision.candidates.retain(|candidate| rights.allows_skill(&candidate.target));
    Ok(decision)
}

/// The caller that an operator asks to route as.
pub fn caller_named(policy: &Policy, name: &str) -> Result<Identity, InvalidRequest> {
    policy.callers.get(name).map(Identity::of).ok_or_else(|| {
        let hint = suggestion(name, policy.callers.keys().map(String::as_str));
        InvalidRequest { message: format!("the policy has no caller `{name}`{hint}"), param: None }
    })
}

/// The MCP server or tool that `model` names. The router knows only the tools that take text.
pub fn named_server(
    snapshot: &Snapshot,
    identity: &Identity,
    model: Option<&str>,
) -> Result<Option<Target>, Error> {
    Rights { snapshot, sender: Some(identity) }.named_server(model)
}

/// The decision for a request that names its target.
pub(crate) fn explicit(target: Target) -> Decision {
    Decision::given(Stage::Explicit, target, 1.0)
}

/// The agents and tools that one sender may use.
#[derive(Clone, Copy)]
struct Rights<'a> {
    snapshot: &'a Snapshot,
    sender: Option<&'a Identity>,
}

impl<'a> Rights<'a> {
    fn agents(self) -> &'a AgentSet {
        self.sender.map_or(&self.snapshot.policy.open_agents, |sender| &sender.caller.agents)
    }

    /// False only for a tool that the sender's list of tools leaves out.
    fn allows_skill(self, target: &Target) -> bool {
        let is_tool = self.snapshot.protocol_of(target).offers_tools();
        let tool = target.skill.as_deref().filter(|_| is_tool);
        tool.zip(self.sender)
            .is_none_or(|(tool, sender)| sender.caller.allows_tool(&target.agent, tool))
    }

    /// The sender's agents, by position, that list `model` among their `models`.
    fn hosts_of(self, model: Option<&str>) -> Vec<usize> {
        let Some(model) = model else { return Vec::new() };
        let agents = self.snapshot.policy.agents.iter().enumerate();
        let listing = agents.filter(|(_, agent)| agent.models.contains_key(model));
        let is_host = |index: &usize| {
            self.agents().contains(*index) && self.snapshot.router.find(model).is_none()
        };
        listing.map(|(index, _)| index).filter(is_host).collect()
    }

    /// Any other model's name is routed, so a slip in an agent's would be served by another agent.
    fn check_model(self, model: &str) -> Result<(), Error> {
        let snapshot = self.snapshot;
        if let Some(target) = snapshot.target(model) {
            let index = target.agent_index;
            let is_unknown = snapshot.router.find(model).is_none();
            // The skill may be on a card that has never been read.
            return match is_unknown
                && snapshot.lacks_manifest(index)
                && self.agents().contains(index)
            {
                true => Err(Error::Out(target.agent)),
                false => Ok(()),
            };
        }
        if model == "auto" {
            return Ok(());
        }
        let agents = snapshot.policy.agents.iter().enumerate();
        let mut own =
            agents.filter(|(index, _)| self.agents().contains(*index)).map(|(_, agent)| agent);
        let names = own.clone().map(|agent| &**agent.name());
        let meant = misspelt(model.split('/').next().unwrap_or(model), names);
        match meant.filter(|_| own.all(|agent| agent.usual_model() != Some(model))) {
            Some(meant) => Err(Error::NotFound(format!(
                "there is no agent or model `{model:.200}`; did you mean `{meant}`?"
            ))),
            None => Ok(()),
        }
    }

    fn restrict(self, query: Query<'a>) -> Query<'a> {
        let caller = self.sender.map(|sender| &**sender.name());
        let verdict_scope = self.sender.map(|sender| &**sender.caller.id());
        Query { caller, verdict_scope, allowed: self.agents().clone(), ..query }
    }

    /// Keeps only the parts that the sender may send, and the equals that can stand for the choice.
    fn narrow(self, decision: &mut Decision) {
        let snapshot = self.snapshot;
        let is_sendable = |part: &Part| {
            let lacks_tool =
                part.target.skill.is_none() && snapshot.protocol_of(&part.target).offers_tools();
            !lacks_tool && self.allows_skill(&part.target)
        };
        if !decision.parts.iter().all(is_sendable) {
            decision.parts.clear();
        }
        // Two tools or workflows of one name may act on different things.
        let only_answers = |target: &Target| {
            !snapshot.protocol_of(target).offers_tools() && !snapshot.is_workflow(target)
        };
        let Some(chosen) = decision.target.as_ref().filter(|_| !decision.equals.is_empty()) else {
            return;
        };
        // An agent that the policy keeps for outages or for lean times is not tried otherwise.
        let agents = decision
            .equals
            .iter()
            .chain([chosen])
            .map(|to| &snapshot.policy.agents[to.agent_index]);
        let reserves: Vec<usize> =
            agents.flat_map(|agent| [agent.fallback, agent.cheaper]).flatten().collect();
        decision.equals.retain(|equal| {
            only_answers(chosen) && only_answers(equal) && !reserves.contains(&equal.agent_index)
        });
    }

    fn named_server(self, model: Option<&str>) -> Result<Option<Target>, Error> {
        let snapshot = self.snapshot;
        let named = model.and_then(|model| snapshot.target(model));
        let Some(target) = named.filter(|named| snapshot.protocol_of(named).offers_tools()) else {
            return Ok(None);
        };
        let index = target.agent_index;
        if !self.agents().contains(index) {
            return Err(RouteError::Forbidden(target.agent.to_string()).into());
        }
        let is_up = !snapshot.is_unheard(index) && snapshot.pools[index].has_untried(&[]);
        match target.skill.as_deref() {
            _ if !self.allows_skill(&target) => Err(Error::Forbidden(format!(
                "this caller may not use the tool `{:.300}`",
                target.to_string()
            ))),
            // While its server is down, a fallback may have it.
            Some(tool)
                if snapshot.toolbox.own(&target.agent, tool).is_none()
                    && (is_up || check_name(tool).is_err()) =>
            {
                Err(Error::NotFound(format!("agent `{}` has no tool `{tool:.200}`", target.agent)))
            }
            _ => Ok(Some(target)),
        }
    }

    /// Of a server's tools that take text, the one that fits the request best.
    async fn text_tool(
        self,
        server: &Target,
        query: &Query<'_>,
    ) -> Result<Option<Arc<str>>, Error> {
        let router = &self.snapshot.router;
        let is_usable = |tool: &Target| tool.agent == server.agent && self.allows_skill(tool);
        let mut tools: Vec<Target> =
            router.skills().filter(|tool| is_usable(tool)).cloned().collect();
        if tools.len() > 1 {
            let allowed = AgentSet::only([server.agent_index]);
            let ranked =
                router.search(&Query { allowed, needs: Abilities::NONE, ..query.clone() }).await?;
            tools.splice(..0, ranked.into_iter().map(|candidate| candidate.target));
        }
        Ok(tools.into_iter().find(is_usable).and_then(|tool| tool.skill))
    }
}
