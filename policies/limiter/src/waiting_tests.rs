//! Calls that wait for other calls' holds. The tests poll each call by hand, so no timer runs.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use proptest::prelude::*;
use tokio::runtime::{Builder, Runtime};
use usher_policies::{Account, ScopeKind};

use crate::tests::{Rig, ask, daily};
use crate::*;

struct Bench {
    rig: Rig,
    accounts: [Account; 1],
    runtime: Runtime,
}

type Call<'a> = Pin<Box<dyn Future<Output = Result<Hold, Refusal>> + 'a>>;

/// `name` is a caller, or `caller/user`.
fn from(name: &str) -> Origin {
    let (caller, user) = name.split_once('/').map_or((name, None), |(a, b)| (a, Some(b.into())));
    Origin { caller: caller.into(), user, ..Origin::default() }
}

impl Bench {
    fn new(tokens: u64, is_shared: bool) -> Self {
        let account = daily(ScopeKind::Team, tokens).with(|limits| limits.is_shared = is_shared);
        let runtime = Builder::new_current_thread().enable_time().build().unwrap();
        Self { rig: Rig::new(), accounts: [account], runtime }
    }

    fn ask(&self, origin: Origin, output: Output) -> Ask<'_> {
        Ask { origin, output, patience: Duration::MAX, ..ask(&self.accounts, Input::Counted(0)) }
    }

    fn call<'a>(&'a self, ask: Ask<'a>) -> Call<'a> {
        Box::pin(async move { self.rig.limiter.admit(&ask).await })
    }

    fn poll(&self, call: &mut Call<'_>) -> Option<Result<Hold, Refusal>> {
        let _timers = self.runtime.enter();
        match call.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => Some(result),
            Poll::Pending => None,
        }
    }

    #[track_caller]
    fn at_once(&self, ask: Ask<'_>) -> Result<Hold, Refusal> {
        self.poll(&mut self.call(ask)).expect("it waits")
    }

    #[track_caller]
    fn runs(&self, name: &str, cap: u64) -> Hold {
        self.at_once(self.ask(from(name), Output::Capped(cap))).unwrap()
    }

    #[track_caller]
    fn queued<'a>(&'a self, ask: Ask<'a>) -> Call<'a> {
        let mut call = self.call(ask);
        assert!(self.poll(&mut call).is_none(), "it does not wait");
        call
    }

    #[track_caller]
    fn waits(&self, name: &str, cap: u64) -> Call<'_> {
        self.queued(self.ask(from(name), Output::Capped(cap)))
    }

    #[track_caller]
    fn served(&self, call: &mut Call<'_>) -> Hold {
        self.poll(call).expect("it still waits").unwrap()
    }
}

#[test]
fn callers_take_turns_and_so_do_their_users() {
    let bench = Bench::new(10, false);
    let mut running = bench.runs("a", 10);
    let names = ["a/x", "a/x", "a/x", "a/y", "b", "b", "c"];
    let mut calls: Vec<_> = names.map(|name| (name, bench.waits(name, 10))).into();
    for expected in ["a/x", "b", "c", "a/y", "b", "a/x", "a/x"] {
        drop(running);
        let next = calls.iter().position(|(name, _)| *name == expected).unwrap();
        running = bench.served(&mut calls.remove(next).1);
    }
}

#[test]
fn a_waiter_that_no_longer_fits_is_refused_at_once() {
    let bench = Bench::new(100, false);
    let first = bench.runs("a", 50);
    let _second = bench.runs("a", 50);
    let mut small = bench.waits("a", 40);
    let mut large = bench.waits("a", 60);
    bench.rig.settle(first, &bench.accounts, 50);
    assert!(matches!(bench.poll(&mut large), Some(Err(Refusal::OverBudget(_)))));
    assert!(bench.poll(&mut small).is_none());
}

#[test]
fn small_calls_pass_a_large_one_only_until_they_alone_delay_it() {
    let bench = Bench::new(100, false);
    let old = bench.runs("a", 10);
    let mut large = bench.waits("b", 100);
    let passer = bench.runs("c", 10);
    drop(old);
    let mut late = bench.waits("c", 10);
    drop(passer);
    let large = bench.served(&mut large);
    assert!(bench.poll(&mut late).is_none());
    drop(large);
    bench.served(&mut late);
}

#[test]
fn a_waiter_that_leaves_frees_its_place_and_any_hold_that_it_was_given() {
    let bench = Bench::new(100, false);
    let old = bench.runs("a", 10);
    let large = bench.waits("b", 100);
    let passer = bench.runs("c", 10);
    drop(old);
    let given_a_hold = bench.waits("c", 90);
    let mut last = bench.waits("d", 90);
    drop((large, given_a_hold, passer));
    bench.served(&mut last);
}

#[test]
fn a_wait_ends_after_a_stall_or_at_its_longest() {
    for (is_moving, seconds) in [(false, 30), (true, 300)] {
        let bench = Bench::new(100, false);
        let _old = bench.runs("a", 10);
        let _large = bench.waits("b", 100);
        let left = || bench.rig.limiter.scopes.lock().time_left(1);
        for _ in 0..seconds / 10 {
            assert!(left() > Duration::ZERO);
            bench.rig.wait(10);
            if is_moving {
                bench.runs("c", 1);
            }
        }
        assert_eq!(left(), Duration::ZERO);
    }
}

#[test]
fn a_new_window_serves_those_who_waited_in_the_last() {
    let bench = Bench::new(100, false);
    bench.rig.settle(bench.runs("a", 50), &bench.accounts, 50);
    let _running = bench.runs("a", 10);
    let mut waiting = bench.waits("b", 50);
    bench.rig.wait(12 * 3600);
    bench.runs("c", 10);
    bench.served(&mut waiting);
}

#[test]
fn no_caller_can_fill_the_queue() {
    let bench = Bench::new(10, false);
    let _running = bench.runs("a", 10);
    let _flood: Vec<_> = (0..1024).map(|_| bench.waits("a", 10)).collect();
    assert!(matches!(
        bench.at_once(bench.ask(from("a"), Output::Capped(10))),
        Err(Refusal::Held(_))
    ));
    drop(bench.waits("b", 10));
}

#[test]
fn one_callers_holds_leave_a_fifth_of_a_shared_budget_to_the_others() {
    let bench = Bench::new(40_000, true);
    let many = |cap| Ask { choices: 128, ..bench.ask(from("a"), Output::Capped(cap)) };
    let Err(Refusal::OverBudget(short)) = bench.at_once(many(251)) else { panic!("admitted") };
    assert!(short.is_outsized && !short.lacks_dollars());

    let large = bench.at_once(many(250)).unwrap();
    let mut second = bench.waits("a", 10);
    bench.runs("b", 8000);
    assert_eq!(bench.at_once(bench.ask(from("b"), Output::Uncapped)).unwrap().cap, Some(8000));
    drop(large);
    bench.served(&mut second);
    bench.runs("a", 40_000);

    let alone = Bench::new(40_000, false);
    alone.at_once(Ask { choices: 128, ..alone.ask(from("a"), Output::Capped(312)) }).unwrap();
    alone.runs("a", 64);
}

#[test]
fn a_nested_call_fits_beside_its_parent_and_never_waits_for_it() {
    let bench = Bench::new(10_000, true);
    let root = |id: &str| Origin { delegating_request: Some(id.into()), ..from("a") };
    let child =
        |id: &str, output| bench.ask(Origin { parent: Some(id.into()), ..from("a") }, output);
    let first = bench.at_once(bench.ask(root("1"), Output::Uncapped)).unwrap();
    assert_eq!(bench.at_once(child("1", Output::Uncapped)).unwrap().cap, Some(10_000 - 4096));
    assert!(matches!(bench.at_once(child("1", Output::Capped(6000))), Err(Refusal::Held(_))));

    // Each child could wait for the other's parent, but not both.
    let second = bench.at_once(bench.ask(root("2"), Output::Capped(3000))).unwrap();
    let mut waiting = bench.queued(child("1", Output::Capped(5000)));
    assert!(matches!(bench.at_once(child("2", Output::Capped(5000))), Err(Refusal::Held(_))));
    drop(second);
    bench.served(&mut waiting);
    drop(first);
}

#[derive(Debug, Clone)]
enum Event {
    Ask { caller: u8, user: u8, cap: Option<u64>, choices: u64, teams: (bool, bool) },
    Settle { which: usize, percent_used: u64 },
    Leave { which: usize },
    Correct,
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let cap = prop::option::of(prop_oneof![3 => 1..2000_u64, 1 => 2000..60_000_u64]);
    let choices = prop_oneof![5 => Just(1), 1 => 2..20_u64];
    let event = prop_oneof![
        12 => (0..3_u8, 0..2_u8, cap, choices, any::<(bool, bool)>())
            .prop_map(|(caller, user, cap, choices, teams)| Event::Ask { caller, user, cap, choices, teams }),
        6 => (0..99_usize, 0..=30_u64).prop_map(|(which, percent_used)| Event::Settle { which, percent_used }),
        2 => (0..99_usize).prop_map(|which| Event::Leave { which }),
        1 => Just(Event::Correct),
    ];
    prop::collection::vec(event, 0..120)
}

/// Calls draw on one budget, on another, or on both.
fn play(limit: u64, is_shared: bool, events: Vec<Event>) {
    let bench = Bench::new(limit, is_shared);
    let both = [bench.accounts[0].clone(), daily(ScopeKind::Gateway, limit)];
    let mut waiting: Vec<(&[Account], u64, Call<'_>)> = Vec::new();
    let mut running: Vec<(&[Account], u64, Hold)> = Vec::new();
    let mut events = events.into_iter();
    let mut corrections = 0;
    loop {
        let drain = (!running.is_empty()).then_some(Event::Settle { which: 0, percent_used: 1 });
        match events.next().or(drain) {
            Some(Event::Ask { caller, user, cap, choices, teams }) => {
                let accounts = match teams {
                    (true, true) => &both[..1],
                    (true, false) => &both[1..],
                    (false, _) => &both[..],
                };
                let output = cap.map_or(Output::Uncapped, Output::Capped);
                let ask = bench.ask(from(&format!("{caller}/{user}")), output);
                waiting.push((accounts, choices, bench.call(Ask { accounts, choices, ..ask })));
            }
            Some(Event::Settle { which, percent_used }) if !running.is_empty() => {
                let (accounts, held, hold) = running.swap_remove(which % running.len());
                bench.rig.settle(hold, accounts, held * percent_used / 100);
            }
            Some(Event::Leave { which }) if !waiting.is_empty() => {
                drop(waiting.remove(which % waiting.len()));
            }
            Some(Event::Correct) if corrections < 2 => {
                corrections += 1;
                bench.rig.limiter.forget_spend();
            }
            Some(_) => {}
            None => break,
        }
        // A call that asks again may decide one that has been polled already.
        for _ in 0..2 {
            waiting.retain_mut(|(accounts, choices, call)| match bench.poll(call) {
                Some(Ok(hold)) => {
                    running.push((*accounts, hold.output.unwrap() * *choices, hold));
                    false
                }
                Some(Err(refusal)) => {
                    assert!(matches!(refusal, Refusal::OverBudget(_)), "{refusal}");
                    false
                }
                None => true,
            });
        }
        for standing in bench.runtime.block_on(bench.rig.limiter.standings(&both)).unwrap() {
            let pays =
                |accounts: &[Account]| accounts.iter().any(|one| one.scope == standing.scope);
            let held = running.iter().filter(|call| pays(call.0)).map(|call| call.1).sum::<u64>();
            assert_eq!(standing.held.tokens, held);
            assert!(standing.spent.tokens + held <= limit, "{standing:?}");
        }
        assert!(waiting.is_empty() || !running.is_empty(), "calls wait for nothing");
    }
    assert!(bench.rig.limiter.scopes.lock().queues.is_empty());
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn waiting_never_overspends_and_every_waiter_is_served_or_out_of_budget(
        limit in 1000..400_000_u64,
        is_shared: bool,
        events in events(),
    ) {
        play(limit, is_shared, events);
    }
}
