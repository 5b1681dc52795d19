//! `usher check`.

use std::path::Path;

use usher_policies::Limits;

use super::load_snapshot;
use super::output::{count, say};

const SHOWN_WARNINGS: usize = 50;

pub(super) async fn run(config: &Path) -> anyhow::Result<()> {
    let snapshot = load_snapshot(config).await?;
    let policy = &snapshot.policy;
    for warning in &policy.warnings {
        say!("warning: {}: {warning}", config.display())?;
    }
    let warnings = snapshot.router.warnings();
    for warning in warnings.iter().take(SHOWN_WARNINGS) {
        say!("warning: {}: {warning}", config.display())?;
    }
    if warnings.len() > SHOWN_WARNINGS {
        say!("warning: and {} more like these", warnings.len() - SHOWN_WARNINGS)?;
    }
    say!(
        "{} is valid: {}, {}, {}, {}.",
        config.display(),
        count(policy.callers.len(), "caller"),
        count(policy.agents.len(), "agent"),
        count(snapshot.router.skills().count(), "skill"),
        count(policy.routing.rules.len(), "rule"),
    )?;
    snapshot.router.model().iter().try_for_each(|model| say!("  model: {model}"))?;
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
