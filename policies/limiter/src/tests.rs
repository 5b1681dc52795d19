use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use proptest::prelude::*;
use tokio::sync::Semaphore;
use usher_policies::{
    Account, Budget, Calendar, Limits, Period, Price, Scope, ScopeKind, Spend, Usd, Window,
};

use crate::*;

/// The clock and the ledger, both under the test's control.
struct World {
    start: Timestamp,
    elapsed: Mutex<Duration>,
    records: Mutex<Vec<(Scope, Timestamp, Spend)>>,
    /// A read takes its snapshot, then waits for a permit.
    reads: Semaphore,
}

impl Clock for World {
    fn now(&self) -> Timestamp {
        self.start + *self.elapsed.lock()
    }

    fn elapsed(&self) -> Duration {
        *self.elapsed.lock()
    }
}

#[async_trait]
impl SpendSource for World {
    async fn spent(
        &self,
        windows: &[(Scope, Window)],
    ) -> Result<(Vec<Spend>, LedgerPosition), String> {
        let records = self.records.lock().clone();
        let sum = |(scope, window): &(Scope, Window)| {
            let own = records.iter().filter(|(of, at, _)| of == scope && window.contains(*at));
            own.fold(Spend::default(), |sum, (_, _, spend)| sum + *spend)
        };
        drop(self.reads.acquire().await);
        Ok((windows.iter().map(sum).collect(), records.len() as u64))
    }
}

pub(crate) struct Rig {
    world: Arc<World>,
    pub(crate) limiter: LocalLimiter,
}

impl Rig {
    fn at(start: &str) -> Self {
        let start = start.parse().unwrap();
        let world = Arc::new(World {
            start,
            elapsed: Mutex::default(),
            records: Mutex::default(),
            reads: Semaphore::new(1),
        });
        Self { limiter: LocalLimiter::new(world.clone(), world.clone()), world }
    }

    pub(crate) fn new() -> Self {
        Self::at("2026-06-01T12:00:00Z")
    }

    pub(crate) fn wait(&self, seconds: u64) {
        *self.world.elapsed.lock() += Duration::from_secs(seconds);
    }

    async fn admit(
        &self,
        accounts: &[Account],
        input: u64,
        own_cap: Option<u64>,
    ) -> Result<Hold, Refusal> {
        let output = own_cap.map_or(Output::Uncapped, Output::Capped);
        self.limiter.admit(&Ask { output, ..ask(accounts, Input::Counted(input)) }).await
    }

    pub(crate) fn settle(&self, mut hold: Hold, accounts: &[Account], tokens: u64) {
        let spend = Spend { tokens, usd: Usd::ZERO };
        let mut records = self.world.records.lock();
        records.extend(accounts.iter().map(|account| (account.scope.clone(), hold.at, spend)));
        hold.settle(Settlement { spend, position: records.len() as u64 });
    }

    async fn spend(&self, accounts: &[Account], tokens: u64) -> Result<(), Refusal> {
        self.admit(accounts, tokens - 1, Some(1))
            .await
            .map(|hold| self.settle(hold, accounts, tokens))
    }
}

pub(crate) fn ask(accounts: &[Account], input: Input) -> Ask<'_> {
    Ask {
        accounts,
        input,
        origin: Origin::default(),
        output: Output::Uncapped,
        max_output: None,
        patience: Duration::ZERO,
        choices: 1,
        price: Price::default(),
    }
}

fn account(kind: ScopeKind, limits: Limits) -> Account {
    Account {
        scope: Scope::new(kind, "a"),
        limits: Arc::new(limits),
        paced: kind == ScopeKind::Caller,
    }
}

fn token_budget(tokens: u64, period: Period, zone: &str) -> Limits {
    let calendar = Calendar { period, zone: TimeZone::get(zone).unwrap() };
    Limits {
        budgets: vec![Budget { tokens: Some(tokens), usd: None, calendar }],
        ..Limits::default()
    }
}

pub(crate) fn daily(kind: ScopeKind, tokens: u64) -> Account {
    account(kind, token_budget(tokens, Period::Day, "UTC"))
}

fn paced(rate: &str) -> [Account; 1] {
    [account(ScopeKind::Caller, Limits { requests: rate.parse().ok(), ..Limits::default() })]
}

#[tokio::test]
async fn a_rate_allows_exactly_its_burst_even_after_a_long_rest() {
    let rig = Rig::new();
    let caller = paced("3/min");
    for rest in [0, 300] {
        rig.wait(rest);
        for remaining in [2, 1, 0] {
            assert_eq!(
                rig.limiter.pace(&caller).await.unwrap().gauges.requests.unwrap().remaining,
                remaining
            );
        }
        let Err(Refusal::Rate { retry_after, .. }) = rig.limiter.pace(&caller).await else {
            panic!("admitted")
        };
        assert_eq!(retry_after, Duration::from_secs(20));
    }
}

#[tokio::test]
async fn a_new_rate_keeps_the_count() {
    let rig = Rig::new();
    for _ in 0..3 {
        rig.limiter.pace(&paced("4/hour")).await.unwrap();
    }
    for is_admitted in [true, true, false] {
        assert_eq!(rig.limiter.pace(&paced("5/hour")).await.is_ok(), is_admitted);
    }
}

#[tokio::test]
async fn an_idle_sweep_keeps_a_slow_rate() {
    let rig = Rig::new();
    let caller = paced("1/day");
    rig.limiter.pace(&caller).await.unwrap();
    rig.wait(3600);
    assert!(rig.limiter.pace(&caller).await.is_err());
}

#[tokio::test]
async fn admission_takes_all_or_nothing() {
    let rig = Rig::new();
    let agent =
        account(ScopeKind::Agent, Limits { requests: "1/hour".parse().ok(), ..Limits::default() });
    let accounts = [agent, daily(ScopeKind::Team, 100)];
    assert!(matches!(rig.spend(&accounts, 101).await, Err(Refusal::OverBudget(_))));
    assert_eq!(rig.spend(&accounts, 40).await, Ok(()));
    assert!(matches!(rig.spend(&accounts, 60).await, Err(Refusal::Rate { .. })));
    assert_eq!(rig.spend(&accounts[1..], 60).await, Ok(()));
}

#[tokio::test]
async fn a_missing_cap_becomes_what_is_left_for_each_choice() {
    let rig = Rig::new();
    let accounts = [daily(ScopeKind::Caller, 10_000)];
    assert_eq!(rig.admit(&accounts, 10, None).await.unwrap().cap, Some(9990));
    assert_eq!(rig.admit(&accounts, 10, Some(9000)).await.unwrap().cap, None);
    rig.spend(&accounts, 9000).await.unwrap();
    let three = Ask { choices: 3, ..ask(&accounts, Input::Counted(100)) };
    assert_eq!(rig.limiter.admit(&three).await.unwrap().cap, Some(300));
    assert_eq!(rig.admit(&accounts, 744, None).await.unwrap().cap, Some(256));
    assert!(matches!(rig.admit(&accounts, 745, None).await, Err(Refusal::OverBudget(_))));
}

#[tokio::test]
async fn a_cap_is_added_only_where_a_calls_share_is_under_the_largest_answer() {
    let capped = |cap| (Some(cap), Some(cap));
    for (tokens, max_output, is_contended, expected) in [
        (200_000, None, false, (None, Some(LARGEST_ANSWER))),
        (200_000, None, true, capped(40_000)),
        (640_000, None, true, (None, Some(LARGEST_ANSWER))),
        (100_000, None, false, capped(75_000)),
        (50_000, None, true, capped(16_384)),
        (200_000, Some(200_000), false, capped(150_000)),
        (400_000, Some(200_000), false, (None, Some(200_000))),
        (200_000, Some(77), false, (None, Some(LARGEST_ANSWER))),
        (200_000, Some(77), true, capped(77)),
        (77, Some(77), false, capped(77)),
    ] {
        let rig = Rig::new();
        let accounts = [daily(ScopeKind::Caller, tokens)];
        let _other = rig.admit(&accounts, 0, Some(is_contended.into())).await.unwrap();
        let ask = Ask { max_output, ..ask(&accounts, Input::Counted(0)) };
        let hold = rig.limiter.admit(&ask).await.unwrap();
        assert_eq!((hold.cap, hold.output), expected, "{tokens} {max_output:?} {is_contended}");
    }
}

#[tokio::test]
async fn the_largest_answer_is_not_charged_to_a_token_rate() {
    let rig = Rig::new();
    let accounts =
        [daily(ScopeKind::Caller, 10_000_000)
            .with(|limits| limits.tokens = "600/min".parse().ok())];
    let hold = rig.admit(&accounts, 10, None).await.unwrap();
    assert_eq!(hold.gauges.tokens.unwrap().remaining, 590);
}

#[tokio::test]
async fn an_upper_bound_does_only_far_from_a_limit() {
    let rig = Rig::new();
    let [roomy, tight] = [10_000_000, 20_000].map(|tokens| [daily(ScopeKind::Caller, tokens)]);
    assert!(rig.limiter.admit(&ask(&roomy, Input::AtMost(1000))).await.is_ok());
    assert_eq!(
        rig.limiter.admit(&ask(&tight, Input::AtMost(1000))).await.err(),
        Some(Refusal::NeedsCount)
    );
}

#[tokio::test]
async fn a_token_rate_refunds_and_runs_into_debt() {
    let rig = Rig::new();
    let accounts = [account(
        ScopeKind::Caller,
        Limits { tokens: "600/min".parse().ok(), ..Limits::default() },
    )];
    let hold = rig.admit(&accounts, 10, Some(100_000)).await.unwrap();
    rig.settle(hold, &accounts, 20);
    let hold = rig.admit(&accounts, 580, None).await.unwrap();
    rig.settle(hold, &accounts, 1180);
    let Err(Refusal::Rate { retry_after, .. }) = rig.admit(&accounts, 10, None).await else {
        panic!("admitted")
    };
    assert_eq!(retry_after.as_secs_f64().round(), 61.0);
    assert!(matches!(rig.admit(&accounts, 601, None).await, Err(Refusal::LargerThanRate { .. })));
}

#[tokio::test]
async fn the_first_call_after_local_midnight_works() {
    // The second day is 23 hours long, and the third 25.
    for (zone, start, midnight) in [
        ("Asia/Tokyo", "2026-06-01T03:00:00Z", "2026-06-01T15:00:00Z"),
        ("America/New_York", "2026-03-08T05:00:00Z", "2026-03-09T04:00:00Z"),
        ("America/New_York", "2026-11-01T04:00:00Z", "2026-11-02T05:00:00Z"),
    ] {
        let rig = Rig::at(start);
        let midnight = midnight.parse::<Timestamp>().unwrap();
        let accounts = [account(ScopeKind::Caller, token_budget(100, Period::Day, zone))];
        rig.spend(&accounts, 100).await.unwrap();

        rig.wait(
            (midnight.duration_since(rig.world.start) - SignedDuration::from_secs(1)).as_secs()
                as u64,
        );
        let Err(Refusal::OverBudget(shortfall)) = rig.spend(&accounts, 2).await else {
            panic!("admitted")
        };
        assert_eq!(shortfall.resets, Some(midnight));
        rig.wait(1);
        assert_eq!(rig.spend(&accounts, 100).await, Ok(()));
    }
}

#[tokio::test]
async fn a_call_across_midnight_is_charged_to_the_day_it_began() {
    let rig = Rig::at("2026-06-01T23:59:59Z");
    let accounts = [daily(ScopeKind::Caller, 100)];
    let hold = rig.admit(&accounts, 10, Some(40)).await.unwrap();
    rig.wait(2);
    rig.spend(&accounts, 50).await.unwrap();
    rig.settle(hold, &accounts, 50);
    assert_eq!(rig.spend(&accounts, 50).await, Ok(()));
}

#[tokio::test]
async fn a_call_that_settles_while_spend_is_being_read_counts_once() {
    let rig = Rig::new();
    let unlimited = [account(ScopeKind::Team, Limits::default())];
    let limited = [daily(ScopeKind::Team, 100)];
    rig.spend(&unlimited, 30).await.unwrap();
    let in_flight = rig.admit(&unlimited, 1, None).await.unwrap();

    let paused = rig.world.reads.acquire().await.unwrap();
    let (prepared, ()) = tokio::join!(biased; rig.limiter.standings(&limited), async {
        rig.settle(in_flight, &unlimited, 20);
        drop(paused);
    });
    prepared.unwrap();
    assert!(rig.spend(&limited, 51).await.is_err());
    assert_eq!(rig.spend(&limited, 50).await, Ok(()));
}

#[derive(Debug, Clone)]
enum Step {
    Admit { input: u64, cap: Option<u64> },
    Settle { percent_of_cap: u64 },
    Abandon,
    Forget,
    Wait(u64),
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (1..60u64, prop::option::of(1..200u64)).prop_map(|(input, cap)| Step::Admit { input, cap }),
        3 => (0..=100u64).prop_map(|percent_of_cap| Step::Settle { percent_of_cap }),
        1 => Just(Step::Abandon),
        1 => Just(Step::Forget),
        1 => (0..2000u64).prop_map(Step::Wait),
    ]
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_order_of_events_overspends_or_leaks(steps in prop::collection::vec(any_step(), 0..80)) {
        let rig = Rig::new();
        let accounts = [account(ScopeKind::User, token_budget(500, Period::Hour, "UTC"))];
        let calendar = &accounts[0].limits.budgets[0].calendar;
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let mut open = Vec::new();
            for step in steps {
                match step {
                    Step::Admit { input, cap } => open.extend(rig.admit(&accounts, input, cap).await.map(|hold| (input, cap, hold))),
                    Step::Settle { percent_of_cap } if !open.is_empty() => {
                        let (input, cap, hold) = open.remove(0);
                        let output = cap.or(hold.cap).unwrap() * percent_of_cap / 100;
                        rig.settle(hold, &accounts, input + output);
                    }
                    Step::Settle { .. } | Step::Abandon => drop(open.pop()),
                    Step::Forget => rig.limiter.forget_spend(),
                    Step::Wait(seconds) => rig.wait(seconds),
                }
            }
            drop(open);

            let mut by_window = HashMap::<Timestamp, u64>::new();
            for (_, at, spend) in rig.world.records.lock().iter() {
                *by_window.entry(calendar.window(*at).start).or_default() += spend.tokens;
            }
            assert!(by_window.values().all(|spent| *spent <= 500), "{by_window:?}");
            let left = 500 - by_window.get(&calendar.window(rig.world.now()).start).unwrap_or(&0);
            assert!(rig.admit(&accounts, 0, Some(left + 1)).await.is_err());
            assert!(rig.admit(&accounts, 0, Some(left)).await.is_ok());
        });
    }
}
