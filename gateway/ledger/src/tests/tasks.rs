//! The queue of tasks.

use usher_policies::TaskCapacity;

use super::*;

on_both! {
    a_task_has_one_writer_and_is_due_only_without_a_live_one,
    tasks_that_race_never_pass_the_capacity,
}

fn task(id: &str, revision: i64, runner: &str) -> TaskRow {
    let [id, owner, caller, agent, runner] =
        [id, "owner", "app", "agent", runner].map(str::to_owned);
    let record = format!("{id} {revision} {runner}");
    let state = TaskState::Working;
    TaskRow {
        id,
        owner,
        caller,
        agent,
        state,
        revision,
        runner,
        due_ms: 0,
        bytes: 1,
        record,
        payloads: Vec::new(),
    }
}

fn room_for(tasks: u32) -> TaskCapacity {
    TaskCapacity { tasks, per_caller: tasks, bytes: 1000, stored_bytes: 1 << 20 }
}

async fn a_task_has_one_writer_and_is_due_only_without_a_live_one(store: &Store) {
    let payload = Payload::of(&"text");
    let due = async || store.due_tasks("z".into(), 0, String::new(), 9).await.unwrap();
    join(store, "a").await;
    let first = TaskRow { payloads: vec![payload.clone()], ..task("t", 1, "a") };
    let callback = Callback { task: "t".into(), ..Callback::default() };
    assert!(store.add_task(first, Some(callback), room_for(1)).await.unwrap().is_none());
    assert!(due().await.is_empty());
    store.disown_tasks(store.tasks_of("a".into()).await.unwrap()).await.unwrap();
    assert_eq!(Vec::from_iter(due().await.into_iter().map(|task| task.record)), ["t 1 a"]);

    let saves = join_all(["b", "c", "d"].map(|runner| store.save_task(task("t", 2, runner)))).await;
    assert_eq!(saves.into_iter().filter(|saved| *saved.as_ref().unwrap()).count(), 1);
    assert!(store.due_callbacks(1, 9).await.unwrap().is_empty());
    let last = TaskRow { state: TaskState::Completed, ..task("t", 3, "b") };
    for _as_if_the_answer_was_lost in 0..2 {
        assert!(store.save_task(last.clone()).await.unwrap());
    }
    assert_eq!(store.due_callbacks(1, 9).await.unwrap()[0].turn, 1);
    assert_eq!(store.payload(payload.hash.clone()).await.unwrap(), Some(payload.json));

    store.tidy(Cutoffs { now_ms: 1, ledger_ms: 0, text_ms: 0 }).await.unwrap();
    assert_eq!(store.task("t".into()).await.unwrap(), None);
    assert_eq!(store.payload(payload.hash).await.unwrap(), None);
}

async fn tasks_that_race_never_pass_the_capacity(store: &Store) {
    join_all((0..20).map(|id| store.add_task(task(&id.to_string(), 1, "a"), None, room_for(5))))
        .await;
    assert_eq!(store.task_counts().await.unwrap()["working"], 5);
    let query = TaskQuery {
        owner: Some("owner".into()),
        state: Some(TaskState::Working),
        limit: 3,
        ..TaskQuery::default()
    };
    assert_eq!(store.tasks(query).await.unwrap().len(), 3);
}
