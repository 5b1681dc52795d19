//! Which model a model API is asked for. A price belongs to a model, so a caller's own choice
//! reaches a priced agent only if the policy lists it.

use std::sync::Arc;

use usher_policies::{Agent, Price};

use crate::route::Route;
use crate::{Error, Snapshot};

/// The name that chooses no model.
const AUTO: &str = "auto";
const MAX_RECORDED_BYTES: usize = 200;

pub(crate) enum ModelChoice {
    /// The request's `model` names no model, and goes as it is.
    Unnamed,
    /// One that the policy names.
    Named(Arc<str>),
    /// The caller's own, at an agent that is free or has no price. This is the start of its name.
    PassedOn(Arc<str>),
    /// The request's `model` is kept from the agent.
    Withheld,
}

impl ModelChoice {
    pub(super) fn of(snapshot: &Snapshot, agent: &Agent, route: &Route<'_>) -> Result<Self, Error> {
        let asked = route.turn.request.model.as_deref().unwrap_or(AUTO);
        let listed = agent.models.get_key_value(asked).map(|(name, _)| name);
        if let Some(name) = listed.or(agent.default_model.as_ref()) {
            return Ok(Self::Named(Arc::clone(name)));
        }
        let named_agent = snapshot.target(asked);
        let is_model = !asked.is_empty() && asked != AUTO && named_agent.is_none();
        if let Some(first) = agent.models.keys().next() {
            return match is_model && route.instead_of.is_none() {
                true => Err(not_listed(agent, asked)),
                false => Ok(Self::Named(Arc::clone(first))),
            };
        }
        let is_own_name = asked == &**agent.name() || named_agent.as_ref() == Some(&route.target);
        let is_priced = agent.price.is_some_and(|price| price != Price::default());
        Ok(match asked {
            "" | AUTO => Self::Unnamed,
            _ if is_priced && !is_own_name => Self::Withheld,
            _ if is_model => {
                Self::PassedOn(asked[..asked.floor_char_boundary(MAX_RECORDED_BYTES)].into())
            }
            _ => Self::Unnamed,
        })
    }

    /// The name to write into the request.
    pub(crate) fn replacement(&self) -> Option<&str> {
        match self {
            Self::Named(name) => Some(name),
            Self::Withheld => Some(AUTO),
            Self::Unnamed | Self::PassedOn(_) => None,
        }
    }

    /// The model that the agent is asked for, if it is asked for any.
    pub(crate) fn name(&self) -> Option<&Arc<str>> {
        match self {
            Self::Named(name) | Self::PassedOn(name) => Some(name),
            Self::Unnamed | Self::Withheld => None,
        }
    }
}

fn not_listed(agent: &Agent, asked: &str) -> Error {
    let listed: Vec<&str> = agent.models.keys().map(|name| &**name).collect();
    Error::NotFound(format!(
        "agent `{}` has no model `{asked:.200}`; its models are {}",
        agent.name(),
        listed.join(", ")
    ))
}
