//! `usher pins`, and `usher check --contracts`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use usher_fleet::HealthChecker;
use usher_fleet::pins::{Pins, changes_from, fingerprint};
use usher_guards::contracts::Change;
use usher_pipeline::Snapshot;
use usher_policies::Agent;
use usher_policies::backend::Oauth;
use usher_protocol::Manifest;

use super::output::{count, printable, say};
use super::{ACTOR, OpenStore, load_snapshot};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show how each agent's tools or card differ from the pinned ones
    Show,
    /// Pin what an agent offers now
    Approve {
        agent: String,
        /// Refuse unless its changes are still those that `show` printed with this fingerprint
        #[arg(long)]
        fingerprint: Option<String>,
    },
    /// Print the pins as JSON, for `usher check --contracts FILE`
    Export,
}

/// Each agent that has tools or a card, and what it offers now if it could be asked.
fn offers(snapshot: &Snapshot) -> impl Iterator<Item = (&Agent, Option<Arc<Manifest>>)> {
    let agents = snapshot
        .policy
        .agents
        .iter()
        .enumerate()
        .filter(|(_, agent)| agent.protocol.describes_itself());
    agents.map(|(index, agent)| match needs_user(agent) {
        // Only a gateway has a user's token, and it saves what it reads.
        true => (agent, snapshot.offered[index].clone()),
        false => (agent, HealthChecker::live_manifest(&snapshot.pools[index])),
    })
}

fn needs_user(agent: &Agent) -> bool {
    agent.oauth.as_ref().is_some_and(Oauth::is_personal)
}

/// The store's pins, to which the agents that have none are added.
async fn stored_pins(opened: &OpenStore, snapshot: &Snapshot) -> Result<Pins> {
    let pins = Pins::default();
    pins.load(&opened.store).await?;
    for (agent, offered) in offers(snapshot).filter(|(agent, _)| pins.get(agent.name()).is_none()) {
        if let Some(offered) = offered {
            opened
                .store
                .pin(agent.name().to_string(), serde_json::to_string(&offered)?, false)
                .await?;
            eprintln!("Agent `{}` had no pin, and now has one.", agent.name());
        }
    }
    pins.load(&opened.store).await.map(|()| pins)
}

fn by_agent(pins: &Pins, snapshot: &Snapshot) -> BTreeMap<String, Arc<Manifest>> {
    offers(snapshot)
        .filter_map(|(agent, _)| Some((agent.name().to_string(), pins.get(agent.name())?)))
        .collect()
}

pub(super) async fn run(config: &Path, command: Command) -> Result<()> {
    let snapshot = load_snapshot(config).await?;
    let opened = OpenStore::of(config).await?;
    let pins = stored_pins(&opened, &snapshot).await?;
    match command {
        Command::Export => say!("{:#}", json!(by_agent(&pins, &snapshot))),
        Command::Show => offers(&snapshot).try_for_each(|(agent, offered)| match offered {
            Some(offered) => print_changes(agent, &pins.changes(agent, &offered)),
            None => say!("{}: did not say what it offers", agent.name()),
        }),
        Command::Approve { agent: name, fingerprint: seen } => {
            let found = offers(&snapshot).find(|(agent, _)| **agent.name() == name);
            let (agent, offered) = found.with_context(|| {
                format!("the policy has no agent `{name}` with tools or a card")
            })?;
            let offered =
                offered.with_context(|| format!("agent `{name}` did not say what it offers"))?;
            let changes = pins.changes(agent, &offered);
            ensure!(
                seen.is_none_or(|seen| seen == fingerprint(&changes)),
                "that is not the fingerprint of the changes that agent `{name}` has now; read `usher pins show`"
            );
            print_changes(agent, &changes)?;
            let audit = opened.audit().await?;
            pins.approve(&opened.store, &audit, ACTOR, agent, &offered).await?;
            audit.close().await?;
            opened.let_gateway_catch_up().await;
            say!("Approved {}.", count(changes.len(), "change"))
        }
    }
}

fn print_changes(agent: &Agent, changes: &[Change]) -> Result<()> {
    if changes.is_empty() {
        return say!("{}: as pinned", agent.name());
    }
    say!(
        "{}: {} (fingerprint {})",
        agent.name(),
        count(changes.len(), "change"),
        fingerprint(changes)
    )?;
    for change in changes {
        say!("  {}", describe(change))?;
        for (sign, item) in [('-', &change.pinned), ('+', &change.live)] {
            if *item != Value::Null {
                say!("    {sign} {}", printable(&item.to_string()))?;
            }
        }
    }
    Ok(())
}

fn describe(change: &Change) -> String {
    let breakage = change.incompatibility.as_ref().map(|cause| format!(", incompatibly: {cause}"));
    printable(&(change.summary() + &breakage.unwrap_or_default()))
}

/// Fails if a caller that worked with the pinned schemas may now fail, or if that cannot be told.
pub(super) async fn check_contracts(
    config: &Path,
    snapshot: &Snapshot,
    file: Option<&Path>,
) -> Result<()> {
    let pins = match file {
        Some(file) => {
            let advice = || {
                format!("{} is not a file of pins; `usher pins export` prints one", file.display())
            };
            let text = std::fs::read_to_string(file).with_context(advice)?;
            serde_json::from_str(text.trim_start_matches('\u{feff}')).with_context(advice)?
        }
        None => by_agent(&stored_pins(&OpenStore::of(config).await?, snapshot).await?, snapshot),
    };
    let mut failures = 0;
    for (agent, offered) in offers(snapshot) {
        let name = agent.name();
        let changes = match (pins.get(&**name), offered) {
            (Some(pin), Some(offered)) => changes_from(pin, agent, &offered),
            (_, None) if needs_user(agent) => {
                say!("  not checked: agent `{name}` shows its tools only to a user")?;
                continue;
            }
            (_, offered) => {
                failures += 1;
                say!(
                    "  failed: agent `{name}` {}",
                    if offered.is_some() { "has no pin" } else { "did not say what it offers" }
                )?;
                continue;
            }
        };
        let is_broken = changes.iter().any(|change| change.incompatibility.is_some());
        failures += usize::from(is_broken);
        say!("  {}: the contract of agent `{name}`", if is_broken { "failed" } else { "ok" })?;
        changes.iter().try_for_each(|change| say!("    {}", describe(change)))?;
    }
    ensure!(failures == 0, "{} failed", count(failures, "contract"));
    Ok(())
}
