//! `usher forget`.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;
use tokio_util::task::TaskTracker;
use usher_ledger::erasure::erase;
use usher_store::EndUser;
use usher_tokens::Tokens;

use super::output::{count, say};
use super::{ACTOR, OpenStore, load_policy};

#[derive(clap::Args)]
pub(super) struct Options {
    /// The end user, as requests and tokens name them
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    user: String,
    /// Only this caller's user of that name
    #[arg(long)]
    caller: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(config: &Path, options: Options) -> Result<()> {
    let policy = load_policy(config)?;
    let opened = OpenStore::of(config).await?;
    opened.let_gateway_catch_up().await;
    let audit = opened.audit().await?;
    let user = EndUser { name: options.user.into(), caller: options.caller.map(Into::into) };
    let tokens = Tokens::new(&opened.store, &audit, Arc::default(), TaskTracker::new())?;
    let connections = tokens.disconnect_user(&policy.agents, &user).await?;
    let erased = erase(&opened.store, &user, connections as u64).await?;
    erased.audit(&audit, ACTOR, &user).await;
    audit.close().await?;
    opened.let_gateway_catch_up().await;

    let counts = [
        (erased.recordings, "recording"),
        (erased.entries, "stored record"),
        (erased.tasks, "task"),
        (erased.verdicts, "verdict"),
        (erased.connections, "connected account"),
    ];
    // A caller that was removed may still have left something, but a misspelt one has not.
    if let Some(caller) = user.caller.filter(|name| !policy.callers.contains_key(&**name)) {
        ensure!(
            counts.iter().any(|(number, _)| *number > 0),
            "the policy has no caller `{caller}`"
        );
    }
    if erased.is_held_by_reader {
        eprintln!(
            "A long read of the store keeps the text in its files. A running Usher overwrites it \
             when that read ends. With none running, run this again then."
        );
    }
    if options.json {
        return say!("{:#}", json!(erased));
    }
    say!(
        "Erased {}. The sums are unchanged.",
        counts.map(|(number, noun)| count(number as usize, noun)).join(", ")
    )
}
