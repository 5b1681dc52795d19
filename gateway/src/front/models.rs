//! `GET /v1/models`: the names that this caller may put in `model`.

use indexmap::IndexSet;
use serde_json::{Value, json};
use usher_agents::Protocol;
use usher_policies::Identity;

use crate::path::{Context, Error, Exchange, identify};
use crate::snapshot::Snapshot;

/// Lists them all, or describes the one called `name`.
pub(crate) async fn models(
    context: Context<'_>,
    name: Option<&str>,
    exchange: &mut Exchange<'_>,
) -> Result<(), Error> {
    let identity = identify(context, exchange).await?;
    exchange.send_json(&describe(context.snapshot, &identity, name)?).await
}

fn describe(snapshot: &Snapshot, identity: &Identity, name: Option<&str>) -> Result<Value, Error> {
    let allowed = snapshot
        .skills
        .iter()
        .enumerate()
        .filter(|(index, _)| identity.caller.agents.contains(*index));
    let agents = allowed.flat_map(|(index, agent)| {
        let is_server = snapshot.policy.agents[index].protocol == Protocol::Mcp;
        let skills = agent
            .skills
            .keys()
            .filter(move |_| !is_server)
            .map(|skill| format!("{}/{skill}", agent.name));
        let models = snapshot.policy.agents[index].models.keys().map(ToString::to_string);
        std::iter::once(agent.name.clone()).chain(skills).chain(models)
    });
    let tools = snapshot.toolbox.tools.values().filter(|tool| tool.is_for(&identity.caller));
    let tools = tools.map(|tool| format!("{}/{}", tool.agent, tool.name));
    let names = std::iter::once("auto".to_owned()).chain(agents).chain(tools);
    // Several agents may have one model.
    let mut names = IndexSet::<String>::from_iter(names).into_iter();
    let model =
        |id: String| json!({"id": id, "object": "model", "created": 0, "owned_by": "usher"});
    Ok(match name {
        Some(name) => names
            .find(|id| id == name)
            .map(model)
            .ok_or(Error::NotFound("there is no such model".into()))?,
        None => json!({"object": "list", "data": names.map(model).collect::<Value>()}),
    })
}
