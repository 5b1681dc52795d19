//! What callers see: each protocol's requests are decoded here, sent down the one path, and
//! answered in kind.

pub(crate) mod a2a;
pub(crate) mod chat;
pub(crate) mod mcp;
mod models;
mod usage;

use http::header;
use usher_policies::Identity;
use usher_router::Target;

pub(crate) use self::models::models;
pub(crate) use self::usage::usage;
use crate::path::{Context, Error};

/// What every URL that Usher gives out starts with.
fn public_url(context: Context<'_>) -> String {
    let listening = || context.gateway.address.get().map(|address| format!("http://{address}"));
    context.snapshot.policy.public.url.clone().or_else(listening).unwrap_or_default()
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
