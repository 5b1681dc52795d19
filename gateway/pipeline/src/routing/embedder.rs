//! Finds the agent that a request for embeddings names. Such a request is never routed, and no other
//! agent stands in, since two models' vectors cannot be compared.

use usher_policies::{Agent, Identity};
use usher_protocol::{InvalidRequest, Protocol};
use usher_router::{Target, suggestion};

use crate::{Error, Snapshot};

/// The agent called `model`, or else the caller's first that has a model of that name.
pub(crate) fn named_embedder(
    snapshot: &Snapshot,
    identity: &Identity,
    model: Option<&str>,
) -> Result<Target, Error> {
    let invalid = |message: String| InvalidRequest { message, param: Some("model") };
    let model = model.filter(|model| !["", "auto"].contains(model));
    let model = model.ok_or_else(|| invalid("embeddings are not routed; name an agent".into()))?;
    let agents = snapshot.policy.agents.iter().enumerate();
    let usable = agents.filter(|(index, agent)| {
        agent.protocol == Protocol::OpenAi && identity.caller.agents.contains(*index)
    });
    let has_model = |agent: &Agent| {
        agent.models.contains_key(model) || agent.default_model.as_deref() == Some(model)
    };
    let host = || snapshot.target(usable.clone().find(|(_, agent)| has_model(agent))?.1.name());
    let Some(target) = snapshot.router.find(model).or_else(host) else {
        let hint = suggestion(model, usable.map(|(_, agent)| &**agent.name()));
        return Err(Error::NotFound(format!("there is no agent or model `{model:.200}`{hint}")));
    };
    Error::unless_allowed(identity, &target)?;
    match snapshot.protocol_of(&target) {
        Protocol::OpenAi => Ok(Target { skill: None, ..target }),
        other => {
            Err(invalid(format!("`{}` is an {other} agent, and has no embeddings", target.agent))
                .into())
        }
    }
}
