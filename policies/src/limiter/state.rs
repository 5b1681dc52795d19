//! The live counters of one scope, and the checks that admission makes on them.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::bucket::Bucket;
use super::counter::Counter;
use super::lease::{Proposal, Tenancy};
use super::pacer::Pacer;
use super::{Ask, Clock, Gauges, Refusal, Settlement, Shortfall, Standing, Unit};
use crate::{Account, Budget, Period, Rate, Scope, Spend, Usd};

/// Upper bounds may stand in for counts while together they are under this part of what is left.
const NEGLIGIBLE: u64 = 100;

/// What one call takes from every account that pays for it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Claim {
    pub(super) at: Timestamp,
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
    fn held_by_all(&self) -> Spend {
        self.held + self.tenancy.elsewhere()
    }

    pub(super) fn propose_lease(
        &mut self,
        scope: &Scope,
        budgets: &[Budget],
        wants_slice: bool,
    ) -> Proposal {
        let standing = |budget: &Budget| {
            Some((budget.clone(), self.spent(budget), self.counter(budget)?.window.end))
        };
        let standings: Vec<_> = budgets.iter().filter_map(standing).collect();
        self.tenancy.propose(scope, &standings, self.held, wants_slice)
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

    /// The most output, over all choices, that what is unspent can pay for.
    pub(super) fn affordable_output(&self, account: &Account, ask: &Ask<'_>) -> Option<u64> {
        let input = ask.input.tokens();
        let by_budget = |budget: &Budget| {
            let left = budget.left(self.spent(budget));
            let by_tokens = budget.tokens.map(|_| left.tokens.saturating_sub(input));
            let by_money = budget.usd.map(|_| ask.price.affordable_output(input, left.usd));
            by_tokens.into_iter().chain(by_money)
        };
        account.limits.budgets.iter().flat_map(by_budget).min()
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

    pub(super) fn check_unspent(&self, account: &Account, claim: &Claim) -> Result<(), Refusal> {
        self.check_budgets(account, claim, Spend::default()).map_err(Refusal::OverBudget)
    }

    pub(super) fn check_unheld(&self, account: &Account, claim: &Claim) -> Result<(), Refusal> {
        self.check_budgets(account, claim, self.held_by_all()).map_err(Refusal::Held)
    }

    fn check_budgets(
        &self,
        account: &Account,
        claim: &Claim,
        held: Spend,
    ) -> Result<(), Box<Shortfall>> {
        let is_short = |budget: &&Budget| !budget.has_room(self.spent(budget) + held, claim.held);
        let Some(budget) = account.limits.budgets.iter().find(is_short) else { return Ok(()) };
        let resetting =
            self.counter(budget).filter(|counter| counter.calendar.period != Period::Lifetime);
        Err(Box::new(Shortfall {
            scope: account.scope.clone(),
            budget: budget.clone(),
            spent: self.spent(budget),
            held: self.held_by_all(),
            needed: claim.held,
            resets: resetting.map(|counter| counter.window.end),
        }))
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
