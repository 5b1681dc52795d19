//! The store, as a command sees it.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use usher_ledger::audit::Audit;
use usher_ledger::recovery;
use usher_pipeline::STORE_POLL_INTERVAL;
use usher_policies::Storage;
use usher_store::{Journals, Ownership, StateFolder, Store};

pub(super) struct OpenStore {
    pub(super) store: Arc<Store>,
    pub(super) storage: Storage,
    has_gateway: bool,
}

impl OpenStore {
    pub(super) async fn of(config: &Path) -> Result<Self> {
        Ok(Self::open(usher_policies::load_storage(config)?).await?.0)
    }

    /// This first folds in what dead gateways left in their journals. With the second result, if
    /// there is one, no gateway can start on a SQLite store.
    pub(super) async fn open(storage: Storage) -> Result<(Self, Option<Ownership>)> {
        let store = Arc::new(Store::open(&storage).await?);
        let journals = Journals::of(&store, &storage).await?;
        let ownership = if store.is_shared() { None } else { Ownership::try_take(&storage.path)? };
        if ownership.is_some() {
            recovery::settle_all(&store, &journals).await?;
        } else if store.is_shared() {
            recovery::replay_left(&store, &journals).await?;
        }
        Ok((Self { store, storage, has_gateway: ownership.is_none() }, ownership))
    }

    pub(super) async fn audit(&self) -> Result<Audit> {
        let key_file = self.storage.audit_key.as_deref();
        Audit::open(self.store.clone(), &StateFolder::of(&self.storage), key_file).await
    }

    /// Gives a running gateway time to store its latest calls, or to notice a change.
    pub(super) async fn let_gateway_catch_up(&self) {
        if self.has_gateway {
            tokio::time::sleep(2 * STORE_POLL_INTERVAL).await;
        }
    }
}
