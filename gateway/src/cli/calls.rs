//! `usher usage calls`.

use std::io::{Write, stdout};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;
use usher_ledger::CorrectedAttempt;
use usher_ledger::report::{CallPages, Dimension, ListedCall, Selection, csv};
use usher_store::Store;

use super::output::{dollars, say, table};

const USUAL_LIMIT: usize = 20;

#[derive(clap::Args)]
pub(super) struct Options {
    /// Only this request
    id: Option<String>,
    /// Only this agent's
    #[arg(long)]
    agent: Option<String>,
    /// How many [default: 20, or all with --csv]
    #[arg(long)]
    limit: Option<usize>,
    /// Only those older than this call, such as the last of an earlier list
    #[arg(long, value_name = "ID")]
    before: Option<String>,
}

/// Writes each page as it is read.
pub(super) async fn write_csv(
    store: &Store,
    selection: Selection,
    options: Options,
) -> anyhow::Result<()> {
    let mut left = options.limit.unwrap_or(usize::MAX);
    let mut pages = options.pages(selection);
    stdout().write_all(csv::call_headings()?.as_bytes())?;
    while let Some(page) = pages.next(store, left).await? {
        left -= page.len();
        stdout().write_all(csv::call_rows(&page)?.as_bytes())?;
    }
    Ok(())
}

pub(super) async fn list(
    store: &Store,
    selection: Selection,
    options: Options,
    is_json: bool,
) -> anyhow::Result<()> {
    let limit = options.limit.unwrap_or(USUAL_LIMIT);
    let zone = selection.zone.clone();
    let mut pages = options.pages(selection);
    let mut calls = Vec::new();
    while let Some(page) = pages.next(store, limit - calls.len()).await? {
        calls.extend(page);
    }
    if is_json {
        let calls = Vec::from_iter(calls.iter().map(ListedCall::from));
        return say!("{:#}", json!({"calls": calls, "next": pages.cursor()}));
    }
    let headings =
        ["id", "time", "caller", "agent", "model", "outcome", ">input", ">output", ">cost", ""];
    say!("{}", table(&headings, calls.iter().map(|call| row(call, &zone))))?;
    pages.cursor().inspect(|last| eprintln!("For older calls, add --before {last}"));
    Ok(())
}

impl Options {
    fn pages(self, mut selection: Selection) -> CallPages {
        selection.filters.extend(self.agent.map(|name| (Dimension::Agent, name)));
        CallPages::new(selection, self.id, self.before)
    }
}

fn row(call @ CorrectedAttempt { record, .. }: &CorrectedAttempt, zone: &TimeZone) -> Vec<String> {
    let time = Timestamp::from_millisecond(record.at_ms).unwrap_or_default();
    let marks = [(record.estimated, "estimated"), (call.corrections > 0, "corrected")];
    vec![
        record.id.clone(),
        zone.to_datetime(time).strftime("%F %T").to_string(),
        record.caller.to_string(),
        record.agent.to_string(),
        record.model.as_deref().unwrap_or("-").escape_debug().to_string(),
        record.outcome.name().to_owned(),
        record.usage.input().to_string(),
        record.usage.output.to_string(),
        dollars(call.cost),
        Vec::from_iter(marks.into_iter().filter_map(|(is_set, mark)| is_set.then_some(mark)))
            .join(", "),
    ]
}
