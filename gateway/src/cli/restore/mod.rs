//! `usher restore`. The backup is made safe to serve in a draft, which then takes the store's place
//! in one step. A restore that fails before that step leaves the store in place.

mod draft;
mod later;
mod postgres;
mod sqlite;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use usher_ledger::ReportStore;
use usher_ledger::audit::Audit;
use usher_ledger::audit::key::STORED_KEY;
use usher_policies::Storage;
use usher_store::StateFolder;

pub(super) use self::draft::Draft;
use self::draft::Report;
use super::OpenStore;
use super::output::say;

const IS_RUNNING: &str = "a gateway is running on this store; stop it first";

/// What a restore did.
struct Restored {
    report: Report,
    /// Where the replaced store is kept, if there was one.
    replaced: Option<PathBuf>,
}

pub(super) async fn run(config: &Path, backup: &Path) -> Result<()> {
    let storage = usher_policies::load_storage(config)?;
    let Restored { report, replaced } = match storage.postgres {
        Some(_) => postgres::restore(config, &storage, backup).await?,
        None => sqlite::restore(config, &storage, backup).await?,
    };
    // Opening it also folds in any journal that outlived the replaced store.
    let (opened, _ownership) = OpenStore::open(storage).await?;
    opened.audit().await?.save_head().await?;

    let totals = super::copy::describe(&opened.store.grand_totals().await?);
    say!("Restored {}. The ledger has {totals}.", backup.display())?;
    if let Some(path) = replaced {
        say!("The store that it replaced is kept as {}.", path.display())?;
    }
    say!("{report}")
}

/// Ends the name of a replaced store, so that no restore overwrites an earlier one's.
fn replaced_suffix() -> String {
    format!("replaced-{:.3}", Timestamp::now()).replace(':', "")
}

/// The draft's audit log, under the key that the restored store will have.
async fn open_audit(draft: &mut Draft, storage: &Storage) -> Result<Audit> {
    let state = StateFolder::of(storage);
    let has_key = storage.audit_key.is_some()
        || state.audit_key().exists()
        || draft.store.setting(STORED_KEY, None).await?.is_some();
    let audit = Audit::open(draft.store.clone(), &state, storage.audit_key.as_deref()).await?;
    let fits = audit.has_key_of_log().await?;
    if !fits && !has_key {
        draft.adopt_new_key(&audit, state.audit_key()).await?;
        return Ok(audit);
    }
    let advice = match &storage.audit_key {
        Some(_) => "`audit.key_file` must name the key that it was written with".to_owned(),
        None => format!(
            "put its key at {}, or remove that file if its key is lost",
            state.audit_key().display()
        ),
    };
    ensure!(fits, "the backup's audit log is signed with another key; {advice}");
    Ok(audit)
}

/// A draft in `folder`, which is made if need be.
async fn draft_in(folder: &Path, backup: &Path) -> Result<Draft> {
    let made = std::fs::create_dir_all(folder);
    made.with_context(|| format!("cannot write in {}", folder.display()))?;
    Draft::of(backup, folder).await
}
