//! `usher keys`.

use std::path::Path;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use usher_policies::{Identity, KeyHash};
use usher_router::suggestion;

use super::output::{say, table};
use super::{OpenStore, load_policy};
use crate::auth::new_key;
use crate::store::StoredKey;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Make a key for a caller of the policy. It is shown once, and works at once
    Create {
        /// The caller whose agents, limits and budgets the key has
        caller: String,
        /// What the key is for
        #[arg(long)]
        name: Option<String>,
        /// How long it lasts (90d, 12h), its last day (2027-03-31), or an exact time
        #[arg(long, value_name = "WHEN")]
        expires: Option<String>,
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
    let open = async || OpenStore::at(&usher_policies::load_storage(config)?.path).await;
    match command {
        Command::Create { caller, name, expires, json } => {
            create(config, caller, name, expires, json).await
        }
        Command::List { json: true } => {
            say!(
                "{:#}",
                json!({"keys": open().await?.store.keys().await?.iter().map(describe).collect::<Value>()})
            )
        }
        Command::List { .. } => list(open().await?.store.keys().await?),
        Command::Revoke { id } => {
            let opened = open().await?;
            let keys = opened.store.keys().await?;
            let key = keys.into_iter().find(|key| key.id == id || key.hash == KeyHash::of(&id));
            let key = key.context("there is no such key; `usher keys list` shows the ids")?;
            ensure!(
                opened.store.revoke_key(key.id.clone(), Timestamp::now()).await?,
                "the key has gone"
            );
            opened.let_gateway_catch_up().await;
            say!("Revoked {}, a key of `{}`.", key.id, key.caller)
        }
    }
}

async fn create(
    config: &Path,
    caller: String,
    name: Option<String>,
    expires: Option<String>,
    json: bool,
) -> anyhow::Result<()> {
    let policy = load_policy(config)?;
    let hint = || suggestion(&caller, policy.callers.keys().map(String::as_str));
    let owner = policy
        .callers
        .get(&caller)
        .with_context(|| format!("the policy has no caller `{caller}`{}", hint()))?;
    let created = Timestamp::from_millisecond(Timestamp::now().as_millisecond())?;
    let expires = expires.map(|when| expiry(&when, created, &policy.timezone)).transpose()?;

    let secret = new_key()?;
    let hash = KeyHash::of(&secret);
    let key = StoredKey {
        id: format!("key_{}", hex::encode(&hash.0[..6])),
        hash,
        caller,
        name,
        created,
        expires,
        revoked: None,
    };
    OpenStore::at(&policy.process.storage).await?.store.add_key(key.clone()).await?;

    let accounts =
        Identity::of(owner).accounts(None).chain([policy.gateway.clone()]).collect::<Vec<_>>();
    let limits: Vec<String> =
        accounts.iter().map(|account| format!("{}: {}", account.scope, account.limits)).collect();
    if json {
        let mut description = describe(&key);
        description["key"] = secret.into();
        description["limits"] = limits.into();
        return say!("{description:#}");
    }
    // The key alone goes to standard output, so that a script can capture it.
    eprintln!(
        "Created {} for `{}`. It will not be shown again. The limits in force:",
        key.id, key.caller
    );
    limits.iter().for_each(|line| eprintln!("  {line}"));
    say!("{secret}")
}

fn expiry(when: &str, now: Timestamp, zone: &TimeZone) -> anyhow::Result<Timestamp> {
    let end_of_day =
        || when.parse::<Date>().ok()?.tomorrow().ok()?.to_zoned_datetime(zone.clone()).ok();
    let time = when.parse().ok();
    let time = time.or_else(|| Some(end_of_day().filter(|_| !when.contains(':'))?.timestamp()));
    let time = time.or_else(|| now.checked_add(humantime::parse_duration(when).ok()?).ok());
    let time = time.context(
        "--expires takes a length (90d), a day (2027-03-31) or a time (2027-03-31T12:00:00Z)",
    )?;
    ensure!(time > now, "--expires is in the past");
    Ok(time)
}

fn describe(key: &StoredKey) -> Value {
    json!({
        "id": key.id,
        "caller": key.caller,
        "name": key.name,
        "state": key.state(Timestamp::now()),
        "created": key.created,
        "expires": key.expires,
        "revoked": key.revoked,
    })
}

fn list(keys: Vec<StoredKey>) -> anyhow::Result<()> {
    if keys.is_empty() {
        return say!("There are no keys yet. `usher keys create CALLER` makes one.");
    }
    let row = |key: StoredKey| {
        let expires = key.expires.map_or_else(|| "never".to_owned(), |time| format!("{time:.0}"));
        let state = key.state(Timestamp::now()).to_owned();
        vec![
            key.id,
            key.caller,
            key.name.unwrap_or_default(),
            state,
            format!("{:.0}", key.created),
            expires,
        ]
    };
    say!(
        "{}",
        table(&["Id", "Caller", "Name", "State", "Created", "Expires"], keys.into_iter().map(row))
    )
}
