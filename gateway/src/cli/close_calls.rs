//! `usher usage close-calls`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::output::{say, table};
use crate::ledger::CloseCall;

pub(super) fn print(calls: &[CloseCall], json: bool) -> anyhow::Result<()> {
    if json {
        let describe = |call: &CloseCall| {
            let candidate = |(target, score): &(String, f32)| json!({"target": target, "score": (f64::from(*score) * 1e4).round() / 1e4});
            json!({
                "request_id": call.request_id,
                "time": Timestamp::from_millisecond(call.at_ms).ok(),
                "caller": call.caller,
                "stage": call.stage,
                "candidates": [candidate(&call.best), candidate(&call.next)],
            })
        };
        return say!("{:#}", json!({"close_calls": calls.iter().map(describe).collect::<Value>()}));
    }
    if calls.is_empty() {
        return say!("There have been no close calls.");
    }
    let mut pairs = BTreeMap::<_, Vec<&CloseCall>>::new();
    for call in calls {
        pairs
            .entry([(&call.best.0).min(&call.next.0), (&call.best.0).max(&call.next.0)])
            .or_default()
            .push(call);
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
