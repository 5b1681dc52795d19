//! Merges finished sums and deletes what is past its retention, a batch at a time.

use anyhow::Result;
use usher_store::driver::{Db, LockKey};
use usher_store::statements::{prune, prune_tasks};
use usher_store::{Cutoffs, Retention, Store};

use crate::charges::backfill;
use crate::totals::bucket_of;
use crate::{spend, sums};

/// Longer than any budget's window but a lifetime, which needs only the last running total.
const SPEND_DETAIL_MS: i64 = 40 * 24 * 3600 * 1000;

/// Says whether more is left.
pub(crate) async fn tidy(store: &Store, cutoffs: Cutoffs) -> Result<bool> {
    let now_ms = cutoffs.now_ms;
    // A fold may be renewing a key-value entry, so this takes the ledger's lock.
    let has_more_expired = store
        .write_exclusive(LockKey::Ledger, move |db| prune(db, Retention::UntilExpiry, cutoffs))
        .await?;

    // Rows this old have no other writer, so folds need not wait for these.
    let mut cursor = store.spend_cursor.lock().clone();
    let (cursor, has_more_old) = store
        .write(move |db| {
            spend::prune(db, &mut cursor, now_ms - SPEND_DETAIL_MS)?;
            let has_more_ledger = prune(db, Retention::Ledger, cutoffs)?;
            let has_more_text = prune(db, Retention::Text, cutoffs)?;
            Ok((cursor, has_more_ledger || has_more_text))
        })
        .await?;
    *store.spend_cursor.lock() = cursor;

    let has_more_tasks =
        store.write_exclusive(LockKey::Tasks, move |db| prune_tasks(db, now_ms)).await?;
    // On every pass: a reader can prevent it, and other code and other processes delete text too.
    store.checkpoint().await?;

    // Last, so that a sum that cannot be decoded keeps nothing past its retention.
    let merge = move |db: Db<'_>| Ok(sums::merge(db, bucket_of(now_ms))? | backfill::advance(db)?);
    let has_more_sums = store.write_exclusive(LockKey::Ledger, merge).await?;
    Ok(has_more_sums || has_more_expired || has_more_old || has_more_tasks)
}
