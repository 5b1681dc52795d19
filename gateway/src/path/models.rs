//! `GET /v1/models`: the names that this caller may put in `model`.

use serde_json::{Value, json};
use usher_policies::{Identity, Policy};

use super::{Context, Error, Exchange, identify};

/// Lists them all, or describes the one called `name`.
pub(crate) async fn models(
    context: Context<'_>,
    name: Option<&str>,
    exchange: &mut Exchange<'_>,
) -> Result<(), Error> {
    let identity = identify(context, exchange).await?;
    exchange.send_json(&describe(&context.snapshot.policy, &identity, name)?).await
}

fn describe(policy: &Policy, identity: &Identity, name: Option<&str>) -> Result<Value, Error> {
    let allowed = policy
        .skills
        .iter()
        .enumerate()
        .filter(|(index, _)| identity.caller.agents.contains(*index));
    let mut names = std::iter::once("auto".to_owned()).chain(allowed.flat_map(|(_, agent)| {
        let skills = agent.skills.keys().map(|skill| format!("{}/{skill}", agent.name));
        std::iter::once(agent.name.clone()).chain(skills)
    }));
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
