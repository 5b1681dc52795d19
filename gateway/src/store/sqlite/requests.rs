//! The `requests`, `recordings` and `refusals` tables.

use anyhow::Result;
use async_trait::async_trait;
use rusqlite::{Connection, Row, named_params, params};
use std::sync::Arc;
use usher_policies::Window;

use super::{SqliteStore, first_id_at, named, records};
use crate::ledger::totals::signed;
use crate::report::Dimension;
use crate::requests::{Batch, LoggedRequest, Recording, Review};
use crate::store::{
    CallFilter, FoundRequest, Refusals, RequestFilter, RequestPage, RequestStore, TextWanted,
};

/// A search reads at most this many requests, and then says where to go on.
const MAX_SCANNED: i64 = 50_000;

#[async_trait]
impl RequestStore for SqliteStore {
    async fn log_requests(&self, batch: Arc<Batch>) -> Result<()> {
        self.write(move |db| add(db, &batch)).await
    }

    async fn requests(&self, filter: RequestFilter) -> Result<RequestPage> {
        self.reports.read(move |db| search(db, &filter)).await
    }

    async fn request(&self, id: String, text: TextWanted) -> Result<Option<FoundRequest>> {
        self.reports.read(move |db| find(db, &id, text)).await
    }

    async fn tree(&self, root: String, limit: usize) -> Result<Vec<FoundRequest>> {
        let read = move |db: &Connection| {
            let mut query =
                db.prepare_cached("SELECT id FROM requests WHERE root = ? ORDER BY id LIMIT ?")?;
            let calls = query.query_map((&root, limit as i64), |row| row.get::<_, String>(0))?;
            let ids = [Ok(root.clone())].into_iter().chain(calls);
            ids.filter_map(|id| {
                id.map_err(Into::into).and_then(|id| find(db, &id, TextWanted::NONE)).transpose()
            })
            .collect()
        };
        self.reports.read(read).await
    }

    async fn recorded(&self, since_ms: i64, limit: usize) -> Result<Vec<String>> {
        let read = move |db: &Connection| {
            let mut query = db.prepare_cached(
                "SELECT id FROM recordings WHERE id >= ? ORDER BY id DESC LIMIT ?",
            )?;
            let ids = query.query_map((first_id_at(since_ms), limit as i64), |row| row.get(0))?;
            Ok(ids.collect::<Result<_, _>>()?)
        };
        self.reports.read(read).await
    }

    async fn dismiss(&self, id: String) -> Result<bool> {
        self.write(move |db| {
            Ok(db.execute("UPDATE requests SET review = NULL WHERE id = ?", [id])? > 0)
        })
        .await
    }

    async fn refusals(&self, window: Window) -> Result<Vec<Refusals>> {
        let read = move |db: &Connection| {
            let mut query = db.prepare_cached(
                "SELECT nullif(caller, ''), code, sum(count) FROM refusals \
                 WHERE bucket_ms >= ? AND bucket_ms < ? GROUP BY caller, code ORDER BY 3 DESC",
            )?;
            let refusals = |row: &Row<'_>| {
                Ok(Refusals { caller: row.get(0)?, code: row.get(1)?, count: row.get(2)? })
            };
            query
                .query_and_then(
                    [window.start.as_millisecond(), window.end.as_millisecond()],
                    refusals,
                )?
                .collect()
        };
        self.reports.read(read).await
    }
}

fn add(db: &Connection, batch: &Batch) -> Result<()> {
    let mut insert = db.prepare_cached(
        "INSERT OR IGNORE INTO requests VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?;
    for request in &batch.requests {
        insert.execute(params![
            request.id,
            request.at_ms,
            request.endpoint,
            request.caller,
            request.team,
            request.user,
            request.agent,
            request.skill,
            request.stage,
            request.status,
            request.error,
            request.cause,
            signed(request.duration_us),
            request.trace_id,
            request.policy_version,
            request.review.map(Review::name),
            serde_json::to_string(&request.reasons)?,
            request.tree.as_ref().map(|(root, _)| root),
            request.tree.as_ref().map(|(_, parent)| parent),
        ])?;
    }
    let mut insert =
        db.prepare_cached("INSERT OR IGNORE INTO recordings VALUES (?, ?, ?, ?, ?)")?;
    for (id, Recording { text, context, reply, body }) in &batch.recordings {
        insert.execute(params![id, text, serde_json::to_string(context)?, reply, body])?;
    }
    let mut add = db.prepare_cached(
        "INSERT INTO refusals VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET count = count + excluded.count",
    )?;
    for ((bucket, caller, code), count) in &batch.refusals {
        add.execute(params![bucket, caller.as_deref().unwrap_or_default(), code, count])?;
    }
    Ok(())
}

fn search(db: &Connection, filter: &RequestFilter) -> Result<RequestPage> {
    let wanted = filter.search.as_deref().map(str::to_lowercase);
    if let Some(found) =
        wanted.as_deref().map(|id| find(db, id, filter.text)).transpose()?.flatten()
    {
        return Ok(RequestPage { requests: vec![found], next: None });
    }
    // The second column is null where a filter fails, and otherwise what a search looks in.
    let mut query = db.prepare_cached(&format!(
        "SELECT id, CASE \
            WHEN (:agent IS NULL OR coalesce(agent, '') = :agent) AND (:skill IS NULL OR coalesce(skill, '') = :skill) \
                AND (:caller IS NULL OR caller = :caller) AND (:team IS NULL OR coalesce(team, '') = :team) \
                AND (:stage IS NULL OR coalesce(stage, '') = :stage) AND (:review IS NULL OR :review IN ('any', review)) \
                AND (:status IS NULL OR :status IN (iif(error IS NULL, 'ok', 'error'), error)) \
            THEN iif(:is_search, concat_ws(char(10), id, trace_id, caller, team, user, agent, skill, \
                (SELECT text FROM recordings WHERE recordings.id = requests.id AND requests.at_ms >= :text_since)), '') \
            END \
         FROM requests {} id >= :first AND id < :before ORDER BY id DESC LIMIT :scanned",
        if filter.review.is_some() { "INDEXED BY requests_to_review WHERE review IS NOT NULL AND" } else { "WHERE" }
    ))?;
    let name = |wanted| {
        filter.names.iter().find(|(dimension, _)| *dimension == wanted).map(|(_, name)| name)
    };
    let end = first_id_at(filter.window.end.as_millisecond());
    let parameters = named_params! {
        ":agent": name(Dimension::Agent),
        ":skill": name(Dimension::Skill),
        ":caller": name(Dimension::Caller),
        ":team": name(Dimension::Team),
        ":stage": name(Dimension::Stage),
        ":review": filter.review.map(|review| review.map_or("any", Review::name)),
        ":status": filter.status,
        ":is_search": wanted.is_some(),
        ":text_since": filter.text.since_ms,
        ":first": first_id_at(filter.window.start.as_millisecond()),
        ":before": filter.before.as_ref().map_or(&end, |before| before.min(&end)),
        ":scanned": MAX_SCANNED,
    };
    let mut rows = query.query(parameters)?;
    let (mut requests, mut scanned) = (Vec::new(), 0);
    while let Some(row) = rows.next()? {
        let (id, searched) = (row.get_ref(0)?.as_str()?, row.get_ref(1)?.as_str_or_null()?);
        if searched.is_some_and(|text| {
            wanted.as_ref().is_none_or(|wanted| text.to_lowercase().contains(wanted))
        }) {
            requests.extend(find(db, id, filter.text)?);
        }
        scanned += 1;
        if requests.len() >= filter.limit || scanned == MAX_SCANNED {
            return Ok(RequestPage { requests, next: Some(id.to_owned()) });
        }
    }
    Ok(RequestPage { requests, next: None })
}

fn find(db: &Connection, id: &str, wanted: TextWanted) -> Result<Option<FoundRequest>> {
    let mut query = db.prepare_cached(
        "SELECT requests.*, text, context, iif(?3, reply, NULL) AS reply, iif(?3, body, NULL) AS body \
         FROM requests LEFT JOIN recordings ON recordings.id = requests.id AND at_ms >= ?2 WHERE requests.id = ?1",
    )?;
    let mut rows = query.query((id, wanted.since_ms, wanted.is_whole))?;
    let Some(row) = rows.next()? else { return Ok(None) };
    let recording = |text| {
        let context = serde_json::from_str(&row.get::<_, String>("context")?)?;
        anyhow::Ok(Recording { text, context, reply: row.get("reply")?, body: row.get("body")? })
    };
    let mut attempts =
        records::calls(db, &CallFilter { id: Some(id.to_owned()), ..CallFilter::newest(100) })?;
    attempts.reverse();
    let recording = row.get::<_, Option<String>>("text")?.map(recording).transpose()?;
    Ok(Some(FoundRequest { request: read_request(row)?, attempts, recording }))
}

fn read_request(row: &Row<'_>) -> Result<LoggedRequest> {
    let text = |column| anyhow::Ok(row.get::<_, Option<String>>(column)?.map(Into::into));
    Ok(LoggedRequest {
        id: row.get("id")?,
        at_ms: row.get("at_ms")?,
        endpoint: row.get::<_, String>("endpoint")?.into(),
        caller: row.get("caller")?,
        team: row.get("team")?,
        user: row.get("user")?,
        agent: row.get("agent")?,
        skill: row.get("skill")?,
        stage: text("stage")?,
        status: row.get("status")?,
        error: text("error")?,
        cause: row.get("cause")?,
        duration_us: row.get::<_, i64>("duration_us")?.unsigned_abs(),
        trace_id: row.get("trace_id")?,
        policy_version: row.get("policy_version")?,
        review: row.get::<_, Option<String>>("review")?.map(named).transpose()?,
        reasons: serde_json::from_str(&row.get::<_, String>("reasons")?)?,
        tree: row.get::<_, Option<_>>("root")?.zip(row.get("parent")?),
    })
}
