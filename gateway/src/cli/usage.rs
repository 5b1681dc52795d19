//! `usher usage`.

use std::io::{Write, stdout};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde_json::json;
use usher_fleet::LiveCatalogue;
use usher_ledger::correction::Change;
use usher_ledger::report::csv::BYTE_ORDER_MARK;
use usher_ledger::report::{Bound, Dimension, Report, Selection};
use usher_ledger::totals::Totals;
use usher_ledger::{Record, correction, report};
use usher_policies::{Catalogue, Policy, Usd, Window, Zone};
use usher_router::suggestion;
use usher_store::StateFolder;

use super::output::{count, dollars, say, table};
use super::{ACTOR, OpenStore, calls, load_policy};

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    /// What to group by, joined by commas: agent, model, skill, stage, caller, team, user, key, day, month or tag:NAME
    #[arg(long, value_delimiter = ',', default_value = "agent", value_hint = clap::ValueHint::Other)]
    by: Vec<Dimension>,
    /// Only the calls that match, such as team=shop or tag:project=atlas; several must all match
    #[arg(long = "where", global = true, value_name = "WHAT=NAME", value_parser = filter)]
    filters: Vec<(Dimension, String)>,
    /// The first day (2026-12-01), or an exact time
    #[arg(long, global = true, value_name = "WHEN")]
    from: Option<Bound>,
    /// The last day, or an exact time
    #[arg(long, global = true, value_name = "WHEN")]
    to: Option<Bound>,
    /// The zone that days are counted in [default: the policy's]
    #[arg(long, global = true, value_name = "ZONE", allow_hyphen_values = true)]
    timezone: Option<Zone>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    /// Print CSV
    #[arg(long, global = true, conflicts_with = "json")]
    csv: bool,
    /// Start the CSV with the byte order mark that Excel needs
    #[arg(long, global = true)]
    bom: bool,
}

fn filter(text: &str) -> Result<(Dimension, String), String> {
    let (dimension, name) = text.split_once('=').ok_or("expected a filter such as team=shop")?;
    match dimension.parse::<Dimension>()? {
        dimension if dimension.is_time() => Err("use --from and --to for a range".to_owned()),
        dimension => Ok((dimension, name.to_owned())),
    }
}

#[derive(clap::Subcommand)]
enum Command {
    /// List single calls, newest first
    Calls(calls::Options),
    /// List the pairs of skills that requests fitted about equally
    CloseCalls,
    /// Set what one call cost
    Correct {
        /// The request's id, as in x-usher-request-id
        id: String,
        /// The right cost, in dollars
        #[arg(long, value_name = "USD")]
        cost: Usd,
        /// Why, for the ledger
        #[arg(long)]
        reason: Option<String>,
    },
    /// Charge an agent's past calls again, at the price that the policy has now
    Reprice {
        /// The agent whose price was wrong; --from and --to say when
        agent: String,
        /// Why, for the ledger
        #[arg(long)]
        reason: Option<String>,
        /// Show the change without recording it
        #[arg(long)]
        dry_run: bool,
    },
}

pub(super) async fn run(config: &Path, options: Options) -> anyhow::Result<()> {
    let opened = OpenStore::of(config).await?;
    let zone = options.timezone.map_or_else(|| opened.storage.timezone.clone(), |zone| zone.0);
    let window = report::window(options.from, options.to, &zone)?;
    let store = &*opened.store;
    opened.let_gateway_catch_up().await;

    let is_listing = matches!(options.command, None | Some(Command::Calls(_)));
    ensure!(
        is_listing || (options.filters.is_empty() && !options.csv),
        "--where and --csv are only for reports and calls"
    );
    ensure!(options.csv || !options.bom, "--bom is only for --csv");
    for (at, (by, _)) in options.filters.iter().enumerate() {
        let is_first = options.filters[..at].iter().all(|(earlier, _)| earlier != by);
        ensure!(is_first, "--where takes one `{by}`; to see several, use --by {by}");
    }
    let selection = Selection { window, zone, filters: options.filters };
    if options.bom {
        stdout().write_all(BYTE_ORDER_MARK.as_bytes())?;
    }

    let (change, is_dry_run) = match options.command {
        None => {
            let is_everything = window == Window::FOREVER && selection.filters.is_empty();
            let selection = selection.for_sums().map_err(anyhow::Error::msg)?;
            let report = Report::build(store, &options.by, selection).await?;
            return match (options.json, options.csv) {
                (true, _) => say!("{}", serde_json::to_string_pretty(&report.usage())?),
                (_, true) => say!("{}", report.to_csv()?.trim_end_matches('\n')),
                _ if report.rows.is_empty() && is_everything => {
                    say!("No calls have been made yet.")
                }
                _ => say!("{}", report_table(&report)),
            };
        }
        Some(Command::Calls(own)) if options.csv => {
            return calls::write_csv(store, selection, own).await;
        }
        Some(Command::Calls(own)) => return calls::list(store, selection, own, options.json).await,
        Some(Command::CloseCalls) => {
            return super::close_calls::print(store, window, options.json).await;
        }
        Some(Command::Correct { id, cost, reason }) => {
            let audit = opened.audit().await?;
            let change = correction::set_cost(store, &id, cost, reason.as_deref()).await?;
            audit
                .record(
                    ACTOR,
                    "usage.correct",
                    &json!({"id": id, "cost_usd": cost, "reason": reason}),
                )
                .await;
            (change, false)
        }
        Some(Command::Reprice { agent, reason, dry_run }) => {
            let policy = Arc::new(load_policy(config)?);
            let catalogue = load_catalogue(Arc::clone(&policy)).await?;
            let hint = || suggestion(&agent, policy.agents.iter().map(|known| &**known.name()));
            let known = policy.agents.iter().find(|known| **known.name() == *agent);
            let known =
                known.with_context(|| format!("the policy has no agent `{agent}`{}", hint()))?;
            let mut prices = known.models.values().map(|model| model.price).chain([known.price]);
            ensure!(
                catalogue.is_some() || prices.any(|price| price.is_some()),
                "agent `{agent}` has no price in the policy"
            );
            let price_of = |record: &Record| {
                let (skill, model) = (record.skill.as_deref(), record.model.as_deref());
                let tariff = known.tariff(catalogue.as_deref(), skill, model);
                let is_lookup = known.protocol.offers_tools() && skill.is_none();
                let tariff = if is_lookup { tariff.without_call_fee() } else { tariff };
                tariff.price_at(record.usage.input())
            };
            let audit = opened.audit().await?;
            let change =
                correction::reprice(store, &agent, window, price_of, reason.as_deref(), dry_run)
                    .await?;
            if !dry_run {
                let detail = json!({
                    "agent": agent,
                    "calls": change.calls,
                    "price": known.price.map(|price| price.to_string()),
                    "reason": reason,
                });
                audit.record(ACTOR, "usage.reprice", &detail).await;
            }
            (change, dry_run)
        }
    };
    opened.let_gateway_catch_up().await;
    let Change { calls, before, after } = change;
    match (options.json, is_dry_run) {
        (true, _) => {
            say!("{:#}", json!({"calls": calls, "before_usd": before, "after_usd": after}))
        }
        _ if calls == 0 => say!("There is nothing to correct."),
        (_, true) => say!("Would correct {} from ${before} to ${after}.", count(calls, "call")),
        (_, false) => say!("Corrected {} from ${before} to ${after}.", count(calls, "call")),
    }
}

async fn load_catalogue(policy: Arc<Policy>) -> anyhow::Result<Option<Arc<Catalogue>>> {
    let open = move || LiveCatalogue::open(&policy, &StateFolder::of(&policy.storage()), None);
    Ok(tokio::task::spawn_blocking(open).await?.get())
}

pub(crate) fn report_table(report: &Report) -> String {
    let row = |names: Vec<String>, totals: &Totals| {
        let counts = [totals.requests, totals.errors, totals.input_tokens, totals.output_tokens];
        let marks = [(totals.estimated, "estimated"), (totals.unpriced, "unpriced")];
        let marks = marks
            .iter()
            .filter(|(calls, _)| *calls > 0)
            .map(|(calls, mark)| format!("{calls} {mark}"));
        let names =
            names.into_iter().map(|name| if name.is_empty() { "-".to_owned() } else { name });
        let last = [dollars(report::cost(totals)), marks.collect::<Vec<_>>().join(", ")];
        names.chain(counts.map(|count| count.to_string())).chain(last).collect()
    };
    let total_label =
        (0..report.by.len()).map(|column| if column == 0 { "total" } else { " " }.to_owned());
    let rows = report.rows.iter().map(|(names, totals)| row(names.clone(), totals));
    let figures = [">requests", ">errors", ">input tokens", ">output tokens", ">cost", ""];
    let names: Vec<_> = report.by.iter().map(ToString::to_string).collect();
    let headings: Vec<&str> = names.iter().map(String::as_str).chain(figures).collect();
    table(&headings, rows.chain([row(total_label.collect(), &report.total())]))
}
