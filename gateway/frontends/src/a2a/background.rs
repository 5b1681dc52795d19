//! A turn that runs as a background task: one that is not waited for, is pushed, or is a workflow's.

use serde_json::Value;
use usher_pipeline::{Error, Exchange};
use usher_protocol::memory::tree_footprint;
use usher_protocol::value::Edit;
use usher_tasks::{Accepted, TaskOptions};

use super::tasks::{LARGE_BYTES, LiveTask, Record};

/// Unless the task starts, `live` is left as it was.
pub(super) async fn begin(
    exchange: &Exchange<'_>,
    live: &LiveTask,
    mut message: Value,
    options: TaskOptions,
) -> Result<Accepted, Error> {
    let target = exchange.target()?.to_string();
    message.set("taskId", live.id.as_str());
    message.set("contextId", live.context.as_str());
    // The A2A task stays in memory for as long as its background task waits.
    let is_small = tree_footprint(message.to_string().as_bytes()) <= LARGE_BYTES as u64;
    let before = live.record.lock().clone();
    let is_new = !before.task.state().ends_turn();
    {
        let record = &mut *live.record.lock();
        // The question goes into the history before its answer.
        record.task.add_to_history(before.task.0["status"]["message"].clone());
        if is_small {
            record.task.add_to_history(message);
        }
        record.target = target;
        record.affinity.background_task = Some(live.id.clone());
    }
    // Stored first, so that no background task is ever without its A2A task.
    live.store();
    let options = TaskOptions { id: Some(live.id.clone()), ..options };
    let accepted = live.tasks.background.accept(exchange, options).await;
    if !matches!(accepted, Ok(Accepted::Started(_))) {
        *live.record.lock() =
            Record { expires_ms: is_new.then_some(0).or(before.expires_ms), ..before };
        live.store();
    }
    accepted
}
