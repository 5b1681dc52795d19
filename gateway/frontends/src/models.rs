//! The names that a caller may put in `model`.

use indexmap::IndexSet;
use usher_pipeline::{Error, RequestKind, Snapshot};
use usher_policies::Identity;

pub(crate) const MODELS_PATH: &str = "/v1/models";
pub(crate) const MODELS: RequestKind = RequestKind::new("models", "GET /v1/models");

pub(crate) fn find_model(names: IndexSet<String>, name: &str) -> Result<&str, Error> {
    names
        .contains(name)
        .then_some(name)
        .ok_or_else(|| Error::NotFound("there is no such model".into()))
}

pub(crate) fn model_names(snapshot: &Snapshot, identity: &Identity) -> IndexSet<String> {
    let allowed = snapshot
        .skills
        .iter()
        .enumerate()
        .filter(|(index, _)| identity.caller.agents.contains(*index));
    let agents = allowed.flat_map(|(index, agent)| {
        let is_server = snapshot.policy.agents[index].protocol.offers_tools();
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
    // Several agents may have one model.
    std::iter::once("auto".to_owned()).chain(agents).chain(tools).collect()
}
