//! Finds the requests that pass a filter, newest first, with a bound on the work.

use std::collections::HashSet;
use std::ops::ControlFlow;

use anyhow::Result;
use usher_policies::Window;
use usher_store::driver::{Db, Row, first_id_at, values};

use super::endings::{HANDED_OVER, has_status, is_about_its_agent};
use super::{Reasons, Review};
use crate::attempts::{WHOLE_RECORDS, read_record};
use crate::hand_overs;
use crate::record::Record;
use crate::report::{Dimension, Filters, passes};

/// A search reads at most this many pages of requests, and then returns a cursor.
const MAX_PAGES_SCANNED: usize = 100;
const SCANNED_PAGE: usize = 500;
const ADMITTED: &str = "admitted";
const SERVED: &str = "served";

#[derive(Clone)]
pub struct RequestFilter {
    pub window: Window,
    /// Without a `status`, a request passes if it does itself, or if one of its calls does. With one, it
    /// passes as the figure of that name counts it, so that the two agree.
    pub names: Filters,
    /// `ok`, `admitted`, `served`, `handed_over`, `error`, `failed`, `refused` or an error's code.
    pub status: Option<String>,
    /// Only those to review: of any kind, or of one.
    pub review: Option<Option<Review>>,
    pub search: Option<String>,
    /// What is searched and returned of their text.
    pub text: TextWanted,
    /// Where the last page ended.
    pub before: Option<String>,
    pub limit: usize,
}

/// How much of a recording to read.
#[derive(Clone, Copy)]
pub struct TextWanted {
    /// Older text counts as gone, whether or not it has been deleted yet.
    pub since_ms: i64,
    /// Whether to read the body and the reply too.
    pub is_whole: bool,
}

impl TextWanted {
    pub const NONE: Self = Self { since_ms: i64::MAX, is_whole: false };
}

/// How a request stands to a filter.
#[derive(PartialEq)]
enum Match {
    No,
    Yes,
    IfACallDoes,
}

/// Visits the id of each request that passes. Returns where it stopped, unless that was the end.
pub(super) fn visit(
    db: Db<'_>,
    filter: &RequestFilter,
    mut visit: impl FnMut(&str) -> Result<ControlFlow<()>>,
) -> Result<Option<String>> {
    let end = first_id_at(filter.window.end.as_millisecond());
    let mut before = filter.before.clone().filter(|before| *before < end).unwrap_or(end);
    for _ in 0..MAX_PAGES_SCANNED {
        let page = scan(db, filter, &before)?;
        let is_last = page.len() < SCANNED_PAGE;
        let by_calls = with_passing_calls(db, filter, &page)?;
        for (id, found) in page {
            let is_found = found == Match::Yes || (found != Match::No && by_calls.contains(&id));
            before = id;
            if is_found && visit(&before)?.is_break() {
                return Ok(Some(before));
            }
        }
        if is_last {
            return Ok(None);
        }
    }
    Ok(Some(before))
}

fn scan(db: Db<'_>, filter: &RequestFilter, before: &str) -> Result<Vec<(String, Match)>> {
    let index = match filter.review {
        Some(_) => "INDEXED BY requests_to_review WHERE review IS NOT NULL AND",
        None => "WHERE",
    };
    let query = format!(
        "SELECT id, endpoint, status, reasons, error, review, caller, team, \"user\", agent, skill, stage, trace_id, \
            CASE WHEN replace(reasons, ?1, '') = reasons THEN 0 ELSE 1 END AS is_handed_over, \
            CASE WHEN ?2 = 1 THEN (SELECT text FROM recordings \
                WHERE recordings.id = requests.id AND requests.at_ms >= ?3) END AS text \
         FROM requests {index} id >= ?4 AND id < ?5 ORDER BY id DESC LIMIT {SCANNED_PAGE}"
    );
    let agent = filter.names.iter().find(|(by, _)| *by == Dimension::Agent).map(|(_, name)| name);
    let agent = agent.map(serde_json::to_string).transpose()?;
    let handed_over = format!("\"instead_of\":{}", agent.as_deref().unwrap_or("\""));
    let start = first_id_at(filter.window.start.as_millisecond());
    let values = values![handed_over, filter.search.is_some(), filter.text.since_ms, start, before];
    let wanted = filter.search.as_deref().map(str::to_lowercase);
    db.map(&query, values, |row| Ok((row.get(0)?, judge(row, filter, wanted.as_deref())?)))
}

fn judge(row: &Row<'_>, filter: &RequestFilter, wanted: Option<&str>) -> Result<Match> {
    let text = |column: &str| row.value(column).ok()?.as_str().ok();
    let searched = ["id", "trace_id", "caller", "team", "user", "agent", "skill", "text"];
    let has = |wanted| {
        searched.into_iter().filter_map(text).any(|one| one.to_lowercase().contains(wanted))
    };
    let is_handed_over: bool = row.get("is_handed_over")?;
    let is_agents = is_about_its_agent(text("endpoint").unwrap_or_default(), row.get("status")?);
    let status = filter.status.as_deref();
    let has_status = match status {
        None | Some(ADMITTED) => true,
        Some(SERVED) => is_agents && text("error").is_none(),
        Some(HANDED_OVER) => is_agents && is_handed_over,
        Some(status) => has_status(text("error"), status),
    };
    if !(has_status
        && filter.review.flatten().is_none_or(|review| text("review") == Some(review.name()))
        && wanted.is_none_or(has))
    {
        return Ok(Match::No);
    }
    if status == Some(ADMITTED) {
        return Ok(Match::IfACallDoes);
    }
    let reasons = || serde_json::from_str::<Reasons>(text("reasons").unwrap_or_default());
    let mut found = Match::Yes;
    for (by, name) in &filter.names {
        match by {
            Dimension::Key if reasons()?.key.as_deref() == Some(name) => {}
            Dimension::Tag(tag) if reasons()?.tags.get(tag) == Some(name) => {}
            Dimension::Model | Dimension::Key | Dimension::Tag(_) => found = Match::IfACallDoes,
            Dimension::Agent if is_handed_over && matches!(status, None | Some(HANDED_OVER)) => {}
            _ if text(by.label()).unwrap_or_default() == name => {}
            Dimension::Caller | Dimension::Team => return Ok(Match::No),
            _ if status.is_some() => return Ok(Match::No),
            _ => found = Match::IfACallDoes,
        }
    }
    Ok(found)
}

fn with_passing_calls(
    db: Db<'_>,
    filter: &RequestFilter,
    page: &[(String, Match)],
) -> Result<HashSet<String>> {
    let mut open = page.iter().filter(|(_, found)| *found == Match::IfACallDoes).map(|(id, _)| id);
    let Some(newest) = open.next() else { return Ok(HashSet::new()) };
    // Ids that start with `x.` sort before `x/`.
    let range = values![open.next_back().unwrap_or(newest), format!("{newest}/")];
    let query = format!("SELECT * FROM {WHOLE_RECORDS} WHERE id > ? AND id < ? ORDER BY id");
    let records = db.map(&query, range, read_record)?;
    let is_passing = |record: &Record| passes(record, &filter.names);
    let requests = records.chunk_by(|a, b| a.request_id() == b.request_id());
    let passing = requests.filter_map(|records| match filter.status.as_deref() {
        Some(ADMITTED) => hand_overs::counted(records).filter(|record| is_passing(record)),
        _ => records.iter().find(|record| is_passing(record)),
    });
    Ok(passing.map(|record| record.request_id().to_owned()).collect())
}
