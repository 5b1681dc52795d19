//! The live counters of one scope, and the checks that admission makes on them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::bucket::Bucket;
use super::counter::Counter;
use super::lease::{Appetite, Proposal, Tenancy};
use super::pacer::Pacer;
use super::{Ask, Clock, Gauges, Refusal, Settlement, Shortfall, Standing, Unit};
use crate::{Account, Budget, Period, Rate, Scope, Spend, Usd};

/// Upper bounds may stand in for counts while together they are under this part of what is left.
const NEGLIGIBLE: u64 = 100;
/// One caller's holds leave this part of what a shared budget has unspent for the others.
const KEPT_FOR_OTHERS: u64 = 5;

/// What one call takes from every account that pays for it.
#[derive(Debug)]
pub(super) struct Claim {
    pub(super) at: Timestamp,
    /// Counts admissions.
    pub(super) serial: u64,
    pub(super) caller: Arc<str>,
    /// The hold on budgets.
    pub(super) held: Spend,
    /// The part of `held` that is only an upper bound on the input.
    pub(super) uncounted: Spend,
    /// What token rates are charged until the true amount is known.
    pub(super) tokens: u64,
}

impl Claim {
    /// A cap larger than a whole burst must not make a call impossible.
    fn tokens_within(&self, rate: Rate) -> u64 {
        self.tokens.min(rate.count.get().into())
    }
}

#[derive(Default)]
pub(super) struct State {
    pub(super) counters: Vec<Counter>,
    /// Slots and holds that point here. While there are any, this state must be kept.
    pub(super) borrowers: u32,
    /// When the rates will have forgotten everything.
    pub(super) busy_until: Duration,
    pub(super) tenancy: Tenancy,
    in_flight: u32,
    pacer: Option<Pacer>,
    requests: Bucket,
    tokens: Bucket,
    pub(super) held: Spend,
    /// Each caller's part of that, if they share its budgets.
    held_by_caller: HashMap<Arc<str>, Spend>,
    uncounted: Spend,
}

impl State {
    pub(super) fn idle_since(busy_until: Duration) -> Self {
        Self { busy_until, ..Self::default() }
    }

    pub(super) fn pace(
        &mut self,
        account: &Account,
        clock: &Arc<dyn Clock>,
    ) -> Result<Gauges, Refusal> {
        self.check_concurrency(account)?;
        let mut gauges = Gauges::default();
        if let Some(rate) = account.limits.requests {
            let pacer = match self.pacer.take() {
                Some(pacer) if pacer.rate == rate => pacer,
                previous => Pacer::new(rate, clock, previous),
            };
            let gauge =
                self.pacer.insert(pacer).take().map_err(|(gauge, retry_after)| Refusal::Rate {
                    scope: account.scope.clone(),
                    unit: Unit::Requests,
                    rate,
                    gauge,
                    retry_after,
                })?;
            gauges.requests = Some(gauge);
        }
        self.in_flight += 1;
        self.borrowers += 1;
        self.remember(gauges, clock.elapsed());
        Ok(gauges)
    }

    pub(super) fn free_slot(&mut self) {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.borrowers = self.borrowers.saturating_sub(1);
    }

    fn check_concurrency(&self, account: &Account) -> Result<(), Refusal> {
        match account.limits.concurrent {
            Some(limit) if self.in_flight >= limit.get() => {
                Err(Refusal::Concurrency { scope: account.scope.clone(), limit: limit.get() })
            }
            _ => Ok(()),
        }
    }

    fn remember(&mut self, gauges: Gauges, now: Duration) {
        let resets =
            [gauges.requests, gauges.tokens].into_iter().flatten().map(|gauge| gauge.reset);
        self.busy_until = self.busy_until.max(now.saturating_add(resets.max().unwrap_or_default()));
    }

    pub(super) fn drain(&mut self, account: &Account, now: Duration) {
        for (bucket, rate) in [
            (&mut self.requests, account.limits.requests),
            (&mut self.tokens, account.limits.tokens),
        ] {
            if let Some(rate) = rate {
                bucket.drain(rate, now);
            }
        }
    }

    fn counter(&self, budget: &Budget) -> Option<&Counter> {
        self.counters.iter().find(|counter| counter.calendar == budget.calendar)
    }

    /// Admission has every counter read before it asks.
    fn spent(&self, budget: &Budget) -> Spend {
        self.counter(budget).and_then(Counter::spent).unwrap_or_default()
    }

    pub(super) fn has_budgets(&self) -> bool {
        !self.counters.is_empty() || self.tenancy.is_stored || self.held != Spend::default()
    }

    /// What calls in flight may yet spend, here and in other processes.
    pub(super) fn held_by_all(&self) -> Spend {
        self.held + self.tenancy.elsewhere()
    }

    pub(super) fn held_by(&self, caller: &str) -> Spend {
        self.held_by_caller.get(caller).copied().unwrap_or_default()
    }

    pub(super) fn held_by_others(&self, caller: &str) -> impl Iterator<Item = Spend> {
        let others = self.held_by_caller.iter().filter(move |(name, _)| ***name != *caller);
        others.map(|(_, held)| *held)
    }

    pub(super) fn propose_lease(
        &mut self,
        scope: &Scope,
        budgets: &[Budget],
        appetite: Appetite,
    ) -> Proposal {
        let standing = |budget: &Budget| {
            Some((budget.clone(), self.spent(budget), self.counter(budget)?.window.end))
        };
        let standings: Vec<_> = budgets.iter().filter_map(standing).collect();
        self.tenancy.propose(scope, &standings, self.held, appetite)
    }

    pub(super) fn standings(&self, account: &Account) -> impl Iterator<Item = Standing> {
        account.limits.budgets.iter().filter_map(|budget| {
            Some(Standing {
                scope: account.scope.clone(),
                budget: budget.clone(),
                window: self.counter(budget)?.window,
                spent: self.spent(budget),
                held: self.held
                    + self.tenancy.others.map(|(_, others)| others.held).unwrap_or_default(),
            })
        })
    }

    /// The most output, over all choices, that can be paid for beside `set_aside`.
    pub(super) fn affordable_output(
        &self,
        account: &Account,
        ask: &Ask<'_>,
        set_aside: Spend,
    ) -> u64 {
        let input = ask.input.tokens();
        let by_budget = |budget: &Budget| {
            let left = budget.left(self.spent(budget) + set_aside);
            let by_tokens = budget.tokens.map(|_| left.tokens.saturating_sub(input));
            let by_money = budget.usd.map(|_| ask.price.affordable_output(input, left.usd));
            by_tokens.into_iter().chain(by_money)
        };
        account.limits.budgets.iter().flat_map(by_budget).min().unwrap_or(u64::MAX)
    }

    /// Whether every limit is so far off that overstating the input changes nothing.
    pub(super) fn is_far_from_limits(&self, account: &Account, claim: &Claim) -> bool {
        let scaled = |spend: Spend, factor: u64| Spend {
            tokens: spend.tokens.saturating_mul(factor),
            usd: Usd::from_nanos(spend.usd.nanos().saturating_mul(factor as i64)),
        };
        let doubt = scaled(self.uncounted + claim.uncounted, NEGLIGIBLE);
        let has_room = |budget: &Budget| {
            budget.has_room(self.spent(budget) + self.held_by_all(), scaled(claim.held, 2) + doubt)
        };
        let tokens = claim.tokens.saturating_add(doubt.tokens);
        account.limits.budgets.iter().all(has_room)
            && account.limits.tokens.is_none_or(|rate| self.tokens.wait_for(tokens, rate).is_none())
    }

    /// Whether every budget has room for `needed`, beside what is spent and `held`.
    pub(super) fn has_room(&self, account: &Account, held: Spend, needed: Spend) -> bool {
        self.first_short(account, held, needed).is_none()
    }

    fn first_short<'a>(
        &self,
        account: &'a Account,
        held: Spend,
        needed: Spend,
    ) -> Option<&'a Budget> {
        let mut budgets = account.limits.budgets.iter();
        budgets.find(|budget| !budget.has_room(self.spent(budget) + held, needed))
    }

    /// Whether one caller may hold this much of budgets that it shares.
    pub(super) fn leaves_room_for_others(&self, account: &Account, held: Spend) -> bool {
        self.first_crowded(account, held).is_none()
    }

    fn first_crowded<'a>(&self, account: &'a Account, held: Spend) -> Option<&'a Budget> {
        account.limits.budgets.iter().find(|budget| {
            let spent = self.spent(budget);
            let unspent = budget.left(spent);
            let kept = Spend {
                tokens: unspent.tokens / KEPT_FOR_OTHERS,
                usd: Usd::from_nanos(unspent.usd.nanos() / KEPT_FOR_OTHERS as i64),
            };
            !budget.has_room(spent + kept, held)
        })
    }

    /// Refuses a call that could not start even if nothing were held.
    pub(super) fn check_unspent(
        &self,
        account: &Account,
        needed: Spend,
        is_outsized: bool,
    ) -> Result<(), Refusal> {
        let shortfall = if let Some(budget) = self.first_short(account, Spend::default(), needed) {
            self.shortfall(account, budget, needed)
        } else if is_outsized
            && account.limits.is_shared
            && let Some(budget) = self.first_crowded(account, needed)
        {
            Shortfall { is_outsized, ..self.shortfall(account, budget, needed) }
        } else {
            return Ok(());
        };
        Err(Refusal::OverBudget(Box::new(shortfall)))
    }

    /// For a call that other calls' holds have kept from starting.
    pub(super) fn held_shortfall(&self, account: &Account, needed: Spend) -> Option<Shortfall> {
        let held = self.held_by_all();
        let budget = self.first_short(account, held, needed);
        let budget = budget.or_else(|| self.first_crowded(account, held + needed));
        Some(self.shortfall(account, budget.or(account.limits.budgets.first())?, needed))
    }

    fn shortfall(&self, account: &Account, budget: &Budget, needed: Spend) -> Shortfall {
        let resetting =
            self.counter(budget).filter(|counter| counter.calendar.period != Period::Lifetime);
        Shortfall {
            scope: account.scope.clone(),
            budget: budget.clone(),
            spent: self.spent(budget),
            held: self.held_by_all(),
            needed,
            resets: resetting.map(|counter| counter.window.end),
            is_outsized: false,
        }
    }

    pub(super) fn check_rates(
        &self,
        account: &Account,
        claim: &Claim,
        input: u64,
    ) -> Result<(), Refusal> {
        let check = |bucket: &Bucket, unit, rate, amount| match bucket.wait_for(amount, rate) {
            Some(retry_after) => Err(Refusal::Rate {
                scope: account.scope.clone(),
                unit,
                rate,
                gauge: bucket.gauge(rate),
                retry_after,
            }),
            None => Ok(()),
        };
        if let Some(rate) = account.limits.tokens {
            if input > rate.count.get().into() {
                return Err(Refusal::LargerThanRate { scope: account.scope.clone(), rate, input });
            }
            check(&self.tokens, Unit::Tokens, rate, claim.tokens_within(rate))?;
        }
        if account.paced {
            return Ok(());
        }
        self.check_concurrency(account)?;
        account
            .limits
            .requests
            .map_or(Ok(()), |rate| check(&self.requests, Unit::Requests, rate, 1))
    }

    pub(super) fn take(&mut self, account: &Account, claim: &Claim, now: Duration) -> Gauges {
        let take = |bucket: &mut Bucket, rate, amount| {
            bucket.take(amount);
            bucket.gauge(rate)
        };
        let unpaced_requests = account.limits.requests.filter(|_| !account.paced);
        let gauges = Gauges {
            requests: unpaced_requests.map(|rate| take(&mut self.requests, rate, 1)),
            tokens: account
                .limits
                .tokens
                .map(|rate| take(&mut self.tokens, rate, claim.tokens_within(rate))),
        };
        self.in_flight += u32::from(!account.paced);
        self.borrowers += 1;
        self.held = self.held + claim.held;
        if account.limits.is_shared {
            let own = self.held_by_caller.entry(Arc::clone(&claim.caller)).or_default();
            *own = *own + claim.held;
        }
        self.uncounted = self.uncounted + claim.uncounted;
        self.remember(gauges, now);
        gauges
    }

    pub(super) fn give_back(
        &mut self,
        account: &Account,
        claim: &Claim,
        settlement: Option<Settlement>,
        now: Duration,
    ) {
        self.in_flight = self.in_flight.saturating_sub(u32::from(!account.paced));
        self.borrowers = self.borrowers.saturating_sub(1);
        self.held = self.held - claim.held;
        if account.limits.is_shared
            && let Some(own) = self.held_by_caller.get_mut(&claim.caller)
        {
            *own = *own - claim.held;
            if *own == Spend::default() {
                self.held_by_caller.remove(&claim.caller);
            }
        }
        self.uncounted = self.uncounted - claim.uncounted;
        if let Some(rate) = account.limits.tokens {
            let (taken, used) =
                (claim.tokens_within(rate), settlement.map_or(0, |s| s.spend.tokens));
            self.tokens.drain(rate, now);
            self.tokens.take(used.saturating_sub(taken));
            self.tokens.refund(taken.saturating_sub(used));
            self.remember(Gauges { requests: None, tokens: Some(self.tokens.gauge(rate)) }, now);
        }
        if let Some(settlement) = settlement {
            self.counters.retain_mut(|counter| counter.settle(claim.at, settlement));
        }
    }
}
