//! `usher usage close-calls`.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use usher_ledger::requests::{LoggedRequest, Review, target_name};
use usher_ledger::{RequestFilter, RequestStore, TextWanted};
use usher_policies::Window;
use usher_store::Store;

use super::output::{say, table};

const NEWEST: usize = 10_000;

#[derive(Serialize)]
struct CloseCall {
    request_id: Arc<str>,
    time: Timestamp,
    caller: Arc<str>,
    stage: String,
    candidates: [Scored; 2],
}

#[derive(Serialize)]
struct Scored {
    target: String,
    score: f64,
}

impl CloseCall {
    fn of(request: LoggedRequest) -> Option<Self> {
        let best_two = request.reasons.candidates.first_chunk::<2>()?.each_ref();
        Some(Self {
            candidates: best_two.map(|each| Scored {
                target: target_name(&each.agent, each.skill.as_deref()),
                score: each.score,
            }),
            request_id: request.id,
            time: Timestamp::from_millisecond(request.at_ms).ok()?,
            caller: request.caller,
            stage: request.stage?.into_owned(),
        })
    }
}

pub(super) async fn print(store: &Store, window: Window, json: bool) -> anyhow::Result<()> {
    let filter = RequestFilter {
        window,
        names: Vec::new(),
        status: None,
        review: Some(Some(Review::CloseCall)),
        search: None,
        text: TextWanted::NONE,
        before: None,
        limit: NEWEST,
    };
    let found = store.requests(filter).await?.requests.into_iter();
    let calls: Vec<_> = found.filter_map(|found| CloseCall::of(found.request)).collect();
    if json {
        return say!("{:#}", json!({"close_calls": calls}));
    }
    if calls.is_empty() {
        return say!("There have been no close calls.");
    }
    let mut pairs = BTreeMap::<_, Vec<&CloseCall>>::new();
    for call in &calls {
        let [best, next] = call.candidates.each_ref().map(|candidate| &candidate.target);
        pairs.entry([best.min(next), best.max(next)]).or_default().push(call);
    }
    let mut pairs: Vec<_> = pairs.into_iter().collect();
    pairs.sort_by_key(|(_, calls)| std::cmp::Reverse(calls.len()));
    let row = |([one, other], calls): ([&String; 2], Vec<&CloseCall>)| {
        vec![one.clone(), other.clone(), calls.len().to_string(), calls[0].request_id.to_string()]
    };
    say!(
        "{}",
        table(&["Skill", "Skill", ">Requests", "Latest request"], pairs.into_iter().map(row))
    )
}
