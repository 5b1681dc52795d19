//! What a change of policy takes away, which must never go unsaid.

use std::collections::HashMap;

use secrecy::ExposeSecret;
use serde::Serialize;
use usher_policies::{Outline, Policy, Problem};
use utoipa::ToSchema;

/// What a change takes away.
#[derive(Default, Serialize, ToSchema)]
pub struct Removals {
    /// Each budget, rate and limit on concurrency that stops applying.
    pub limits: Vec<String>,
    /// Where each secret is that the policy would lose. The history has only its token.
    pub secrets: Vec<String>,
    /// Each key made at run time that would end with its caller.
    pub keys: Vec<String>,
}

/// The limits that `next` no longer has. `text` is the version before it, masked or not, and `ids`
/// are that version's callers' by name. This blocks.
pub(super) fn removed_limits(text: &str, ids: &HashMap<&str, &str>, next: &Policy) -> Vec<Problem> {
    let names: HashMap<_, _> = next.caller_ids().into_iter().map(|(name, id)| (id, name)).collect();
    let renamed = ids.iter().filter_map(|(old, id)| Some((*old, *names.get(id)?))).collect();
    let outlines = Outline::of(text).zip(Outline::of(next.text.expose_secret()));
    outlines.map(|(old, new)| old.limits_removed_by(&new, &renamed)).unwrap_or_default()
}

pub(super) fn removed_between(current: &Policy, next: &Policy) -> Vec<Problem> {
    removed_limits(current.text.expose_secret(), &current.caller_ids(), next)
}

pub(super) fn messages(limits: &[Problem]) -> Vec<String> {
    limits.iter().map(|limit| limit.message.clone()).collect()
}

pub(super) fn log(limits: &[String], version: &str) {
    for limit in limits {
        tracing::warn!(limit, version, "this version of the policy removes a limit");
    }
}
