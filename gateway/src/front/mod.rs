//! What callers see: each protocol's requests are decoded here, sent down the one path, and
//! answered in kind.

pub(crate) mod a2a;
pub(crate) mod chat;
pub(crate) mod mcp;
mod models;
mod readiness;
pub(crate) mod tasks;
mod usage;

use std::sync::Arc;

use usher_policies::Identity;
use usher_router::Target;

pub(crate) use self::models::models;
pub(crate) use self::readiness::readiness;
pub(crate) use self::usage::usage;
use crate::gateway::Gateway;
use crate::path::{Context, Error};
use crate::snapshot::Snapshot;

/// What every URL that Usher gives out starts with.
pub(crate) fn public_url(gateway: &Gateway, snapshot: &Snapshot) -> String {
    let scheme = if gateway.has_tls { "https" } else { "http" };
    let listening = || gateway.address.get().map(|address| format!("{scheme}://{address}"));
    snapshot.policy.public.url.clone().or_else(listening).unwrap_or_default()
}

/// Strangers share one caller, and must not read each other's tasks.
fn is_anyone(context: Context<'_>, identity: &Identity) -> bool {
    let anonymous = context.snapshot.policy.anonymous.as_ref();
    identity.token.is_none()
        && anonymous.is_some_and(|caller| Arc::ptr_eq(caller, &identity.caller))
}

/// The agent of `agent` or `agent/skill`. Unlike chat's `model`, an unknown name is a mistake.
fn named(context: Context<'_>, identity: &Identity, name: &str) -> Result<Target, Error> {
    context.gateway.registry.check_readable(context.snapshot, name)?;
    let target = context.snapshot.target(name);
    let target =
        target.ok_or_else(|| Error::NotFound("there is no agent of that name".to_owned()))?;
    Error::unless_allowed(identity, &target)?;
    Ok(target)
}
