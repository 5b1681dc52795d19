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

use http::header;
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
    anonymous.is_some_and(|caller| Arc::ptr_eq(caller, &identity.caller))
}

/// A web page must not be able to act with whatever access its visitor's machine has.
fn check_origin(context: Context<'_>) -> Result<(), Error> {
    let is_allowed = |origin: &http::HeaderValue| {
        origin.to_str().is_ok_and(|origin| context.snapshot.policy.public.allows_origin(origin))
    };
    if context.headers.get_all(header::ORIGIN).iter().all(is_allowed) {
        return Ok(());
    }
    Err(Error::Forbidden("this origin is not in the policy's `allowed_origins`".to_owned()))
}

/// The agent of `agent` or `agent/skill`. Unlike chat's `model`, an unknown name is a mistake.
fn named(context: Context<'_>, identity: &Identity, name: &str) -> Result<Target, Error> {
    let target = context.snapshot.target(name);
    let target =
        target.ok_or_else(|| Error::NotFound("there is no agent of that name".to_owned()))?;
    Error::unless_allowed(identity, &target)?;
    Ok(target)
}
