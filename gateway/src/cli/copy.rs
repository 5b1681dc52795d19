//! `usher backup` and `usher migrate`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use usher_policies::{Storage, StoreUrl, Usd};

use super::OpenStore;
use super::output::{count, say};
use crate::audit::key::{self, STORED_KEY};
use crate::ledger::totals::Totals;
use crate::store::{OversightStore, SqlStore, StateFolder};

#[derive(clap::Args)]
pub(super) struct Migration {
    /// The URL of an empty PostgreSQL database
    #[arg(long, value_name = "URL", env = "USHER_MIGRATE_TO", hide_env_values = true)]
    to: String,
    /// A backup to restore [default: the policy's `storage`]
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
}

fn check_exists(storage: &Storage) -> Result<()> {
    let exists = storage.postgres.is_some() || storage.path.is_file();
    ensure!(exists, "there is no store at {}", storage.path.display());
    Ok(())
}

fn describe(totals: &Totals) -> String {
    let tokens = totals.input_tokens.saturating_add(totals.output_tokens);
    let calls = count(totals.attempts as usize, "call");
    format!("{calls}, {tokens} tokens and ${}", Usd::from_nanos(totals.cost_nanos))
}

pub(super) async fn back_up(config: &Path, file: &Path) -> Result<()> {
    let storage = usher_policies::load_storage(config)?;
    check_exists(&storage)?;
    ensure!(!file.exists(), "{} exists already, and is never overwritten", file.display());
    let (opened, _) = OpenStore::open(storage).await?;
    opened.let_gateway_catch_up().await;

    // The copy gets its name only once it is whole.
    let cannot_write = || format!("cannot write {}", file.display());
    let folder = std::path::absolute(file)?.with_file_name("");
    let workshop = tempfile::tempdir_in(&folder).with_context(cannot_write)?;
    let draft = workshop.path().join("copy");
    let totals = opened.store.copy_to(&SqlStore::sqlite(&draft).await?, Vec::new()).await?;
    let keep = || {
        File::open(&draft)?.sync_all()?;
        tempfile::TempPath::try_from_path(&draft)?.persist_noclobber(file)?;
        File::open(&folder)?.sync_all()
    };
    keep().with_context(cannot_write)?;
    let megabytes = fs::metadata(file)?.len() as f64 / 1e6;
    say!("Wrote {} ({megabytes:.1} MB): {}.", file.display(), describe(&totals))
}

pub(super) async fn migrate(config: &Path, Migration { to, from }: Migration) -> Result<()> {
    let url = StoreUrl::postgres(&to, Path::new("")).context("`--to` must be a postgres:// URL")?;
    let own = usher_policies::load_storage(config)?;
    let storage = match from {
        Some(path) => Storage { path, postgres: None, state: None, ..own.clone() },
        None => own.clone(),
    };
    ensure!(
        storage.postgres.is_none(),
        "`storage` is PostgreSQL already; name the SQLite file with --from"
    );
    check_exists(&storage)?;
    let (source, ownership) = OpenStore::open(storage).await?;
    ensure!(ownership.is_some(), "a gateway is running on that store; stop it first");

    let settings = key_to_carry(&source, &own).await?.map(|key| (STORED_KEY, key));
    let target = SqlStore::postgres(&url).await?;
    let totals = source.store.copy_to(&target, Vec::from_iter(settings)).await?;
    say!("Copied the store to {url}. Both have {}.", describe(&totals))?;
    say!("Set `storage` to that database, and start the gateway.")
}

/// The audit log's key, if it is in a state folder, which replicas do not share.
async fn key_to_carry(source: &OpenStore, own: &Storage) -> Result<Option<String>> {
    let is_unsigned = source.store.audit_after(0, 1).await?.is_empty();
    if own.audit_key.is_some() || source.store.setting(STORED_KEY, None).await?.is_some() {
        return Ok(None);
    }
    let places = [&source.storage, own].map(|storage| StateFolder::of(storage).audit_key());
    match places.iter().find(|place| place.exists()) {
        Some(place) => Ok(Some(String::from_utf8(key::read(place)?)?)),
        None if is_unsigned => Ok(None),
        None => anyhow::bail!(
            "the store's audit key is missing; put it at {}, or set `audit.key_file`",
            places[0].display()
        ),
    }
}
