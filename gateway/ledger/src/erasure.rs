//! Erases one end user's text and verdicts. The ledger, its sums and the list of requests hold no text,
//! and stay.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use usher_store::driver::{Db, values};
use usher_store::statements::bump_revision;
use usher_store::{EndUser, Store};
use utoipa::ToSchema;

use crate::audit::Audit;

const ROWS_AT_ONCE: usize = 2000;
const CHECKPOINT_ATTEMPTS: usize = 50;
const CHECKPOINT_PAUSE: Duration = Duration::from_millis(100);

/// How many of each were erased.
#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Erased {
    /// Recorded requests, with their replies.
    pub recordings: u64,
    /// Conversations, A2A tasks, stored responses, summaries and the replies kept for repeats.
    pub entries: u64,
    /// Background tasks and workflow runs.
    pub tasks: u64,
    /// Verdicts on their requests.
    pub verdicts: u64,
    /// Accounts at MCP servers.
    pub connections: u64,
    /// Whether a long read keeps the text in SQLite's files until a later checkpoint.
    #[serde(skip)]
    pub is_held_by_reader: bool,
}

impl Erased {
    /// The action of its entry in the audit log, by which a restore erases the user again.
    pub const ACTION: &str = "user.forget";

    pub async fn audit(&self, audit: &Audit, actor: &str, user: &EndUser) {
        audit
            .record(
                actor,
                Self::ACTION,
                &json!({"user": user.name, "caller": user.caller, "erased": self}),
            )
            .await;
    }
}

/// The caller has ended the user's connections, of which there were that many.
pub async fn erase(store: &Store, user: &EndUser, connections: u64) -> Result<Erased> {
    let mut erased = Erased { connections, ..Erased::default() };
    erased.tasks = store.delete_tasks_of(user.clone()).await?;
    erased.entries = store.delete_entries_of(user.clone()).await?;
    let whose = user.clone();
    let [recordings, samples, verdicts] = store.report(move |db| find(db, &whose)).await?;
    erased.recordings = delete(store, "recordings", recordings).await?;
    delete(store, "samples", samples).await?;
    erased.verdicts = delete(store, "verdicts", verdicts).await?;
    store
        .write(|db| ["verdicts", "erasures"].into_iter().try_for_each(|own| bump_revision(db, own)))
        .await?;
    erased.is_held_by_reader = !checkpoint_patiently(store).await?;
    Ok(erased)
}

/// Outlasts a short read, such as a gateway makes all the time.
async fn checkpoint_patiently(store: &Store) -> Result<bool> {
    for _ in 0..CHECKPOINT_ATTEMPTS {
        if store.checkpoint().await? {
            return Ok(true);
        }
        tokio::time::sleep(CHECKPOINT_PAUSE).await;
    }
    Ok(false)
}

/// The ids of the user's recordings, samples and verdicts.
fn find(db: Db<'_>, EndUser { name, caller }: &EndUser) -> Result<[Vec<String>; 3]> {
    // With those that agents made on the user's behalf.
    let requests = r#"SELECT own.id FROM requests own LEFT JOIN requests root ON root.id = own.root
        WHERE (own."user" = ?1 AND (own.caller = ?2 OR ?2 IS NULL))
           OR (root."user" = ?1 AND (root.caller = ?2 OR ?2 IS NULL))"#;
    let requests: HashSet<String> =
        db.column(requests, values![name, caller])?.into_iter().collect();
    // A row may outlive its request, and then has only the user's name.
    let rows_in = |table: &str, request_id: &str| {
        let query = format!(
            r#"SELECT own.id, coalesce(own.{request_id}, ''), CASE WHEN own."user" = ? AND requests.id IS NULL THEN 1 ELSE 0 END
               FROM {table} own LEFT JOIN requests ON requests.id = own.{request_id}"#
        );
        let rows: Vec<(String, String, i64)> = db.select(&query, values![name])?;
        let theirs = rows
            .into_iter()
            .filter(|(_, request, has_name)| *has_name == 1 || requests.contains(request));
        anyhow::Ok(theirs.map(|(id, ..)| id).collect())
    };
    let (samples, verdicts) = (rows_in("samples", "id")?, rows_in("verdicts", "request_id")?);
    Ok([requests.into_iter().collect(), samples, verdicts])
}

async fn delete(store: &Store, table: &str, ids: Vec<String>) -> Result<u64> {
    let mut count = 0;
    for batch in ids.chunks(ROWS_AT_ONCE).map(<[_]>::to_vec) {
        let delete = format!("DELETE FROM {table} WHERE id = ?");
        let rows = batch.into_iter().map(|id| values![id]);
        count += store.write(move |db| db.execute_each(&delete, rows)).await?.iter().sum::<u64>();
    }
    Ok(count)
}
