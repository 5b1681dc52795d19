//! `usher keys`.

use std::fs;
use std::path::Path;

use anyhow::{Context, anyhow};
use serde_json::json;
use usher_ledger::keys;
use usher_ledger::keys::{KeyOrder, KeyRing, ListedKey, NewKey};
use usher_policies::Inputs;
use usher_policies::edit::add_caller;
use usher_store::new_key;

use super::output::{say, table};
use super::{ACTOR, OpenStore, load_policy};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Make a key for a caller of the policy. It is shown once, and works at once
    Create {
        #[command(flatten)]
        order: KeyOrder,
        /// Add the caller to the policy file first, with no limits of its own
        #[arg(long)]
        add_caller: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a fresh secret, for an operator's key or a variable. Nothing is stored
    Generate,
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
        Command::Create { order, add_caller, json } => {
            create(config, order, add_caller, json).await
        }
        Command::Generate => say!("{}", new_key()?),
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

async fn create(
    config: &Path,
    order: KeyOrder,
    adds_caller: bool,
    json: bool,
) -> anyhow::Result<()> {
    let policy = load_policy(config)?;
    let opened = OpenStore::of(config).await?;
    let new = match policy.callers.contains_key(&order.caller) {
        true => order.make(&policy)?,
        false if adds_caller => make_with_caller(config, order, &opened).await?,
        false => order.make(&policy).map_err(|error| anyhow!("{error}; --add-caller adds it"))?,
    };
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

/// The file is written only once the order is known to be good.
async fn make_with_caller(
    config: &Path,
    order: KeyOrder,
    opened: &OpenStore,
) -> anyhow::Result<NewKey> {
    let edited = add_caller(&fs::read_to_string(config)?, &order.caller);
    let edited = edited
        .context("the policy's `callers` cannot be edited from here; add the caller by hand")?;
    let new = order.make(&usher_policies::parse(&edited, config, &mut Inputs::default())?)?;
    fs::write(config, edited).with_context(|| format!("cannot write {}", config.display()))?;
    eprintln!("Added the caller `{}` to {}.", new.listed.caller, config.display());
    // Once for the gateway to see that the file holds still, and once for it to load it.
    opened.let_gateway_catch_up().await;
    opened.let_gateway_catch_up().await;
    Ok(new)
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
