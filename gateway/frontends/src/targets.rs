//! Who a caller is, and which agents it may name.

use std::sync::Arc;

use usher_pipeline::{Context, Error};
use usher_policies::Identity;
use usher_router::Target;

/// Strangers share one caller, and must not read each other's tasks.
pub(crate) fn is_anyone(context: Context<'_>, identity: &Identity) -> bool {
    let anonymous = context.snapshot.policy.anonymous.as_ref();
    identity.token.is_none()
        && anonymous.is_some_and(|caller| Arc::ptr_eq(caller, &identity.caller))
}

/// The agent of `agent` or `agent/skill`. Unlike chat's `model`, an unknown name is a mistake.
pub(crate) fn named(
    context: Context<'_>,
    identity: &Identity,
    name: &str,
) -> Result<Target, Error> {
    context.check_readable(name)?;
    let target = context.snapshot.target(name);
    let target =
        target.ok_or_else(|| Error::NotFound("there is no agent of that name".to_owned()))?;
    Error::unless_allowed(identity, &target)?;
    Ok(target)
}
