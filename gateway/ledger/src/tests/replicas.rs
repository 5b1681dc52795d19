//! What replicas share: leases, locks, messages and the policy.

use usher_limiter::{Balance, Lease};

use super::*;

on_both! {
    a_written_off_replicas_lease_stays_spent_until_its_journal_turns_up,
    folding_turns_a_lease_into_spend_and_death_turns_the_rest,
    leases_that_race_never_pass_what_is_free,
    a_lock_has_one_holder_until_it_lets_go_or_dies,
    messages_arrive_once_and_in_order,
    a_policy_is_published_only_on_its_condition,
}

fn nanos(nanos: i64) -> Spend {
    Spend { tokens: 0, usd: Usd::from_nanos(nanos) }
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
