//! Counts how requests ended for their callers, those that are not listed included.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use usher_store::Store;
use usher_store::driver::{Db, values};
use utoipa::ToSchema;

use super::{LoggedRequest, ROUTE_ENDPOINT};
use crate::report::{Dimension, Group, Selection};
use crate::sums::names;
use crate::totals::bucket_of;

/// The errors that are about the request, or about its sender's limits.
const REFUSALS: [&str; 16] = [
    "budget_exceeded",
    "connection_required",
    "forbidden",
    "guard_blocked",
    "idempotency_conflict",
    "invalid_request",
    "loop_detected",
    "method_not_allowed",
    "no_route",
    "not_found",
    "rate_limited",
    "request_timeout",
    "task_conflict",
    "too_large",
    "unauthenticated",
    "unsupported_encoding",
];
pub(super) const HANDED_OVER: &str = "handed_over";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Served,
    /// An agent or the gateway could not serve it.
    Failed,
    Refused,
    /// Its caller left first.
    Left,
}

impl Ending {
    pub(super) fn of(code: Option<&str>) -> Self {
        match code {
            None => Self::Served,
            Some("caller_left" | "aborted") => Self::Left,
            Some(code) if REFUSALS.contains(&code) => Self::Refused,
            Some(_) => Self::Failed,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Served => "ok",
            Self::Failed => "failed",
            Self::Refused => "refused",
            Self::Left => "left",
        }
    }
}

/// Whether a request that ended with `code` has `status`: `ok`, `error`, `failed`, `refused` or a code.
pub(super) fn has_status(code: Option<&str>, status: &str) -> bool {
    status == Ending::of(code).name()
        || code.is_some_and(|code| status == code || status == "error")
}

/// A task's acceptance says nothing of its agent: the task's own calls do.
pub(super) fn is_about_its_agent(endpoint: &str, status: i64) -> bool {
    endpoint != ROUTE_ENDPOINT && status != 202
}

/// Those that are not in the store yet.
#[derive(Clone, Default)]
pub struct Counts {
    /// By quarter of an hour, and by caller, team, agent, skill, stage and code: all, and the unlisted.
    failures: HashMap<(i64, [String; 6]), [i64; 2]>,
    agents: HashMap<(i64, Arc<str>, &'static str), i64>,
}

impl Counts {
    pub(super) fn len(&self) -> usize {
        self.failures.len() + self.agents.len()
    }

    pub(super) fn add(&mut self, request: &LoggedRequest, is_listed: bool) {
        let LoggedRequest { caller, team, agent, skill, stage, error, .. } = request;
        let bucket = bucket_of(request.at_ms);
        if let Some(code) = error {
            let names = [
                Some(&**caller),
                team.as_deref(),
                agent.as_deref(),
                skill.as_deref(),
                stage.as_deref(),
                Some(code),
            ];
            let key = (bucket, names.map(|name| name.unwrap_or_default().to_owned()));
            let [all, unlisted] = self.failures.entry(key).or_default();
            *all += 1;
            *unlisted += i64::from(!is_listed);
        }
        if !is_about_its_agent(&request.endpoint, request.status.into()) {
            return;
        }
        let ending = Ending::of(error.as_deref()).name();
        for (agent, ending) in [(agent, ending), (&request.reasons.instead_of, HANDED_OVER)] {
            if let Some(agent) = agent {
                *self.agents.entry((bucket, Arc::clone(agent), ending)).or_default() += 1;
            }
        }
    }

    pub(super) fn write(&self, db: Db<'_>) -> Result<()> {
        let failures = self.failures.iter().map(|((bucket, names), [all, unlisted])| {
            [values![*bucket], names.iter().map(Into::into).collect(), values![*all, *unlisted]]
                .concat()
        });
        let add = "INSERT INTO failures VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) \
                   ON CONFLICT (bucket_ms, caller, team, agent, skill, stage, code) \
                   DO UPDATE SET count = failures.count + ?8, unlisted = failures.unlisted + ?9";
        db.execute_each(add, failures)?;
        let agents = self.agents.iter();
        let add = "INSERT INTO agent_endings VALUES (?1, ?2, ?3, ?4) \
                   ON CONFLICT (bucket_ms, agent, ending) DO UPDATE SET count = agent_endings.count + ?4";
        db.execute_each(
            add,
            agents.map(|((bucket, agent, ending), count)| values![*bucket, agent, *ending, *count]),
        )
        .map(drop)
    }
}

/// How the requests for one agent ended.
#[derive(Clone, Copy, Default, Serialize, ToSchema)]
pub struct AgentEndings {
    served: i64,
    /// With those that were turned away because it was out or busy.
    failed: i64,
    /// For their own content, or their senders' limits.
    refused: i64,
    /// Those that another agent took instead.
    handed_over: i64,
}

impl AgentEndings {
    /// Of the requests that it was expected to serve. `None` if there were none.
    pub fn success_rate(self) -> Option<f64> {
        let expected = self.served + self.failed + self.handed_over;
        (expected > 0).then(|| self.served as f64 / expected as f64)
    }
}

pub async fn by_agent(store: &Store, since_ms: i64) -> Result<HashMap<String, AgentEndings>> {
    let query = "SELECT agent, ending, CAST(sum(count) AS BIGINT) FROM agent_endings \
                 WHERE bucket_ms >= ? GROUP BY 1, 2";
    let rows: Vec<(String, String, i64)> =
        store.report(move |db| db.select(query, values![since_ms])).await?;
    let mut agents = HashMap::<_, AgentEndings>::new();
    for (agent, ending, count) in rows {
        let endings = agents.entry(agent).or_default();
        match ending.as_str() {
            "ok" => endings.served = count,
            "failed" => endings.failed = count,
            "refused" => endings.refused = count,
            HANDED_OVER => endings.handed_over = count,
            _ => {}
        }
    }
    Ok(agents)
}

/// The requests that ended in an error, by group.
#[derive(Serialize, ToSchema)]
pub struct Failures {
    rows: Vec<FailureRow>,
    pub total: FailureCounts,
}

#[derive(Serialize, ToSchema)]
struct FailureRow {
    #[serde(flatten)]
    group: Group,
    #[serde(flatten)]
    counts: FailureCounts,
}

#[derive(Default, Serialize, ToSchema)]
pub struct FailureCounts {
    /// An agent or the gateway could not serve them.
    failed: i64,
    /// They were turned away for their own content, or their senders' limits.
    refused: i64,
    /// How many had each error's code.
    codes: BTreeMap<String, i64>,
    /// How many of all those the list of requests lacks.
    pub unlisted: i64,
}

impl FailureCounts {
    fn add(&mut self, code: &str, count: i64, unlisted: i64) {
        match Ending::of(Some(code)) {
            Ending::Failed => self.failed += count,
            Ending::Refused => self.refused += count,
            Ending::Served | Ending::Left => {}
        }
        *self.codes.entry(code.to_owned()).or_default() += count;
        self.unlisted += unlisted;
    }
}

impl Failures {
    /// `None` if it is asked about a dimension that failures are not counted by.
    pub async fn build(
        store: &Store,
        asked: &[Dimension],
        Selection { window, filters, .. }: &Selection,
        status: Option<String>,
    ) -> Result<Option<Self>> {
        let by = Dimension::qualified(asked);
        let grouped: Option<Vec<_>> = by.iter().map(Dimension::position_in_sums).collect();
        let filters: Option<Vec<_>> =
            filters.iter().map(|(by, name)| Some((by.position_in_sums()?, name.clone()))).collect();
        let Some((grouped, filters)) = grouped.zip(filters) else { return Ok(None) };
        let range = values![bucket_of(window.start.as_millisecond()), window.end.as_millisecond()];
        let count = move |db: Db<'_>| {
            let mut groups = BTreeMap::<Vec<String>, FailureCounts>::new();
            let mut total = FailureCounts::default();
            let query = "SELECT * FROM failures WHERE bucket_ms >= ? AND bucket_ms < ?";
            db.visit_each(query, [range], |_, row| {
                let names = names(row)?;
                let code = row.value(6)?.as_str()?;
                if filters.iter().all(|(at, wanted)| names[*at] == wanted)
                    && status.as_ref().is_none_or(|status| has_status(Some(code), status))
                {
                    let group = grouped.iter().map(|at| names[*at].to_owned()).collect();
                    for counts in [groups.entry(group).or_default(), &mut total] {
                        counts.add(code, row.get(7)?, row.get(8)?);
                    }
                }
                Ok(())
            })?;
            let row = |(names, counts): (Vec<_>, _)| FailureRow {
                group: Group::new(&by, &names),
                counts,
            };
            Ok(Self { rows: groups.into_iter().map(row).collect(), total })
        };
        store.report(count).await.map(Some)
    }
}
