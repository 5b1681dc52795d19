//! `usher replay`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use indicatif::ProgressBar;
use usher_admin::changes::with_keyed_hashes;
use usher_admin::replay;
use usher_admin::replay::{Change, Replay, Trial};
use usher_fleet::Registry;
use usher_policies::{Inputs, PolicyError, Usd};
use usher_store::StateFolder;

use super::output::{count, say, table};
use super::{OpenStore, build_snapshot, load_policy, verdicts};

const SHOWN_CHARACTERS: usize = 50;

#[derive(clap::Args)]
pub(super) struct Options {
    /// The proposed policy. It is read as if it were in the place of the one in force
    new: PathBuf,
    /// How many of the newest recorded requests
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    limit: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(config: &Path, options: Options) -> anyhow::Result<()> {
    let text =
        std::fs::read_to_string(&options.new).with_context(|| options.new.display().to_string())?;
    let proposed = usher_policies::parse(&text, config, &mut Inputs::default());
    let proposed = proposed.map_err(|error| PolicyError { file: options.new, ..error })?;
    let in_force = load_policy(config)?;
    let opened = OpenStore::of(config).await?;
    opened.let_gateway_catch_up().await;
    let ids = replay::recorded(&opened.store, &in_force, options.limit as usize).await?;
    ensure!(in_force.is_recording || !ids.is_empty(), replay::NOT_RECORDING);

    let (state, audit) = (StateFolder::of(&opened.storage), opened.audit().await?);
    let registered = Registry::open(opened.store.clone(), &audit).await?.sections();
    let (in_force, proposed) =
        (in_force.with(config, &registered)?, proposed.with(config, &registered)?);
    let in_force =
        Arc::new(build_snapshot(with_keyed_hashes(in_force, &audit), state.clone(), None).await?);
    verdicts::load(&in_force).await;
    let proposed = build_snapshot(proposed, state, Some(Arc::clone(&in_force))).await?;
    let (trial, bar) = (
        Trial { store: &opened.store, in_force: &in_force, proposed: &proposed, services: None },
        ProgressBar::new(ids.len() as u64),
    );
    let replay = trial.run(bar.wrap_iter(ids.into_iter())).await?;
    bar.finish_and_clear();
    if options.json { say!("{}", serde_json::to_string_pretty(&replay)?) } else { print(&replay) }
}

fn print(replay: &Replay) -> anyhow::Result<()> {
    say!("Replayed {}. No agent was called.\n", count(replay.requests, "recorded request"))?;
    let effects = [
        ("Unchanged", replay.unchanged),
        ("Changed agent", replay.changed_agent),
        ("Changed skill", replay.changed_skill),
        ("Lost access", replay.lost_access),
        ("Lost route", replay.lost_route),
        ("Gained route", replay.gained_route),
    ];
    say!(
        "{}\n",
        table(
            &["Effect", ">Requests"],
            effects.map(|(effect, count)| vec![effect.to_owned(), count.to_string()])
        )
    )?;
    let (before, after) = (replay.cost_before_usd, replay.cost_after_usd);
    let (sign, change): (_, Usd) =
        if after < before { ("-", before - after) } else { ("+", after - before) };
    say!("They were charged ${}.", replay.spent_usd)?;
    say!("Estimated cost: ${before} before, ${after} after ({sign}${change}).")?;
    if replay.unpriced > 0 {
        say!("That leaves out {} with no price.", count(replay.unpriced, "request"))?;
    }
    if replay.skipped > 0 {
        say!("{} could not be replayed.", count(replay.skipped, "other request"))?;
    }
    if replay.changes.is_empty() {
        return Ok(());
    }
    let row = |change: &Change| {
        let [before, after] = [&change.before, &change.after]
            .map(|target| target.clone().unwrap_or_else(|| "-".to_owned()));
        let (effect, text) = (
            change.change.name().replace('_', " "),
            change.text.chars().take(SHOWN_CHARACTERS).collect(),
        );
        vec![change.request_id.to_string(), change.caller.to_string(), effect, before, after, text]
    };
    say!(
        "\n{}",
        table(
            &["Request", "Caller", "Effect", "Before", "After", "Text"],
            replay.changes.iter().map(row)
        )
    )
}
