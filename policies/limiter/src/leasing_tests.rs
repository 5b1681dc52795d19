//! Several limiters that lease one budget from a model of the store.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use proptest::prelude::*;
use tokio::task::JoinSet;
use usher_policies::{Account, Budget, Calendar, Limits, Period, Scope, Spend, Window};

use crate::tests::ask;
use crate::*;

const REPLICAS: usize = 3;

#[derive(Default)]
struct Store {
    books: Mutex<Books>,
    is_down: AtomicBool,
    trips: AtomicU64,
    limiters: OnceLock<Vec<Arc<LocalLimiter>>>,
    clock: Arc<SkippingClock>,
}

/// The real clock, and the time for which its process has stood still.
#[derive(Default)]
struct SkippingClock(SystemClock, Mutex<Duration>);

impl Clock for SkippingClock {
    fn now(&self) -> Timestamp {
        self.0.now() + *self.1.lock()
    }

    fn elapsed(&self) -> Duration {
        self.0.elapsed() + *self.1.lock()
    }
}

#[derive(Default)]
struct Books {
    spent: u64,
    /// Each replica's tokens, and whether they include a slice.
    leases: [(u64, bool); REPLICAS],
    recalled: [bool; REPLICAS],
    /// Each replica's records, and how many of them the store has.
    journals: [(Vec<u64>, usize); REPLICAS],
}

impl Books {
    fn fold(&mut self, replica: usize) -> LedgerPosition {
        let (records, folded) = &mut self.journals[replica];
        let new: u64 = records[std::mem::replace(folded, records.len())..].iter().sum();
        self.spent += new;
        self.leases[replica].0 = self.leases[replica].0.saturating_sub(new);
        records.len() as u64
    }
}

struct Line(Arc<Store>, usize);

#[async_trait]
impl SpendSource for Line {
    async fn spent(&self, _: &[(Scope, Window)]) -> Result<(Vec<Spend>, LedgerPosition), String> {
        Err("a limiter that leases must not read spend alone".to_owned())
    }
}

#[async_trait]
impl LeaseStore for Line {
    async fn lease(&self, windows: Vec<(Scope, Window)>, decide: Decide) -> Result<(), String> {
        let Self(store, own) = self;
        if store.is_down.load(Relaxed) {
            return Err("down".to_owned());
        }
        store.trips.fetch_add(1, Relaxed);
        let others = || (0..REPLICAS).filter(|other| other != own);
        let leases = {
            let books = &mut *store.books.lock();
            let position = books.fold(*own);
            let sum = |sliced: bool| {
                let leases = others().map(|other| books.leases[other]);
                tokens(leases.filter(|lease| lease.1 == sliced).map(|lease| lease.0).sum())
            };
            let balance = Balance {
                spent: tokens(books.spent),
                held: sum(false),
                sliced: sum(true),
                is_recalled: books.recalled[*own],
            };
            let leases = decide(vec![balance; windows.len()], position);
            for lease in &leases {
                books.leases[*own] = (lease.amount.tokens, lease.has_slice);
                books.recalled[*own] = false;
                for other in others().filter(|_| lease.recalls_others) {
                    books.recalled[other] = books.leases[other].0 > 0;
                }
            }
            leases
        };
        for lease in leases.into_iter().filter(|lease| lease.recalls_others) {
            for other in others().filter(|other| store.books.lock().leases[*other].1) {
                store.limiters.get().unwrap()[other]
                    .give_up_slices(std::slice::from_ref(&lease.scope));
            }
        }
        // Other replicas may act between the commit and its answer.
        tokio::task::yield_now().await;
        Ok(())
    }

    fn stored(&self) -> LedgerPosition {
        self.0.books.lock().journals[self.1].1 as u64
    }
}

fn tokens(tokens: u64) -> Spend {
    Spend { tokens, ..Spend::default() }
}

struct Cluster {
    store: Arc<Store>,
    accounts: [Account; 1],
    _renewers: JoinSet<()>,
}

impl Cluster {
    async fn with_budget(limit: u64) -> Self {
        let store = Arc::new(Store::default());
        let mut limiters = Vec::new();
        let mut renewers = JoinSet::new();
        for replica in 0..REPLICAS {
            let line = Arc::new(Line(Arc::clone(&store), replica));
            let limiter = Arc::new(LocalLimiter::new(line.clone(), store.clock.clone()));
            limiters.push(Arc::clone(&limiter));
            renewers.spawn(async move { limiter.keep_leasing(&*line).await });
        }
        for limiter in store.limiters.get_or_init(|| limiters) {
            limiter.start_leasing().await.unwrap();
        }
        let calendar = Calendar { period: Period::Lifetime, zone: TimeZone::UTC };
        let budgets = vec![Budget { tokens: Some(limit), usd: None, calendar }];
        let limits = Arc::new(Limits { budgets, ..Limits::default() });
        Self {
            store,
            accounts: [Account { scope: Scope::gateway(), limits, paced: false }],
            _renewers: renewers,
        }
    }

    fn limiter(&self, replica: usize) -> &LocalLimiter {
        &self.store.limiters.get().unwrap()[replica]
    }

    async fn admit(&self, replica: usize, cap: u64) -> Result<Hold, Refusal> {
        self.ask(replica, Output::Capped(cap), Duration::ZERO).await
    }

    async fn ask(
        &self,
        replica: usize,
        output: Output,
        patience: Duration,
    ) -> Result<Hold, Refusal> {
        let ask = Ask { output, patience, ..ask(&self.accounts, Input::Counted(0)) };
        self.limiter(replica).admit(&ask).await
    }

    async fn settle(&self, replica: usize, mut hold: Hold, used: u64) {
        let position = {
            let records = &mut self.store.books.lock().journals[replica].0;
            records.push(used);
            records.len() as u64
        };
        hold.settle(Settlement { spend: tokens(used), position });
        self.limiter(replica).share_settlements(&self.accounts).await;
    }

    /// Makes calls of `size` until one is refused.
    async fn spend_all(&self, replica: usize, size: u64) -> (u64, Refusal) {
        let mut spent = 0;
        loop {
            match self.ask(replica, Output::Capped(size), Duration::MAX).await {
                Ok(hold) => self.settle(replica, hold, size).await,
                Err(refusal) => return (spent, refusal),
            }
            spent += size;
        }
    }
}

#[tokio::test]
async fn far_from_its_limit_only_the_first_call_waits_for_the_store() {
    let cluster = Cluster::with_budget(1_000_000).await;
    let before = cluster.store.trips.load(Relaxed);
    for _ in 0..500 {
        cluster.settle(0, cluster.admit(0, 20).await.unwrap(), 10).await;
    }
    assert_eq!(cluster.store.trips.load(Relaxed) - before, 1);
}

#[tokio::test]
async fn an_outage_leaves_each_replica_its_slice_and_no_more() {
    let cluster = Cluster::with_budget(5010).await;
    cluster.settle(0, cluster.admit(0, 10).await.unwrap(), 10).await;
    cluster.store.is_down.store(true, Relaxed);
    assert!(matches!(cluster.spend_all(0, 10).await, (100, Refusal::Unavailable(_))));
    assert!(matches!(cluster.spend_all(1, 10).await, (0, Refusal::Unavailable(_))));
    cluster.store.is_down.store(false, Relaxed);
    assert!(matches!(cluster.spend_all(1, 10).await, (4900, Refusal::OverBudget(_))));
}

#[tokio::test]
async fn calls_from_before_a_budget_was_added_use_up_its_slice() {
    let mut cluster = Cluster::with_budget(5010).await;
    let budgeted = std::mem::take(&mut cluster.accounts[0].limits);
    let early = cluster.admit(0, 100).await.unwrap();
    cluster.accounts[0].limits = budgeted;
    cluster.settle(0, cluster.admit(0, 10).await.unwrap(), 10).await;
    cluster.settle(0, early, 100).await;
    cluster.store.books.lock().fold(0);
    let rest = cluster.spend_all(1, 10).await.0 + cluster.spend_all(0, 10).await.0;
    assert_eq!(rest, 4900);
}

#[tokio::test]
async fn uncapped_calls_are_admitted_on_a_slice_too() {
    let cluster = Cluster::with_budget(20 * LARGEST_ANSWER).await;
    let before = cluster.store.trips.load(Relaxed);
    for _ in 0..500 {
        let hold = cluster.ask(0, Output::Uncapped, Duration::ZERO).await.unwrap();
        assert_eq!(hold.cap, None);
        cluster.settle(0, hold, 10).await;
    }
    assert_eq!(cluster.store.trips.load(Relaxed) - before, 1);
}

#[tokio::test]
async fn a_replica_that_stood_still_admits_and_sends_nothing_on_its_old_lease() {
    let cluster = Cluster::with_budget(5010).await;
    let unsent = cluster.admit(0, 10).await.unwrap();
    assert!(!unsent.fence.is_closed());
    *cluster.store.clock.1.lock() += Duration::from_secs(9);
    cluster.store.books.lock().leases[0] = (0, false);
    assert_eq!(cluster.spend_all(1, 5010).await.0, 5010);

    assert!(matches!(cluster.admit(0, 10).await, Err(Refusal::OverBudget(_))));
    assert!(unsent.fence.is_closed());
}

#[tokio::test]
async fn calls_wait_for_another_replicas_hold_and_share_their_trips_to_the_store() {
    let cluster = Arc::new(Cluster::with_budget(100).await);
    let first = cluster.admit(0, 100).await.unwrap();
    let before = cluster.store.trips.load(Relaxed);
    let began = std::time::Instant::now();
    let mut calls = JoinSet::new();
    for _ in 0..100 {
        let cluster = Arc::clone(&cluster);
        calls.spawn(async move {
            let hold = cluster.ask(1, Output::Capped(10), Duration::MAX).await?;
            cluster.settle(1, hold, 10).await;
            Ok::<_, Refusal>(())
        });
    }
    tokio::time::sleep(Duration::from_millis(500)).await;
    let trips = u128::from(cluster.store.trips.load(Relaxed) - before);
    assert!(trips <= 5 + began.elapsed().as_millis() / 100, "{trips} trips");

    cluster.settle(0, first, 30).await;
    let results = calls.join_all().await;
    let refused = results.iter().filter(|result| matches!(result, Err(Refusal::OverBudget(_))));
    assert_eq!((results.iter().flatten().count(), refused.count()), (7, 93));
}

#[tokio::test]
async fn a_busy_replica_does_not_starve_the_calls_that_wait_on_another() {
    let cluster = Cluster::with_budget(10).await;
    let busy = async || loop {
        let hold = cluster.ask(0, Output::Capped(10), Duration::MAX).await.unwrap();
        tokio::time::sleep(Duration::from_millis(20)).await;
        drop(hold);
    };
    let late = async {
        tokio::time::sleep(Duration::from_millis(50)).await;
        cluster.ask(1, Output::Capped(10), Duration::from_secs(60)).await
    };
    tokio::select! {
        biased;
        _ = async { tokio::join!(busy(), busy(), busy()) } => {}
        admitted = late => assert!(admitted.is_ok()),
    }
}

#[derive(Debug, Clone)]
enum Event {
    Admit { replica: usize, cap: u64 },
    Settle { which: usize, percent_used: u64 },
    Fold { replica: usize },
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let cap = prop_oneof![4 => 1..6_u64, 1 => 6..200_u64];
    let event = prop_oneof![
        4 => (0..REPLICAS, cap).prop_map(|(replica, cap)| Event::Admit { replica, cap }),
        3 => (0..99_usize, 0..=100_u64).prop_map(|(which, percent_used)| Event::Settle { which, percent_used }),
        1 => (0..REPLICAS).prop_map(|replica| Event::Fold { replica }),
    ];
    prop::collection::vec(event, 50..400)
}

async fn play(limit: u64, events: Vec<Event>) {
    let cluster = Cluster::with_budget(limit).await;
    let mut running = Vec::new();
    let mut spent = 0;
    for event in events {
        match event {
            Event::Admit { replica, cap } => {
                running.extend(cluster.admit(replica, cap).await.map(|hold| (replica, hold, cap)));
            }
            Event::Settle { which, percent_used } if !running.is_empty() => {
                let (replica, hold, cap) = running.swap_remove(which % running.len());
                spent += cap * percent_used / 100;
                cluster.settle(replica, hold, cap * percent_used / 100).await;
            }
            Event::Fold { replica } => _ = cluster.store.books.lock().fold(replica),
            Event::Settle { .. } => {}
        }
        let held: u64 = running.iter().map(|(.., cap)| cap).sum();
        assert!(spent + held <= limit, "{spent} spent and {held} held of {limit}");
    }
    for (replica, hold, _) in running {
        cluster.settle(replica, hold, 0).await;
    }
    let (rest, refusal) = cluster.spend_all(0, 1).await;
    assert_eq!(spent + rest, limit, "some was stranded: {refusal}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..crate::seeded() })]

    #[test]
    fn replicas_never_pass_a_budget_and_can_spend_all_of_it(limit in 50..3000_u64, events in events()) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(play(limit, events));
    }
}
