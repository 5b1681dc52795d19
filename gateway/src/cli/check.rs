//! `usher check`.

use std::path::{Path, PathBuf};

use futures_util::future::join_all;
use usher_agents::pool::Pool;
use usher_fleet::HealthChecker;
use usher_frontends::transport;
use usher_pipeline::Snapshot;
use usher_policies::{Agent, Limits};
use usher_router::{Mistake, suggestion};

use super::output::{count, say};
use super::{load_snapshot, pins};

const SHOWN_WARNINGS: usize = 50;

pub(super) async fn run(
    config: &Path,
    connects: bool,
    contracts: Option<Option<PathBuf>>,
) -> anyhow::Result<()> {
    let snapshot = load_snapshot(config).await?;
    let policy = &snapshot.policy;
    transport::Listeners::load(&policy.process)?;
    for warning in &policy.warnings {
        say!("warning: {}: {warning}", config.display())?;
    }
    let warnings = [unknown_tools(&snapshot), snapshot.router.warnings()].concat();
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
    if !snapshot.toolbox.tools.is_empty() {
        say!("  MCP: {}", count(snapshot.toolbox.tools.len(), "tool"))?;
    }
    for account in policy.accounts().filter(|account| *account.limits != Limits::default()) {
        say!("  {}: {}", account.scope, account.limits)?;
    }
    for caller in policy.callers.values() {
        caller
            .per_user
            .iter()
            .try_for_each(|limits| say!("  each user of {}: {limits}", caller.account.scope))?;
    }
    if connects {
        try_agents(&snapshot).await?;
    }
    match contracts {
        Some(file) => pins::check_contracts(config, &snapshot, file.as_deref()).await,
        None => Ok(()),
    }
}

async fn try_agents(snapshot: &Snapshot) -> anyhow::Result<()> {
    let checker = HealthChecker::new(&snapshot.state)?;
    let try_agent = async |agent: &Agent| {
        // The snapshot's own sessions have been closed.
        let pool = Pool::new(&agent.pool, None);
        let checks = pool.endpoints().iter().map(async |endpoint| {
            let result = checker
                .ask_freely(&snapshot.policy, agent, async |options| {
                    endpoint.backend.check(options).await
                })
                .await;
            endpoint.backend.close().await;
            (format!("agent `{}` at {}", agent.name(), endpoint.config.backend.origin()), result)
        });
        join_all(checks).await
    };
    let results = join_all(snapshot.policy.agents.iter().map(try_agent)).await;
    let mut failures = 0;
    for (endpoint, result) in results.into_iter().flatten() {
        failures += usize::from(result.is_err());
        match result {
            Ok(()) => say!("  ok: {endpoint}")?,
            Err(error) => say!("  failed: {endpoint} {error}")?,
        }
    }
    anyhow::ensure!(failures == 0, "{} cannot be used", count(failures, "endpoint"));
    Ok(())
}

/// A misspelt tool would escape its price and its rate.
fn unknown_tools(snapshot: &Snapshot) -> Vec<Mistake> {
    let (mut warnings, agents) =
        (Vec::new(), snapshot.policy.agents.iter().zip(&snapshot.manifests));
    for (agent, manifest) in agents.filter(|(agent, _)| agent.protocol.offers_tools()) {
        let Some(manifest) = manifest else { continue };
        for (name, terms) in &agent.terms {
            let problem = match (snapshot.toolbox.own(agent.name(), name), &terms.text_argument) {
                (None, _) => {
                    let hint =
                        suggestion(name, manifest.skills.iter().map(|tool| tool.name.as_str()));
                    format!("the server has no such tool{hint}")
                }
                (Some(tool), Some(argument))
                    if tool.definition()["inputSchema"]["properties"][argument].is_null() =>
                {
                    format!("the tool has no argument `{argument}`")
                }
                _ => continue,
            };
            warnings.push(Mistake::new(&["agents", agent.name(), "skills", name], problem));
        }
    }
    warnings
}
