//! The `requests`, `recordings` and `refusals` tables.

use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use serde::Serialize;
use usher_policies::Window;
use usher_store::Store;
use usher_store::driver::{Db, LockKey, Row, Value, first_id_at, named, placeholders, values};
use utoipa::ToSchema;

use super::search::{self, RequestFilter, TextWanted};
use super::{Batch, LoggedRequest, Recording, Review};
use crate::attempts::{CallFilter, CorrectedAttempt, calls};

/// How many requests pass a filter.
#[derive(Serialize, ToSchema)]
pub struct RequestCount {
    /// Of those that are listed.
    listed: u64,
    /// Whether the count stopped at its bound, so that there may be more.
    is_partial: bool,
}

pub struct RequestPage {
    pub requests: Vec<FoundRequest>,
    /// The cursor for the next page, unless the range is exhausted.
    pub next: Option<String>,
}

pub struct FoundRequest {
    pub request: LoggedRequest,
    /// In the order in which they were made.
    pub attempts: Vec<CorrectedAttempt>,
    pub recording: Option<Recording>,
}

/// How often one caller was turned away for one reason.
#[derive(Serialize, ToSchema)]
pub struct Refusals {
    /// Null where the caller was not known.
    pub caller: Option<String>,
    pub code: String,
    pub count: i64,
}

/// The store's queries on the request log.
#[async_trait]
pub trait RequestStore {
    /// Adds a batch in one transaction.
    async fn log_requests(&self, batch: Arc<Batch>) -> Result<()>;

    /// Requests, newest first. The work is bounded, so a page may be short without being the last.
    async fn requests(&self, filter: RequestFilter) -> Result<RequestPage>;

    async fn count_requests(&self, filter: RequestFilter) -> Result<RequestCount>;

    async fn request(&self, id: String, text: TextWanted) -> Result<Option<FoundRequest>>;

    /// A root request and up to `limit` of those that agents made for it, oldest first.
    async fn tree(&self, root: String, limit: usize) -> Result<Vec<FoundRequest>>;

    /// The ids of the requests whose text is kept, newest first.
    async fn recorded(&self, since_ms: i64, limit: usize) -> Result<Vec<String>>;

    /// Takes requests off the review list, and returns how many of them there are.
    async fn dismiss(&self, ids: Vec<String>) -> Result<u64>;

    /// Most frequent first.
    async fn refusals(&self, window: Window) -> Result<Vec<Refusals>>;
}

#[async_trait]
impl RequestStore for Store {
    async fn log_requests(&self, batch: Arc<Batch>) -> Result<()> {
        self.write_exclusive(LockKey::Requests, move |db| add(db, &batch)).await
    }

    async fn requests(&self, filter: RequestFilter) -> Result<RequestPage> {
        self.report(move |db| page(db, &filter)).await
    }

    async fn count_requests(&self, filter: RequestFilter) -> Result<RequestCount> {
        self.report(move |db| {
            let mut listed = 0;
            let rest = search::visit(db, &filter, |_| {
                listed += 1;
                Ok(ControlFlow::Continue(()))
            })?;
            Ok(RequestCount { listed, is_partial: rest.is_some() })
        })
        .await
    }

    async fn request(&self, id: String, text: TextWanted) -> Result<Option<FoundRequest>> {
        self.report(move |db| find(db, &id, text)).await
    }

    async fn tree(&self, root: String, limit: usize) -> Result<Vec<FoundRequest>> {
        self.report(move |db| {
            let query = "SELECT id FROM requests WHERE root = ? ORDER BY id LIMIT ?";
            let descendants: Vec<String> = db.column(query, values![&root, limit])?;
            let ids = [&root].into_iter().chain(&descendants);
            ids.filter_map(|id| find(db, id, TextWanted::NONE).transpose()).collect()
        })
        .await
    }

    async fn recorded(&self, since_ms: i64, limit: usize) -> Result<Vec<String>> {
        let query = "SELECT id FROM recordings WHERE id >= ? ORDER BY id DESC LIMIT ?";
        self.report(move |db| db.column(query, values![first_id_at(since_ms), limit])).await
    }

    async fn dismiss(&self, ids: Vec<String>) -> Result<u64> {
        let update = "UPDATE requests SET review = NULL WHERE id = ?";
        let rows = ids.into_iter().map(|id| values![id]);
        Ok(self.write(move |db| db.execute_each(update, rows)).await?.into_iter().sum())
    }

    async fn refusals(&self, window: Window) -> Result<Vec<Refusals>> {
        let query = "SELECT nullif(caller, ''), code, CAST(sum(count) AS BIGINT) FROM refusals \
                     WHERE bucket_ms >= ? AND bucket_ms < ? GROUP BY caller, code ORDER BY 3 DESC";
        let range = values![window.start.as_millisecond(), window.end.as_millisecond()];
        let rows = self.report(move |db| db.select(query, range)).await?.into_iter();
        Ok(rows.map(|(caller, code, count)| Refusals { caller, code, count }).collect())
    }
}

fn add(db: Db<'_>, batch: &Batch) -> Result<()> {
    let inserted = db.execute_each(
        &format!("INSERT INTO requests VALUES {} ON CONFLICT DO NOTHING", placeholders(19)),
        batch.requests.iter().map(write_request).collect::<Result<Vec<_>>>()?,
    )?;
    // The replay of a journal brings requests that were listed before.
    let mut endings = batch.unlisted.clone();
    let new = batch.requests.iter().zip(inserted).filter(|(_, rows)| *rows > 0);
    new.for_each(|(request, _)| endings.add(request, true));
    endings.write(db)?;
    batch.budget_refusals.write(db)?;
    let recordings =
        batch.recordings.iter().map(|(id, Recording { text, context, reply, body })| {
            Ok(values![id, text, serde_json::to_string(context)?, reply, body])
        });
    db.execute_each(
        "INSERT INTO recordings VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        recordings.collect::<Result<Vec<_>>>()?,
    )?;
    batch.hits.write(db)?;
    let refusals = batch.refusals.iter().map(|((bucket, caller, code), count)| {
        values![*bucket, caller.as_deref().unwrap_or_default(), *code, *count]
    });
    let add = "INSERT INTO refusals VALUES (?1, ?2, ?3, ?4) \
               ON CONFLICT (bucket_ms, caller, code) DO UPDATE SET count = refusals.count + ?4";
    db.execute_each(add, refusals).map(drop)
}

fn write_request(request: &LoggedRequest) -> Result<Vec<Value<'_>>> {
    Ok(values![
        &request.id,
        request.at_ms,
        &request.endpoint,
        &request.caller,
        &request.team,
        &request.user,
        &request.agent,
        &request.skill,
        &request.stage,
        request.status,
        &request.error,
        &request.cause,
        request.duration_us,
        &request.trace_id,
        &request.policy_version,
        request.review.map(Review::name),
        serde_json::to_string(&request.reasons)?,
        request.tree.as_ref().map(|(root, _)| root),
        request.tree.as_ref().map(|(_, parent)| parent),
    ])
}

fn page(db: Db<'_>, filter: &RequestFilter) -> Result<RequestPage> {
    let id = filter.search.as_deref().map(str::to_lowercase);
    if let Some(found) = id.map(|id| find(db, &id, filter.text)).transpose()?.flatten() {
        return Ok(RequestPage { requests: vec![found], next: None });
    }
    let mut requests = Vec::new();
    let next = search::visit(db, filter, |id| {
        requests.extend(find(db, id, filter.text)?);
        Ok(if requests.len() < filter.limit {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        })
    })?;
    Ok(RequestPage { requests, next })
}

fn find(db: Db<'_>, id: &str, wanted: TextWanted) -> Result<Option<FoundRequest>> {
    let query = "SELECT requests.*, text, context, \
            CASE WHEN ?3 = 1 THEN reply END AS reply, CASE WHEN ?3 = 1 THEN body END AS body \
        FROM requests LEFT JOIN recordings ON recordings.id = requests.id AND at_ms >= ?2 \
        WHERE requests.id = ?1";
    let mut found = db.map(query, values![id, wanted.since_ms, wanted.is_whole], |row| {
        let recording = |text| {
            let context = serde_json::from_str(&row.get::<String>("context")?)?;
            anyhow::Ok(Recording {
                text,
                context,
                reply: row.get("reply")?,
                body: row.get("body")?,
            })
        };
        let mut attempts =
            calls(db, &CallFilter { id: Some(id.to_owned()), ..CallFilter::newest(100) })?;
        attempts.reverse();
        let recording = row.get::<Option<String>>("text")?.map(recording).transpose()?;
        Ok(FoundRequest { request: read_request(row)?, attempts, recording })
    })?;
    Ok(found.pop())
}

fn read_request(row: &Row<'_>) -> Result<LoggedRequest> {
    let text = |column| anyhow::Ok(row.get::<Option<String>>(column)?.map(Into::into));
    Ok(LoggedRequest {
        id: row.get("id")?,
        at_ms: row.get("at_ms")?,
        endpoint: row.get::<String>("endpoint")?.into(),
        caller: row.get("caller")?,
        team: row.get("team")?,
        user: row.get("user")?,
        agent: row.get("agent")?,
        skill: row.get("skill")?,
        stage: text("stage")?,
        status: row.get("status")?,
        error: text("error")?,
        cause: row.get("cause")?,
        duration_us: row.get::<i64>("duration_us")?.unsigned_abs(),
        trace_id: row.get("trace_id")?,
        policy_version: row.get("policy_version")?,
        review: row.get::<Option<String>>("review")?.map(named).transpose()?,
        reasons: serde_json::from_str(&row.get::<String>("reasons")?)?,
        tree: row.get::<Option<_>>("root")?.zip(row.get("parent")?),
    })
}
