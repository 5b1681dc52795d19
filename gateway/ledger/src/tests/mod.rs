//! One suite for the store's queries and the ledger's, on both databases.
//! `tests/replicas/run` starts the server for PostgreSQL's half.

use std::path::Path;
use std::sync::Arc;

use futures_util::future::join_all;
use jiff::Timestamp;
use tempfile::TempDir;
use usher_policies::{Scope, ScopeKind, Spend, StoreUrl, Usd, Window};
use usher_protocol::Usage;
use usher_store::time::now_ms;
use usher_store::*;
use uuid::Uuid;

use super::*;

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
                super::$test(&crate::tests::on_sqlite().await.0).await;
            }
        )*}

        mod postgres {$(
            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs a server; tests/replicas/run starts one and runs this"]
            async fn $test() {
                super::$test(&crate::tests::on_postgres().await).await;
            }
        )*}
    };
}

mod calls;
mod replicas;
mod tables;
mod tasks;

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

async fn spent(store: &Store, caller: &str, window: Window) -> i64 {
    store.spent(vec![(scope(caller), window)]).await.unwrap()[0].usd.nanos()
}

async fn join(store: &Store, id: &str) {
    let [id, host, version] = [id, "host", "1"].map(str::to_owned);
    store.beat(Replica { id, host, version, state: ReplicaState::Live, seen_ms: 1 }).await.unwrap();
}
