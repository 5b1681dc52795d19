//! `usher keys`.

use std::path::Path;

use anyhow::Context;
use serde_json::json;
use usher_ledger::keys;
use usher_ledger::keys::{KeyOrder, KeyRing, ListedKey};

use super::output::{say, table};
use super::{ACTOR, OpenStore, load_policy};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Make a key for a caller of the policy. It is shown once, and works at once
    Create {
        #[command(flatten)]
        order: KeyOrder,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the keys that were made here. Keys in the policy are not among them
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Stop a key from working
    Revoke {
        /// The id that `list` shows, or the key itself
        id: String,
    },
}

pub(super) async fn run(config: &Path, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Create { order, json } => create(config, order, json).await,
        Command::List { json } => {
            let keys = keys::list(&OpenStore::of(config).await?.store).await?;
            if json { say!("{:#}", json!({"keys": keys})) } else { list(keys) }
        }
        Command::Revoke { id } => {
            let opened = OpenStore::of(config).await?;
            let ring =
                KeyRing { store: &opened.store, audit: &opened.audit().await?, actor: ACTOR };
            let key = ring
                .revoke(&id)
                .await?
                .context("there is no such key; `usher keys list` shows the ids")?;
            opened.let_gateway_catch_up().await;
            say!("Revoked {}, a key of `{}`.", key.id, key.caller)
        }
    }
}

async fn create(config: &Path, order: KeyOrder, json: bool) -> anyhow::Result<()> {
    let new = order.make(&load_policy(config)?)?;
    let opened = OpenStore::of(config).await?;
    KeyRing { store: &opened.store, audit: &opened.audit().await?, actor: ACTOR }.add(&new).await?;
    if json {
        return say!("{}", serde_json::to_string_pretty(&new)?);
    }
    // The key alone goes to standard output, so that a script can capture it.
    let ListedKey { id, caller, .. } = &new.listed;
    eprintln!("Created {id} for `{caller}`. It will not be shown again. The limits in force:");
    new.limits.iter().for_each(|line| eprintln!("  {line}"));
    say!("{}", new.key)
}

fn list(keys: Vec<ListedKey>) -> anyhow::Result<()> {
    if keys.is_empty() {
        return say!("There are no keys yet. `usher keys create CALLER` makes one.");
    }
    let row = |key: ListedKey| {
        let expires = key.expires.map_or_else(|| "never".to_owned(), |time| format!("{time:.0}"));
        vec![
            key.id,
            key.caller,
            key.name.unwrap_or_default(),
            key.state.to_owned(),
            format!("{:.0}", key.created),
            expires,
        ]
    };
    say!(
        "{}",
        table(&["Id", "Caller", "Name", "State", "Created", "Expires"], keys.into_iter().map(row))
    )
}
