//! `usher check`.

use std::path::Path;

use usher_policies::Limits;

use super::load_snapshot;
use super::output::{count, say};

pub(super) async fn run(config: &Path) -> anyhow::Result<()> {
    let snapshot = load_snapshot(config).await?;
    let policy = &snapshot.policy;
    for warning in &policy.warnings {
        say!("warning: {}: {warning}", config.display())?;
    }
    say!(
        "{} is valid: {}, {}, {}, {}.",
        config.display(),
        count(policy.callers.len(), "caller"),
        count(policy.agents.len(), "agent"),
        count(snapshot.router.skills().count(), "skill"),
        count(policy.routing.rules.len(), "rule"),
    )?;
    for account in policy.accounts().filter(|account| *account.limits != Limits::default()) {
        say!("  {}: {}", account.scope, account.limits)?;
    }
    for caller in policy.callers.values() {
        caller
            .per_user
            .iter()
            .try_for_each(|limits| say!("  each user of {}: {limits}", caller.account.scope))?;
    }
    Ok(())
}
