//! Calls, their sums and their requests.

use std::collections::HashMap;

use super::*;
use crate::report::{Dimension, Question};
use crate::requests::{Batch, LoggedRequest};
use crate::totals::Totals;

const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;

on_both! {
    a_record_counts_once_however_often_it_is_folded,
    an_open_call_is_charged_only_when_its_own_replica_is_retired,
    calls_that_are_folded_together_keep_their_own_budgets,
    sums_equal_the_rows_before_and_after_tidying,
    charges_equal_the_rows_by_any_labels_even_those_that_predate_them,
    a_correction_changes_cost_and_spend_and_is_announced,
    requests_are_paged_and_filtered,
    a_copy_has_equal_totals_and_needs_an_empty_target,
}

async fn total(store: &Store, caller: &str, window: Window) -> Totals {
    let filters = vec![(Dimension::Caller, caller.to_owned())];
    let answer = store.totals(Question::new(Vec::new(), filters, window)).await;
    Totals::sum(answer.unwrap().values().flat_map(|steps| steps.values()))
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

async fn a_correction_changes_cost_and_spend_and_is_announced(store: &Store) {
    let record = call("app", now_ms(), 40);
    fold(store, "a", std::slice::from_ref(&record)).await;
    correction::set_cost(store, &record.root, Usd::from_nanos(15), Some("why")).await.unwrap();
    let [call] = &store.calls(CallFilter::newest(9)).await.unwrap()[..] else { panic!() };
    assert_eq!((call.cost, call.corrections), (Some(Usd::from_nanos(15)), 1));
    assert_eq!(spent(store, "app", Window::FOREVER).await, 15);
    assert_eq!(store.revisions().await.unwrap().corrections, 1);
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
