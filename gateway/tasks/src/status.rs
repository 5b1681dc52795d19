//! What a task's record does not say: its corrected costs, and why it waits.

use usher_ledger::LedgerStore;
use usher_pipeline::{Room, Services, bounded};
use usher_store::TaskState;
use usher_store::time::time_until;

use crate::Task;
use crate::record::CallRecord;

/// Brings the costs of `tasks` in line with the ledger. If that does not answer, they stay as they were charged.
pub(crate) async fn correct_costs(services: &Services, tasks: Vec<&mut Task>) {
    let calls: Vec<_> = tasks.into_iter().flat_map(Task::calls_mut).collect();
    let requests: Vec<_> = calls.iter().flat_map(|call| call.requests.clone()).collect();
    if requests.is_empty() {
        return;
    }
    let mut charges =
        bounded(services.store.charges_of(requests)).await.unwrap_or_default().into_iter();
    for call in calls {
        call.spent.correct(&Vec::from_iter(charges.by_ref().take(call.requests.len())));
    }
}

/// Why `call` has not been sent, if it is waiting to be. `is_step` says whether a step makes it.
pub(crate) fn wait_of(
    services: &Services,
    task: &Task,
    call: &CallRecord,
    is_step: bool,
) -> Option<String> {
    if call.outcome.state != TaskState::Queued || !task.state().is_active() {
        return None;
    }
    let snapshot = services.snapshot();
    let plan = if is_step { task.plan.for_step(&call.target) } else { task.plan.clone() };
    let deadline = tokio::time::Instant::now() + time_until(task.deadline_ms);
    let sender = task.lineage.sender(&snapshot, deadline).ok()?;
    let agent = plan.agent();
    Some(match (plan.room(&snapshot, &sender), &call.held_up_by, &call.outcome.error) {
        (Room::Down, ..) => format!("agent `{agent}` is out of service"),
        (Room::Full, ..) => format!("agent `{agent}` is taking as many calls as it may"),
        (Room::Free, Some(cause), _) => cause.clone(),
        (Room::Free, None, Some(failure)) => {
            format!("it is to be tried again after `{}`", failure.code)
        }
        (Room::Free, None, None) => format!("earlier tasks for agent `{agent}` go first"),
    })
}
