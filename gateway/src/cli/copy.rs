//! `usher backup` and `usher migrate`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use usher_ledger::audit::Audit;
use usher_ledger::audit::key::STORED_KEY;
use usher_ledger::totals::Totals;
use usher_ledger::{AuditStore, LedgerStore};
use usher_policies::{Storage, StoreUrl, Usd};
use usher_store::{StateFolder, Store};

use super::OpenStore;
use super::output::{count, say};
use super::restore::Draft;

#[derive(clap::Args)]
pub(super) struct Migration {
    /// The URL of an empty PostgreSQL database
    #[arg(long, value_name = "URL", env = "USHER_MIGRATE_TO", hide_env_values = true)]
    to: String,
    /// A backup to restore, as `usher restore` would [default: the policy's `storage`]
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
}

fn check_exists(storage: &Storage) -> Result<()> {
    let exists = storage.postgres.is_some() || storage.path.is_file();
    ensure!(exists, "there is no store at {}", storage.path.display());
    Ok(())
}

pub(super) fn describe(totals: &Totals) -> String {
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
    let totals = write_copy(&opened.store, file).await?;
    let megabytes = fs::metadata(file)?.len() as f64 / 1e6;
    say!("Wrote {} ({megabytes:.1} MB): {}.", file.display(), describe(&totals))
}

/// Copies the store to a SQLite file, which gets its name only once it is whole.
pub(super) async fn write_copy(store: &Store, file: &Path) -> Result<Totals> {
    let cannot_write = || format!("cannot write {}", file.display());
    let folder = std::path::absolute(file)?.with_file_name("");
    let workshop = tempfile::tempdir_in(&folder).with_context(cannot_write)?;
    let draft = workshop.path().join("copy");
    let totals = store.copy_to(&Store::sqlite(&draft).await?, Vec::new()).await?;
    let keep = || {
        File::open(&draft)?.sync_all()?;
        tempfile::TempPath::try_from_path(&draft)?.persist_noclobber(file)?;
        File::open(&folder)?.sync_all()
    };
    keep().with_context(cannot_write)?;
    Ok(totals)
}

pub(super) async fn migrate(config: &Path, Migration { to, from }: Migration) -> Result<()> {
    let url = StoreUrl::postgres(&to, Path::new("")).context("`--to` must be a postgres:// URL")?;
    let own = usher_policies::load_storage(config)?;
    let storage = match from.clone() {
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

    let draft = match &from {
        Some(backup) => {
            Some(Draft::of(backup, &std::path::absolute(backup)?.with_file_name("")).await?)
        }
        None => None,
    };
    let store = draft.as_ref().map_or(&source.store, |draft| &draft.store);
    let mut settings = Vec::new();
    let mut notices = Vec::new();
    // A store that no gateway has served has no key yet, and no tasks.
    if !store.audit_after(0, 1).await?.is_empty() {
        let key_file = key_file_of(&source, &own).await?;
        let state = StateFolder::of(&source.storage);
        let audit = Audit::open(store.clone(), &state, key_file.as_deref()).await?;
        ensure!(
            audit.has_key_of_log().await?,
            "the store's audit log is signed with another key; `audit.key_file` must be a copy of \
             the store's own, such as {}",
            state.audit_key().display()
        );
        settings.push(audit.key_proof());
        if let Some(draft) = &draft {
            notices.push(draft.prepare(config, &audit, None, true).await?.to_string());
        }
        if let Some(file) = key_file.filter(|_| own.audit_key.is_none()) {
            let file = file.display();
            notices.push(format!("Give every replica a copy of {file} as `audit.key_file`."));
        }
    }
    let totals = store.copy_to(&Store::postgres(&url).await?, settings).await?;
    say!("Copied the store to {url}. Both have {}.", describe(&totals))?;
    notices.iter().try_for_each(|notice| say!("{notice}"))?;
    say!("Set `storage` to that database, and start the gateway.")
}

/// The file that has the source's audit key, unless the source itself holds that.
async fn key_file_of(source: &OpenStore, own: &Storage) -> Result<Option<PathBuf>> {
    if own.audit_key.is_some() || source.store.setting(STORED_KEY, None).await?.is_some() {
        return Ok(own.audit_key.clone());
    }
    let places = [&source.storage, own].map(|storage| StateFolder::of(storage).audit_key());
    let found = places.iter().find(|place| place.exists()).with_context(|| {
        let place = places[0].display();
        format!("the store's audit key is missing; put it at {place}, or set `audit.key_file`")
    })?;
    Ok(Some(found.clone()))
}
