//! The live counters of one scope, and the checks that admission makes on them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use usher_policies::{Account, Budget, Period, Rate, Scope, Spend, Usd};

use crate::counter::Counter;
use crate::lease::{LeaseIntent, LeaseState, Proposal};
use crate::pacer::Pacer;
use crate::{Ask, Bucket, Clock, Gauges, Refusal, Settlement, Shortfall, Standing, Unit};

/// Upper bounds on input may replace exact counts while their sum, times this, fits what is left.
const NEGLIGIBLE: u64 = 100;
/// One caller may not hold the last 1/n of a shared budget's unspent amount.
const KEPT_FOR_OTHERS: u64 = 5;

/// What one call takes from every account that pays for it.
#[derive(Debug)]
pub(crate) struct Claim {
    pub(crate) at: Timestamp,
    /// Its position in the order of admissions.
    pub(crate) serial: u64,
    pub(crate) caller: Arc<str>,
    /// The hold on budgets.
    pub(crate) held: Spend,
    /// The part of `held` that is only an upper bound on the input.
    pub(crate) uncounted: Spend,
    /// What token rates are charged until the true amount is known.
    pub(crate) tokens: u64,
}

impl Claim {
    /// A cap larger than a whole burst must not make a call impossible.
    fn tokens_within(&self, rate: Rate) -> u64 {
        self.tokens.min(rate.count.get().into())
    }
}

#[derive(Default)]
pub(crate) struct ScopeState {
    pub(crate) counters: Vec<Counter>,
    /// The number of slots and holds on this scope. While there are any, this state must be kept.
    pub(crate) references: u32,
    /// When every rate limit will be back to its full burst.
    pub(crate) busy_until: Duration,
    pub(crate) lease: LeaseState,
    in_flight: u32,
    pacer: Option<Pacer>,
    requests: Bucket,
    tokens: Bucket,
    pub(crate) held: Spend,
    /// Each caller's part of `held`, if several callers share the budgets.
    held_by_caller: HashMap<Arc<str>, Spend>,
    uncounted: Spend,
}

impl ScopeState {
    pub(crate) fn idle_since(busy_until: Duration) -> Self {
        Self { busy_until, ..Self::default() }
    }

    pub(crate) fn pace(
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
        self.references += 1;
        self.extend_busy_until(gauges, clock.elapsed());
        Ok(gauges)
    }

    pub(crate) fn free_slot(&mut self) {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.references = self.references.saturating_sub(1);
    }

    fn check_concurrency(&self, account: &Account) -> Result<(), Refusal> {
        match account.limits.concurrent {
            Some(limit) if self.in_flight >= limit.get() => {
                Err(Refusal::Concurrency { scope: account.scope.clone(), limit: limit.get() })
            }
            _ => Ok(()),
        }
    }

    fn extend_busy_until(&mut self, gauges: Gauges, now: Duration) {
        let resets =
            [gauges.requests, gauges.tokens].into_iter().flatten().map(|gauge| gauge.reset);
        self.busy_until = self.busy_until.max(now.saturating_add(resets.max().unwrap_or_default()));
    }

    pub(crate) fn drain(&mut self, account: &Account, now: Duration) {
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

    /// Admission reads every counter from the ledger before it calls this.
    fn spent(&self, budget: &Budget) -> Spend {
        self.counter(budget).and_then(Counter::spent).unwrap_or_default()
    }

    pub(crate) fn has_budgets(&self) -> bool {
        !self.counters.is_empty() || self.lease.is_stored || self.held != Spend::default()
    }

    /// What calls in flight may yet spend, here and in other processes.
    pub(crate) fn held_by_all(&self) -> Spend {
        self.held + self.lease.leased_elsewhere()
    }

    pub(crate) fn held_by(&self, caller: &str) -> Spend {
        self.held_by_caller.get(caller).copied().unwrap_or_default()
    }

    pub(crate) fn held_by_others(&self, caller: &str) -> impl Iterator<Item = Spend> {
        let others = self.held_by_caller.iter().filter(move |(name, _)| ***name != *caller);
        others.map(|(_, held)| *held)
    }

    pub(crate) fn propose_lease(
        &mut self,
        scope: &Scope,
        budgets: &[Budget],
        intent: LeaseIntent,
    ) -> Proposal {
        let standing = |budget: &Budget| {
            Some((budget.clone(), self.spent(budget), self.counter(budget)?.window.end))
        };
        let standings: Vec<_> = budgets.iter().filter_map(standing).collect();
        self.lease.propose(scope, &standings, self.held, intent)
    }

    pub(crate) fn standings(&self, account: &Account) -> impl Iterator<Item = Standing> {
        account.limits.budgets.iter().filter_map(|budget| {
            Some(Standing {
                scope: account.scope.clone(),
                budget: budget.clone(),
                window: self.counter(budget)?.window,
                spent: self.spent(budget),
                held: self.held
                    + self.lease.others.map(|(_, others)| others.held).unwrap_or_default(),
            })
        })
    }

    /// The most output, over all choices, that can be paid for beside `set_aside`.
    pub(crate) fn affordable_output(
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
    pub(crate) fn is_far_from_limits(&self, account: &Account, claim: &Claim) -> bool {
        let scaled = |spend: Spend, factor: u64| Spend {
            tokens: spend.tokens.saturating_mul(factor),
            usd: Usd::from_nanos(spend.usd.nanos().saturating_mul(factor as i64)),
        };
        let margin = scaled(self.uncounted + claim.uncounted, NEGLIGIBLE);
        let has_room = |budget: &Budget| {
            budget.has_room(self.spent(budget) + self.held_by_all(), scaled(claim.held, 2) + margin)
        };
        let tokens = claim.tokens.saturating_add(margin.tokens);
        account.limits.budgets.iter().all(has_room)
            && account.limits.tokens.is_none_or(|rate| self.tokens.wait_for(tokens, rate).is_none())
    }

    /// Whether every budget has room for `needed`, beside what is spent and `held`.
    pub(crate) fn has_room(&self, account: &Account, held: Spend, needed: Spend) -> bool {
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
    pub(crate) fn leaves_room_for_others(&self, account: &Account, held: Spend) -> bool {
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
    pub(crate) fn check_unspent(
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
    pub(crate) fn held_shortfall(&self, account: &Account, needed: Spend) -> Option<Shortfall> {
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

    pub(crate) fn check_rates(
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

    pub(crate) fn take(&mut self, account: &Account, claim: &Claim, now: Duration) -> Gauges {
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
        self.references += 1;
        self.held = self.held + claim.held;
        if account.limits.is_shared {
            let own = self.held_by_caller.entry(Arc::clone(&claim.caller)).or_default();
            *own = *own + claim.held;
        }
        self.uncounted = self.uncounted + claim.uncounted;
        self.extend_busy_until(gauges, now);
        gauges
    }

    pub(crate) fn release(
        &mut self,
        account: &Account,
        claim: &Claim,
        settlement: Option<Settlement>,
        now: Duration,
    ) {
        self.in_flight = self.in_flight.saturating_sub(u32::from(!account.paced));
        self.references = self.references.saturating_sub(1);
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
            let taken = claim.tokens_within(rate);
            let used = settlement.map_or(0, |s| s.spend.tokens);
            self.tokens.drain(rate, now);
            self.tokens.take(used.saturating_sub(taken));
            self.tokens.refund(taken.saturating_sub(used));
            self.extend_busy_until(
                Gauges { requests: None, tokens: Some(self.tokens.gauge(rate)) },
                now,
            );
        }
        if let Some(settlement) = settlement {
            self.counters.retain_mut(|counter| counter.settle(claim.at, settlement));
        }
    }
}
