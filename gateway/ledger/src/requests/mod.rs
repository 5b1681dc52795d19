//! The log of requests: who asked, where it went and why, and how it ended.
//!
//! Unlike the ledger it holds no money, so it waits for the store in memory and costs a request no
//! system call. That also keeps recorded text out of the journal.

pub mod budget_refusals;
pub mod endings;
pub mod hits;
mod logged;
mod recording;
pub(crate) mod search;
pub(crate) mod store;

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use usher_guards::Hit;
use usher_limiter::Shortfall;
use usher_policies::Spend;
use usher_router::Target;
use usher_store::Store;

pub use self::logged::{
    Candidate, LoggedRequest, ROUTE_ENDPOINT, Reasons, Review, STEP_ENDPOINT, target_name,
};
pub use self::recording::{Circumstances, Purpose, Recording};
use self::store::RequestStore;
use crate::journal::FOLD_INTERVAL;
use crate::totals::bucket_of;

/// How many requests may wait for a failing store. Beyond that, requests are served but not listed.
const MAX_PENDING_REQUESTS: usize = 50_000;
const MAX_PENDING_TEXT_BYTES: usize = 32 << 20;
/// A refusal costs its sender nothing, so only this many of one caller's are listed in a minute.
const LISTED_REFUSALS: u32 = 600;

#[derive(Default)]
pub struct Batch {
    pub requests: Vec<LoggedRequest>,
    pub recordings: Vec<(Arc<str>, Recording)>,
    /// Counts by quarter of an hour, caller and code.
    pub refusals: HashMap<(i64, Option<Arc<str>>, &'static str), i64>,
    pub hits: hits::Counts,
    /// Of the requests that are not listed.
    pub unlisted: endings::Counts,
    pub budget_refusals: budget_refusals::Counts,
}

pub struct RequestLog {
    store: Arc<Store>,
    pending: Mutex<Pending>,
    /// A batch that the store has not taken yet. Writing holds this lock.
    unwritten: tokio::sync::Mutex<Option<Arc<Batch>>>,
}

#[derive(Default)]
struct Pending {
    batch: Batch,
    text_bytes: usize,
    /// For each caller, a minute and how many of its requests in it reached no agent.
    unserved: HashMap<Arc<str>, (i64, u32)>,
}

impl RequestLog {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, pending: Mutex::default(), unwritten: tokio::sync::Mutex::default() }
    }

    pub fn add(&self, request: LoggedRequest, recording: Option<Recording>, was_admitted: bool) {
        let mut pending = self.pending.lock();
        if pending.batch.requests.len() >= MAX_PENDING_REQUESTS
            || !(was_admitted || pending.has_room_for(&request))
        {
            if pending.batch.unlisted.len() < MAX_PENDING_REQUESTS {
                pending.batch.unlisted.add(&request, false);
            }
            return;
        }
        if let Some(recording) = recording.filter(|_| pending.text_bytes < MAX_PENDING_TEXT_BYTES) {
            pending.text_bytes += recording.size();
            pending.batch.recordings.push((Arc::clone(&request.id), recording));
        }
        pending.batch.requests.push(request);
    }

    pub fn count_refusal(&self, caller: Option<Arc<str>>, code: &'static str) {
        let key = (bucket_of(Timestamp::now().as_millisecond()), caller, code);
        let refusals = &mut self.pending.lock().batch.refusals;
        if refusals.len() < MAX_PENDING_REQUESTS {
            *refusals.entry(key).or_default() += 1;
        }
    }

    pub fn count_budget_refusal(&self, shortfall: &Shortfall) {
        let key = budget_refusals::key(&shortfall.scope, &shortfall.budget);
        let counts = &mut self.pending.lock().batch.budget_refusals;
        if counts.len() < MAX_PENDING_REQUESTS {
            counts.add(key, shortfall);
        }
    }

    pub fn count_guard_hit(&self, caller: &Arc<str>, team: Option<&Arc<str>>, hit: &Hit) {
        let counts = &mut self.pending.lock().batch.hits;
        if counts.len() < MAX_PENDING_REQUESTS {
            *counts.guards.entry((cell(caller, team), hit.clone())).or_default() += 1;
        }
    }

    pub fn count_cache_hit(
        &self,
        caller: &Arc<str>,
        team: Option<&Arc<str>>,
        target: &Target,
        saved: Spend,
    ) {
        let counts = &mut self.pending.lock().batch.hits;
        if counts.len() < MAX_PENDING_REQUESTS {
            let key = (cell(caller, team), Arc::clone(&target.agent), target.skill.clone());
            let (count, sum) = counts.cache.entry(key).or_default();
            *count += 1;
            *sum = *sum + saved;
        }
    }

    /// Puts every request so far in the store. Cancelling this could count refusals twice.
    pub async fn flush(&self) -> anyhow::Result<()> {
        let mut unwritten = self.unwritten.lock().await;
        if let Some(batch) = &*unwritten {
            self.store.log_requests(Arc::clone(batch)).await?;
        }
        *unwritten = self.pending.lock().take();
        if let Some(batch) = &*unwritten {
            self.store.log_requests(Arc::clone(batch)).await?;
        }
        *unwritten = None;
        Ok(())
    }

    /// Failures need no report here, since the ledger's writer meets the same ones.
    pub async fn keep_flushing(&self) {
        loop {
            tokio::time::sleep(FOLD_INTERVAL).await;
            drop(self.flush().await);
        }
    }
}

fn cell(caller: &Arc<str>, team: Option<&Arc<str>>) -> hits::Cell {
    (bucket_of(Timestamp::now().as_millisecond()), Arc::clone(caller), team.cloned())
}

impl Pending {
    fn has_room_for(&mut self, unserved: &LoggedRequest) -> bool {
        let now = Timestamp::now().as_second() / 60;
        let (minute, count) = self.unserved.entry(Arc::clone(&unserved.caller)).or_default();
        *count = if *minute == now { count.saturating_add(1) } else { 1 };
        *minute = now;
        *count <= LISTED_REFUSALS
    }

    fn take(&mut self) -> Option<Arc<Batch>> {
        self.text_bytes = 0;
        let Batch { requests, refusals, hits, unlisted, budget_refusals, .. } = &self.batch;
        let has_any =
            requests.len() + refusals.len() + hits.len() + unlisted.len() + budget_refusals.len()
                > 0;
        has_any.then(|| Arc::new(std::mem::take(&mut self.batch)))
    }
}
