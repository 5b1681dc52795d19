//! `usher audit`.

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::json;
use usher_ledger::AuditStore;
use usher_ledger::audit::{Head, ListedEntry, Verdict, key};
use usher_store::{Page, StateFolder};

use super::output::{say, table};
use super::{ACTOR, OpenStore};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List entries, newest first
    List {
        /// How many
        #[arg(long, default_value_t = 50)]
        limit: u16,
        /// Only entries with a lower number
        #[arg(long, value_name = "ENTRY")]
        before: Option<i64>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Check the whole chain. Exits with status 1 if an entry was edited or removed
    Verify {
        /// An "audit head" from the gateway's log, which must still be in the chain
        #[arg(long)]
        head: Option<Head>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Move the audit key out of a store that holds it, and into a file for `audit.key_file`
    MoveKey {
        /// The file to create [default: the policy's `audit.key_file`]
        file: Option<PathBuf>,
    },
}

pub(super) async fn run(config: &Path, command: Command) -> anyhow::Result<()> {
    let opened = OpenStore::of(config).await?;
    opened.let_gateway_catch_up().await;
    match command {
        Command::List { limit, before, json } => {
            let entries = opened
                .store
                .audit_before(Page { before: before.unwrap_or(i64::MAX), limit })
                .await?;
            list(entries.into_iter().map(Into::into).collect(), json)
        }
        Command::Verify { head, json } => report(&opened.audit().await?.verify(head).await?, json),
        Command::MoveKey { file } => move_key(opened, file).await,
    }
}

async fn move_key(opened: OpenStore, file: Option<PathBuf>) -> anyhow::Result<()> {
    let file = file.or(opened.storage.audit_key.clone());
    let file = file.context("name the file for the key, as in `usher audit move-key audit.key`")?;
    let audit = key::move_out(opened.store, &StateFolder::of(&opened.storage), &file).await?;
    audit.record(ACTOR, "audit.move_key", &json!({})).await;
    say!(
        "Moved the key to {}. Give each replica a copy as `audit.key_file` before it next starts.",
        file.display()
    )
}

fn list(entries: Vec<ListedEntry>, json: bool) -> anyhow::Result<()> {
    if json {
        return say!("{:#}", json!({"entries": entries}));
    }
    let row = |entry: ListedEntry| {
        let actor = entry.actor.unwrap_or_else(|| "-".to_owned());
        vec![
            entry.seq.to_string(),
            format!("{:.0}", entry.time),
            actor,
            entry.action,
            entry.detail.to_string(),
        ]
    };
    say!(
        "{}",
        table(&[">Entry", "Time", "Actor", "Action", "Details"], entries.into_iter().map(row))
    )
}

fn report(verdict: &Verdict, json: bool) -> anyhow::Result<()> {
    match verdict {
        _ if json => say!("{}", serde_json::to_string_pretty(verdict)?)?,
        Verdict { problems, .. } if !problems.is_empty() => say!("{}", problems.join("\n"))?,
        Verdict { entries, head: Some(head), .. } => {
            say!("The audit log is intact. Entries: {entries}. Head: {head}")?
        }
        Verdict { head: None, .. } => say!("The audit log is empty.")?,
    }
    anyhow::ensure!(verdict.problems.is_empty(), "the audit log has been altered");
    Ok(())
}
