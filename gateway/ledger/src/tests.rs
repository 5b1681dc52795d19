//! One suite for the store's queries and the ledger's, on both databases.
//! `tests/replicas/run` starts the server for PostgreSQL's half.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::join_all;
use jiff::Timestamp;
use tempfile::TempDir;
use usher_limiter::{Balance, Lease};
use usher_policies::{KeyHash, Scope, ScopeKind, Spend, StoreUrl, TaskCapacity, Usd, Window};
use usher_protocol::Usage;
use usher_store::time::now_ms;
use usher_store::*;
use uuid::Uuid;

use super::*;
use crate::audit::AuditEntry;
use crate::report::{Dimension, Question};
use crate::requests::{Batch, LoggedRequest};
use crate::totals::Totals;

const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;

async fn on_sqlite() -> (Store, TempDir) {
    let folder = TempDir::new().unwrap();
    (Store::sqlite(&folder.path().join("store")).await.unwrap(), folder)
}

async fn on_postgres() -> Store {
    let server = std::env::var("USHER_TEST_POSTGRES").expect("the URL of a server");
    let (client, socket) = tokio_postgres::connect(&server, tokio_postgres::NoTls).await.unwrap();
    let name = format!("usher_{}", Uuid::now_v7().simple());
    // Most servers sort text as people do, which is not the order that ids and keys rely on.
    let create =
        format!("CREATE DATABASE {name} TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'");
    tokio::select! {
        created = client.batch_execute(&create) => created.unwrap(),
        closed = socket => panic!("{closed:?}"),
    }
    let url = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
    Store::postgres(&StoreUrl::postgres(&url, Path::new("")).unwrap()).await.unwrap()
}

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod sqlite {$(
            #[tokio::test(flavor = "multi_thread")]
            async fn $test() {
                super::$test(&super::on_sqlite().await.0).await;
            }
        )*}

        mod postgres {$(
            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs a server; tests/replicas/run starts one and runs this"]
            async fn $test() {
                super::$test(&super::on_postgres().await).await;
            }
        )*}
    };
}

on_both! {
    the_declared_tables_are_those_of_the_migrated_schema,
    a_record_counts_once_however_often_it_is_folded,
    an_open_call_is_charged_only_when_its_own_replica_is_retired,
    calls_that_are_folded_together_keep_their_own_budgets,
    sums_equal_the_rows_before_and_after_tidying,
    charges_equal_the_rows_by_any_labels_even_those_that_predate_them,
    a_written_off_replicas_lease_stays_spent_until_its_journal_turns_up,
    a_correction_changes_cost_and_spend_and_is_announced,
    folding_turns_a_lease_into_spend_and_death_turns_the_rest,
    leases_that_race_never_pass_what_is_free,
    a_lock_has_one_holder_until_it_lets_go_or_dies,
    messages_arrive_once_and_in_order,
    a_task_has_one_writer_and_is_due_only_without_a_live_one,
    tasks_that_race_never_pass_the_capacity,
    kv_entries_expire_and_list_newest_first,
    keys_choices_and_registrations_come_back_as_they_went_in,
    a_policy_is_published_only_on_its_condition,
    audit_entries_that_race_form_one_chain,
    requests_are_paged_and_filtered,
    a_copy_has_equal_totals_and_needs_an_empty_target,
}

fn call(caller: &str, at_ms: i64, cost: i64) -> Record {
    let time = uuid::Timestamp::from_unix(
        uuid::NoContext,
        at_ms as u64 / 1000,
        (at_ms % 1000) as u32 * 1_000_000,
    );
    let root: Arc<str> = Uuid::new_v7(time).to_string().into();
    Record {
        caller_id: None,
        issuer: None,
        key: None,
        tags: Default::default(),
        metadata_tags: Default::default(),
        model: Some("small".into()),
        id: format!("{root}.1"),
        kind: Kind::Call,
        root,
        parent: None,
        payer: None,
        attempt: 1,
        at_ms,
        caller: caller.into(),
        team: None,
        user: Some("Zoë'; --".into()),
        agent: "退款".into(),
        skill: None,
        stage: "rule".to_owned(),
        score: 0.75,
        outcome: Outcome::Ok,
        usage: Usage::new(7, 3),
        estimated: false,
        cost_nanos: Some(cost),
        price: None,
        policy_version: "v".into(),
        latency_us: 1500,
        note: None,
    }
}

fn opening(record: &Record) -> Record {
    Record {
        outcome: Outcome::Interrupted,
        estimated: true,
        cost_nanos: Some(999),
        ..record.clone()
    }
}

async fn fold(store: &Store, replica: &str, records: &[Record]) {
    let entries = records.iter().map(|record| Entry::Attempt(Box::new(record.clone())));
    store.record(replica.to_owned(), entries.collect()).await.unwrap();
}

fn scope(caller: &str) -> Scope {
    Scope::new(ScopeKind::Caller, caller)
}

fn nanos(nanos: i64) -> Spend {
    Spend { tokens: 0, usd: Usd::from_nanos(nanos) }
}

async fn spent(store: &Store, caller: &str, window: Window) -> i64 {
    store.spent(vec![(scope(caller), window)]).await.unwrap()[0].usd.nanos()
}

async fn total(store: &Store, caller: &str, window: Window) -> Totals {
    let filters = vec![(Dimension::Caller, caller.to_owned())];
    let answer = store.totals(Question::new(Vec::new(), filters, window)).await;
    Totals::sum(answer.unwrap().values().flat_map(|steps| steps.values()))
}

async fn join(store: &Store, id: &str) {
    let [id, host, version] = [id, "host", "1"].map(str::to_owned);
    store.beat(Replica { id, host, version, state: ReplicaState::Live, seen_ms: 1 }).await.unwrap();
}

/// Leases what `amount` makes of the balance of the caller `app`, and returns that balance.
async fn lease(store: &Store, replica: &str, amount: fn(Balance) -> i64) -> Balance {
    let (tell, told) = std::sync::mpsc::channel();
    let decide = move |balances: Vec<Balance>| {
        tell.send(balances[0]).unwrap();
        let amount = nanos(amount(balances[0]));
        vec![Lease { scope: scope("app"), amount, has_slice: true, recalls_others: true }]
    };
    let windows = vec![(scope("app"), Window::FOREVER)];
    store.lease(replica.to_owned(), windows, Box::new(decide)).await.unwrap();
    told.recv().unwrap()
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

async fn the_declared_tables_are_those_of_the_migrated_schema(store: &Store) {
    let query = match store.is_shared() {
        // `schema_version` stands in for SQLite's `user_version`, and belongs to the migrations.
        true => {
            "SELECT tablename FROM pg_tables \
                 WHERE schemaname = current_schema() AND tablename != 'schema_version'"
        }
        false => "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'",
    };
    let mut migrated: Vec<String> = store.lookup(|db| db.column(query, values![])).await.unwrap();
    let mut declared: Vec<_> = TABLES.iter().map(|table| table.name).collect();
    migrated.sort();
    declared.sort();
    assert_eq!(migrated, declared);
}

async fn a_record_counts_once_however_often_it_is_folded(store: &Store) {
    let record = call("app", now_ms(), 40);
    let batch = [opening(&record), record.clone()];
    join_all(["a", "b", "a"].map(|replica| fold(store, replica, &batch))).await;
    assert_eq!(store.retire(None).await.unwrap(), []);
    let calls = store.calls(CallFilter::newest(9)).await.unwrap();
    assert_eq!(
        calls.into_iter().map(|call| call.record).collect::<Vec<_>>(),
        std::slice::from_ref(&record)
    );
    assert_eq!(total(store, "app", Window::FOREVER).await, Totals::of(&record));
    assert_eq!(spent(store, "app", Window::FOREVER).await, 40);
}

async fn an_open_call_is_charged_only_when_its_own_replica_is_retired(store: &Store) {
    let [lost, ended, running] = [1, 2, 4].map(|cost| call("app", now_ms(), cost));
    fold(store, "dead", &[opening(&lost), opening(&ended)]).await;
    fold(store, "live", &[opening(&running)]).await;
    fold(store, "dead", &[ended]).await;
    assert_eq!(store.retire(Some("dead".into())).await.unwrap(), [opening(&lost)]);
    fold(store, "live", &[running]).await;
    assert_eq!(spent(store, "app", Window::FOREVER).await, 999 + 2 + 4);
}

async fn calls_that_are_folded_together_keep_their_own_budgets(store: &Store) {
    let at_ms = now_ms();
    let judges = Record { kind: Kind::Judge, ..call("app", at_ms, 1) };
    let verified = Record { issuer: Some("idp".into()), ..call("app", at_ms, 20) };
    let user = Scope::user("app", verified.user.as_deref());
    fold(store, "a", &[judges, verified, call("app", at_ms, 300)]).await;
    let scopes = [Scope::judge(), user.clone().of_issuer(Some("idp")), user];
    let spends = store.spent(scopes.map(|scope| (scope, Window::FOREVER)).into()).await.unwrap();
    assert_eq!(Vec::from_iter(spends.iter().map(|spend| spend.usd.nanos())), [1, 20, 301]);
}

async fn sums_equal_the_rows_before_and_after_tidying(store: &Store) {
    let now_ms = now_ms();
    let mut random = fastrand::Rng::with_seed(1);
    let one = |_| {
        call(
            ["app", "App"][random.usize(..2)],
            now_ms - random.i64(0..5 * DAY_MS),
            random.i64(1..1 << 40),
        )
    };
    let records: Vec<_> = (0..300).map(one).collect();
    // Some arrive after their quarter of an hour has been merged, as a late journal's do.
    for (batch, stored) in [(&records[..200], 200), (&records[200..], 300)] {
        fold(store, "a", batch).await;
        for is_tidied in [false, true] {
            while is_tidied
                && store.tidy(Cutoffs { now_ms, ledger_ms: 0, text_ms: 0 }).await.unwrap()
            {
            }
            for hours in [(130, 0), (100, 51), (30, 29), (3, 0)] {
                let edge = |hours| (now_ms / HOUR_MS + 1 - hours) * HOUR_MS;
                let [start, end] = [hours.0, hours.1]
                    .map(|hours| Timestamp::from_millisecond(edge(hours)).unwrap());
                let is_in = |one: &&Record| {
                    &*one.caller == "app" && (edge(hours.0)..edge(hours.1)).contains(&one.at_ms)
                };
                let rows: Vec<_> = records[..stored].iter().filter(is_in).map(Totals::of).collect();
                let expected = Totals::sum(&rows);
                let window = Window { start, end };
                assert_eq!(total(store, "app", window).await, expected);
                assert_eq!(spent(store, "app", window).await, expected.cost_nanos);
            }
        }
    }
}

async fn charges_equal_the_rows_by_any_labels_even_those_that_predate_them(store: &Store) {
    let now_ms = now_ms();
    let mut random = fastrand::Rng::with_seed(2);
    let one = |number: i64| {
        let at_ms = now_ms - (600 - number) * 60_000;
        let mut pick = |names: [&'static str; 3]| names[random.usize(..3)];
        Record {
            user: Some(pick(["ann", "bob", ""])).filter(|name| !name.is_empty()).map(Into::into),
            tags: [("user", pick(["x", "y", "z"])), (pick(["a", "b", "c"]), "1")]
                .into_iter()
                .collect(),
            ..call(pick(["app", "App", "web"]), at_ms, random.i64(1..1 << 40))
        }
    };
    let mut records: Vec<_> = (0..600).map(one).collect();
    // An earlier release had the first 200, and has deleted the rows of 50.
    fold(store, "a", &records[..200]).await;
    let (last, kept) = (records[199].id.clone(), records[50].id.clone());
    let undo = move |db: driver::Db<'_>| {
        db.execute("DELETE FROM charges", values![])?;
        db.execute("DELETE FROM ledger WHERE id < ?", values![kept])?;
        statements::put_setting(db, "charges_lack_through", &last)
    };
    store.write(undo).await.unwrap();
    for batch in records[200..].chunks(7) {
        fold(store, "a", batch).await;
    }
    for unlabelled in &mut records[..50] {
        (unlabelled.user, unlabelled.model, unlabelled.tags) = Default::default();
    }

    for is_tidied in [false, true] {
        while is_tidied && store.tidy(Cutoffs { now_ms, ledger_ms: 0, text_ms: 0 }).await.unwrap() {
        }
        for (by, filter) in [
            ("user", None),
            ("tag:user,caller,model,user", None),
            ("caller", Some(("user", ""))),
            ("tag:a", Some(("user", "ann"))),
        ] {
            let by = report::dimensions(Some(by)).unwrap();
            let filters = Vec::from_iter(
                filter.map(|(by, name): (&str, &str)| (by.parse().unwrap(), name.to_owned())),
            );
            let mut expected = HashMap::<Vec<String>, Totals>::new();
            for record in records.iter().filter(|record| report::passes(record, &filters)) {
                let names = by.iter().map(|by| by.of(record).to_owned()).collect();
                expected.entry(names).or_default().add(&Totals::of(record));
            }
            let answer = store.totals(Question::new(by, filters, Window::FOREVER)).await.unwrap();
            let found =
                answer.into_iter().map(|(names, steps)| (names, Totals::sum(steps.values())));
            assert_eq!(found.collect::<HashMap<_, _>>(), expected);
        }
    }
    let users = store.user_scopes("app".into(), 9).await.unwrap();
    assert_eq!(
        Vec::from_iter(users.iter().map(|user| &*user.name)),
        ["app/", "app/ann", "app/bob"]
    );
}

async fn a_written_off_replicas_lease_stays_spent_until_its_journal_turns_up(store: &Store) {
    join_all(["lost", "live"].map(|id| join(store, id))).await;
    lease(store, "lost", |_| 5000).await;
    let in_flight = call("app", now_ms(), 40);
    fold(store, "lost", &[opening(&in_flight)]).await;
    assert!(!recovery::write_off(store, "lost".into()).await.unwrap());
    store.declare_dead("lost".into(), 1).await.unwrap();
    assert!(recovery::write_off(store, "lost".into()).await.unwrap());
    assert_eq!(spent(store, "app", Window::FOREVER).await, 999);
    assert_eq!(lease(store, "live", |_| 0).await.spent.usd.nanos(), 5000);

    fold(store, "lost", &[in_flight]).await;
    store.retire(Some("lost".into())).await.unwrap();
    assert_eq!(lease(store, "live", |_| 0).await.spent.usd.nanos(), 40);
}

async fn a_correction_changes_cost_and_spend_and_is_announced(store: &Store) {
    let record = call("app", now_ms(), 40);
    fold(store, "a", std::slice::from_ref(&record)).await;
    correction::set_cost(store, &record.root, Usd::from_nanos(15), Some("why")).await.unwrap();
    let [call] = &store.calls(CallFilter::newest(9)).await.unwrap()[..] else { panic!() };
    assert_eq!((call.cost, call.corrections), (Some(Usd::from_nanos(15)), 1));
    assert_eq!(spent(store, "app", Window::FOREVER).await, 15);
    assert_eq!(store.revisions().await.unwrap().corrections, 1);
}

async fn folding_turns_a_lease_into_spend_and_death_turns_the_rest(store: &Store) {
    join_all(["a", "b"].map(|id| join(store, id))).await;
    lease(store, "a", |_| 100).await;
    fold(store, "a", &[call("app", now_ms(), 30)]).await;
    let view = async || {
        let Balance { spent, sliced, .. } = lease(store, "b", |_| 0).await;
        [spent, sliced].map(|amount| amount.usd.nanos())
    };
    assert_eq!(view().await, [30, 70]);
    assert_eq!(store.news("a".into()).await.unwrap().recalled, [scope("app")]);
    assert!(!store.declare_dead("a".into(), 0).await.unwrap(), "it has been seen since");
    assert!(store.declare_dead("a".into(), 1).await.unwrap());
    assert_eq!(view().await, [100, 0]);
    store.retire(Some("a".into())).await.unwrap();
    assert_eq!(view().await, [30, 0]);
    assert!(store.lease("a".into(), Vec::new(), Box::new(|_| Vec::new())).await.is_err());
}

async fn leases_that_race_never_pass_what_is_free(store: &Store) {
    let ids: Vec<_> = (0..20).map(|number| number.to_string()).collect();
    join_all(ids.iter().map(|id| join(store, id))).await;
    join_all(
        ids.iter().map(|id| lease(store, id, |others| (others.sliced.usd.nanos() < 7).into())),
    )
    .await;
    let replicas = store.replicas().await.unwrap();
    assert_eq!(replicas.iter().flat_map(|(_, leases)| leases).count(), 7);
}

async fn a_lock_has_one_holder_until_it_lets_go_or_dies(store: &Store) {
    let take = async |replica: &str, token| {
        let row = LockRow { name: "x".into(), token, detail: format!("by {replica}") };
        store.lock(replica.to_owned(), vec![row]).await.unwrap() == [true]
    };
    join(store, "b").await;
    assert_eq!([take("a", 1).await, take("b", 1).await, take("a", 2).await], [true, false, true]);
    store.unlock("a".into(), vec![("x".into(), 1)]).await.unwrap();
    assert_eq!(store.lock_holder("x".into()).await.unwrap(), Some(("a".into(), "by a".into())));
    store.unlock("a".into(), store.locks_of("a".into()).await.unwrap()).await.unwrap();
    assert!(take("b", 2).await);
    store.declare_dead("b".into(), 1).await.unwrap();
    let takers = join_all(["c", "d", "e", "f"].map(|replica| take(replica, 1))).await;
    assert_eq!(takers.into_iter().filter(|has_it| *has_it).count(), 1);
}

async fn messages_arrive_once_and_in_order(store: &Store) {
    join(store, "a").await;
    for byte in 0..3 {
        store.send(vec!["a".into(), "unknown".into()], vec![byte]).await.unwrap();
    }
    assert!(store.news("a".into()).await.unwrap().has_messages);
    assert_eq!(store.take_messages("a".into()).await.unwrap(), [[0], [1], [2]]);
    for replica in ["a", "unknown"] {
        assert!(!store.news(replica.into()).await.unwrap().has_messages);
    }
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

async fn kv_entries_expire_and_list_newest_first(store: &Store) {
    let entry = |(key, at_ms): (&str, i64)| {
        let [owner, context, state] = ["owner", key, "working"].map(str::to_owned);
        let listing = Some(Listing { owner, context, state });
        Entry::Kv(KvEntry {
            key: key.into(),
            value: at_ms.to_string().into(),
            at_ms,
            expires_ms: 50,
            listing,
        })
    };
    store
        .record(String::new(), [("a", 1), ("b", 2), ("c", 3), ("a", 4)].map(entry).into())
        .await
        .unwrap();
    assert_eq!(store.kv_get("a".into(), 49).await.unwrap().as_deref(), Some("4"));
    assert_eq!(store.kv_get("a".into(), 50).await.unwrap(), None);
    let filter = TaskFilter {
        owner: "owner".into(),
        context: None,
        state: None,
        since_ms: 0,
        before: None,
        limit: 2,
    };
    let TaskPage { entries, has_more, total } = store.a2a_tasks(filter).await.unwrap();
    assert_eq!(
        (entries.iter().map(|entry| &*entry.key).collect(), has_more, total),
        (vec!["a", "c"], true, 3)
    );
}

async fn keys_choices_and_registrations_come_back_as_they_went_in(store: &Store) {
    let hash = KeyHash::of("secret");
    let created = Timestamp::from_second(1000).unwrap();
    let [id, caller] = ["id", "app"].map(str::to_owned);
    store
        .add_key(StoredKey {
            id,
            hash,
            caller,
            caller_id: None,
            name: None,
            created,
            expires: None,
            revoked: None,
            is_ended: false,
        })
        .await
        .unwrap();
    assert!(store.revoke_key("id".into(), created).await.unwrap());
    let [key] = &store.keys().await.unwrap()[..] else { panic!() };
    assert_eq!((key.hash, key.created, key.state(created)), (hash, created, "revoked"));

    let choice = Choice { key: "k".into(), target: "a/b".into(), at_ms: now_ms() };
    store.record(String::new(), vec![Entry::Choice(choice)]).await.unwrap();
    assert_eq!(
        store.choices(vec!["j".into(), "k".into()]).await.unwrap(),
        [None, Some("a/b".into())]
    );

    store
        .register(Registration { name: "a".into(), lease_ms: Some(5), section: vec![0, 255] })
        .await
        .unwrap();
    assert!(store.count_heartbeat("a".into()).await.unwrap());
    assert_eq!(store.heartbeats().await.unwrap(), [("a".to_owned(), 1)]);
    assert_eq!(store.registrations().await.unwrap()[0].section, [0, 255]);
    store.deregister("a".into()).await.unwrap();
    assert!(!store.count_heartbeat("a".into()).await.unwrap());
    assert_eq!(
        store.revisions().await.unwrap(),
        Revisions { keys: 2, agents: 2, pins: 1, ..Revisions::default() }
    );
}

async fn a_policy_is_published_only_on_its_condition(store: &Store) {
    let publish = async |text: &str, when| {
        store.publish_policy(text.into(), text.into(), when).await.unwrap()
    };
    assert_eq!(publish("first", Publish::IfNew).await, Some(1));
    let racing =
        join_all(["red", "green", "blue"].map(|text| publish(text, Publish::Over(1)))).await;
    assert_eq!(racing.into_iter().flatten().collect::<Vec<_>>(), [2]);
    assert_eq!(publish("first", Publish::IfNew).await, None);
    assert_eq!(publish("first", Publish::Always).await, Some(3));
    assert_eq!(store.shared_policy().await.unwrap(), Some((3, b"first".to_vec())));
    let proposals =
        join_all(["x", "y", "z"].map(|value| store.setting("s", Some(value.into())))).await;
    let settled = store.setting("s", None).await.unwrap().unwrap();
    assert!(proposals.into_iter().all(|got| got.unwrap().as_ref() == Some(&settled)));
}

async fn audit_entries_that_race_form_one_chain(store: &Store) {
    let extend = |last: Option<crate::audit::Head>| {
        let last = last.unwrap_or_default();
        let action = String::new();
        let detail = String::new();
        let seq = last.seq + 1;
        let mac = format!("mac {}", last.seq + 1);
        vec![AuditEntry { seq, at_ms: 0, actor: None, action, detail, previous: last.mac, mac }]
    };
    join_all((0..20).map(|_| store.extend_audit(0, Box::new(extend)))).await;
    store.extend_audit(5, Box::new(extend)).await.unwrap();
    let entries = store.audit_after(0, 99).await.unwrap();
    assert_eq!(entries.iter().map(|entry| entry.seq).collect::<Vec<_>>(), Vec::from_iter(6..=21));
    assert!(entries.windows(2).all(|pair| pair[0].mac == pair[1].previous));
}

async fn requests_are_paged_and_filtered(store: &Store) {
    let records: Vec<_> =
        (0..6).map(|n| call(["app", "other"][n % 2], now_ms() - 1000 * n as i64, 1)).collect();
    fold(store, "a", &records).await;
    let requests = records.iter().map(LoggedRequest::of).collect();
    let refusals = [((0, None, "unauthenticated"), 2)].into();
    let batch = Arc::new(Batch { requests, refusals, ..Batch::default() });
    join_all([(); 2].map(|()| store.log_requests(Arc::clone(&batch)))).await;
    let page = async |before| {
        let names = vec![(Dimension::Caller, "app".to_owned())];
        let window = Window::FOREVER;
        let text = TextWanted::NONE;
        let status = Some("ok".to_owned());
        let filter = RequestFilter {
            window,
            names,
            status,
            review: None,
            search: None,
            text,
            before,
            limit: 2,
        };
        store.requests(filter).await.unwrap()
    };
    let first = page(None).await;
    let found = first.requests.into_iter().chain(page(first.next).await.requests);
    let attempts: Vec<_> = found.flat_map(|found| found.attempts).map(|call| call.record).collect();
    assert_eq!(attempts, [0, 2, 4].map(|n| records[n].clone()));
    assert_eq!(store.refusals(Window::FOREVER).await.unwrap()[0].count, 4);
}

async fn a_copy_has_equal_totals_and_needs_an_empty_target(store: &Store) {
    let records: Vec<_> =
        (0..30).map(|hours| call("app", now_ms() - hours * HOUR_MS, hours)).collect();
    let (source, _folder) = on_sqlite().await;
    let (back, _other) = on_sqlite().await;
    fold(&source, "a", &records).await;
    source.tidy(Cutoffs { now_ms: now_ms(), ledger_ms: 0, text_ms: 0 }).await.unwrap();
    let expected = total(&source, "app", Window::FOREVER).await;
    assert_eq!(source.copy_to(store, Vec::new()).await.unwrap(), expected);
    assert_eq!(store.copy_to(&back, Vec::new()).await.unwrap(), expected);
    assert_eq!(spent(&back, "app", Window::FOREVER).await, expected.cost_nanos);
    let refused = source.copy_to(store, Vec::new()).await.unwrap_err();
    assert!(refused.to_string().contains("not empty"));
}
