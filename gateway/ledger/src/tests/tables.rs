//! The schema, and the small tables.

use usher_policies::KeyHash;

use super::*;
use crate::audit::AuditEntry;

on_both! {
    the_declared_tables_are_those_of_the_migrated_schema,
    kv_entries_expire_and_list_newest_first,
    keys_choices_and_registrations_come_back_as_they_went_in,
    audit_entries_that_race_form_one_chain,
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
