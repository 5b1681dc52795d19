//! The decision on one call: admit it, refuse it, or have it wait for other calls' holds.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use usher_policies::{Account, Spend};

use crate::lease::{Demand, larger};
use crate::queue::{Queue, WaiterId};
use crate::scopes::Scopes;
use crate::sizing::{Room, Size};
use crate::state::{Claim, ScopeState};
use crate::verdict::{Admitted, Blocked, Cause, Verdict};
use crate::{Ask, Gauges, Input, Refusal};

/// For this long after the store was read, a spent budget is refused without asking it again.
const BALANCE_LIFETIME: Duration = Duration::from_secs(1);

/// What an admission decision may rely on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Basis {
    /// The counters, which are up to date.
    Balances,
    /// Only the leases, since other processes may have spent since the counters were read.
    Leases,
}

/// One call, with the state of every account that pays for it.
struct Candidate<'a> {
    scopes: &'a Scopes,
    ask: &'a Ask<'a>,
    payers: Vec<Payer<'a>>,
    waiter: Option<WaiterId>,
    at: Timestamp,
    now: Duration,
}

struct Payer<'a> {
    position: usize,
    account: &'a Account,
    state: &'a ScopeState,
    queue: Option<&'a Queue>,
}

/// What a call would hold, and what stops it.
struct Fit {
    size: Option<Size>,
    claim: Claim,
    blocked: Option<Blocked>,
}

impl Scopes {
    /// Takes every limit for a call, or none. `waiter` names a call that is in a queue already.
    pub(crate) fn admit(
        &mut self,
        ask: &Ask<'_>,
        at: Timestamp,
        basis: Basis,
        waiter: Option<WaiterId>,
    ) -> Result<Verdict<Admitted>, Refusal> {
        let now = self.clock.elapsed();
        let payers = ask.accounts.iter().enumerate().filter_map(|(position, account)| {
            let state = self.states.get(&account.scope)?;
            Some(Payer { position, account, state, queue: self.queues.get(&account.scope) })
        });
        let candidate = Candidate { scopes: self, ask, payers: payers.collect(), waiter, at, now };
        let fit = candidate.best_fit();
        let verdict = candidate.decide(&fit, basis);
        let Fit { size, claim, .. } = fit;

        let is_admitted = matches!(verdict, Ok(Verdict::Admitted(())));
        let mut gauges = Gauges::default();
        for account in ask.accounts {
            let Some(state) = self.states.get_mut(&account.scope) else { continue };
            if self.leasing.is_on && !account.limits.budgets.is_empty() {
                let output = Spend { tokens: 1, usd: ask.price.output_per_million };
                let is_mostly_returned = ask.output.takes_cap() && account.limits.counts(output);
                state.lease.last_ask =
                    Some(Demand { at: now, held: claim.held, is_mostly_returned });
            }
            if is_admitted {
                gauges.merge(state.take(account, &claim, now));
                if let Some(queue) = self.queues.get_mut(&account.scope) {
                    queue.note_admission(&claim);
                }
            }
        }
        Ok(verdict?.map(|()| {
            self.admissions += 1;
            let delegating_request = ask.origin.delegating_request.clone();
            if let Some(request) = delegating_request.clone() {
                self.parents.insert(request, ask.origin.parent.clone(), ask.accounts, claim.held);
            }
            let epoch = (self.leasing.is_on && size.is_some()).then_some(self.leasing.epoch);
            Admitted { claim, size, gauges, delegating_request, epoch }
        }))
    }

    /// Whether `ask` is nested in a call that another process has.
    pub(crate) fn has_remote_parent(&self, ask: &Ask<'_>) -> bool {
        ask.origin.parent.as_ref().is_some_and(|parent| !self.parents.contains(parent))
    }
}

impl Candidate<'_> {
    fn budgeted(&self) -> impl Iterator<Item = &Payer<'_>> {
        self.payers.iter().filter(|payer| !payer.account.limits.budgets.is_empty())
    }

    /// A call with no cap takes a lower one rather than wait for a single caller's holds.
    fn best_fit(&self) -> Fit {
        let wanted = self.fit(self.size(|_| Spend::default()));
        let (Some(size), Some(blocked), true) =
            (wanted.size, wanted.blocked, self.ask.output.takes_cap())
        else {
            return wanted;
        };
        let beside_others = self.size(|payer| self.held_by_largest_other(payer));
        let beside_others = beside_others.filter(|smaller| smaller.is_enough_instead_of(size));
        let beside_own = size.trimmed().filter(|_| blocked.cause == Cause::CallersLimit);
        let smaller = [beside_others, beside_own].into_iter().flatten();
        smaller.map(|size| self.fit(Some(size))).find(|fit| fit.blocked.is_none()).unwrap_or(wanted)
    }

    /// Other processes count as one caller, since their leases do not say whose calls they cover.
    fn held_by_largest_other(&self, Payer { account, state, .. }: &Payer<'_>) -> Spend {
        if !account.limits.is_shared && !self.scopes.has_remote_parent(self.ask) {
            return Spend::default();
        }
        state.held_by_others(&self.ask.origin.caller).fold(state.lease.leased_elsewhere(), larger)
    }

    /// Sizes the call as if its ancestors' holds, and what `set_aside` gives, were spent.
    fn size(&self, set_aside: impl Fn(&Payer<'_>) -> Spend) -> Option<Size> {
        let ask = self.ask;
        let room = |payer: &Payer<'_>| {
            let Payer { account, state, queue, .. } = payer;
            let ancestors = self.scopes.parents.held_by(&ask.origin.parent, &account.scope);
            let held = state.held_by_all();
            Room {
                unspent: state.affordable_output(account, ask, ancestors + set_aside(payer)),
                unheld: state.affordable_output(account, ask, held),
                is_contended: queue.is_some() || account.limits.counts(held - ancestors),
                is_shared: account.limits.is_shared,
            }
        };
        Size::of(ask, self.budgeted().map(room))
    }

    fn fit(&self, size: Option<Size>) -> Fit {
        let claim = self.claim(size);
        let is_outsized = size.is_some_and(|size| size.is_outsized(self.ask));
        let block = |payer: &Payer<'_>| {
            let cause = self.blocking_cause(payer, claim.held, is_outsized)?;
            Some(Blocked { account: payer.position, cause, needed: claim.held })
        };
        let blocked = self.budgeted().find_map(block);
        Fit { size, claim, blocked }
    }

    fn claim(&self, size: Option<Size>) -> Claim {
        let ask = self.ask;
        let input = ask.input.tokens();
        let worst = |output: u64| Spend {
            tokens: input.saturating_add(output),
            usd: ask.price.worst_cost(input, output),
        };
        Claim {
            at: self.at,
            serial: self.scopes.admissions,
            caller: Arc::clone(&ask.origin.caller),
            held: size.map(|size| worst(size.total(ask))).unwrap_or_default(),
            uncounted: match ask.input {
                Input::Counted(_) => Spend::default(),
                Input::AtMost(_) => worst(0) - Spend { tokens: 0, usd: ask.price.per_call },
            },
            tokens: ask.rate_tokens(),
        }
    }

    fn blocking_cause(&self, payer: &Payer<'_>, needed: Spend, is_outsized: bool) -> Option<Cause> {
        let Payer { account, state, queue, .. } = *payer;
        let origin = &self.ask.origin;
        if !account.limits.counts(needed) {
            return None;
        }
        // A nested call skips the queue, because the queued calls may be waiting for its parent.
        let takes_turns = origin.parent.is_none();
        if takes_turns && account.limits.is_shared {
            let own = state.held_by(&origin.caller);
            let maybe_own = own + state.lease.held_elsewhere();
            if (is_outsized || account.limits.counts(own))
                && !state.leaves_room_for_others(account, maybe_own + needed)
            {
                return Some(Cause::CallersLimit);
            }
        }
        if !state.has_room(account, state.held_by_all(), needed) {
            return Some(Cause::Holds);
        }
        let is_kept = queue
            .is_some_and(|queue| queue.is_reserved_against(origin, self.waiter, account, state));
        (takes_turns && (is_kept || state.lease.is_yielding(self.now))).then_some(Cause::Reserved)
    }

    fn decide(&self, fit: &Fit, basis: Basis) -> Result<Verdict<()>, Refusal> {
        let Fit { size, claim, blocked } = fit;
        let is_far = |payer: &Payer<'_>| payer.state.is_far_from_limits(payer.account, claim);
        if matches!(self.ask.input, Input::AtMost(_))
            && (blocked.is_some() || !self.payers.iter().all(is_far))
        {
            return Err(Refusal::NeedsCount);
        }
        // Permanent refusals are reported before those that a retry could avoid.
        let is_outsized = size.is_some_and(|size| size.is_outsized(self.ask));
        for Payer { account, state, .. } in self.budgeted() {
            let read = state.lease.others.map(|(read, _)| read);
            let is_fresh = read.is_some_and(|read| self.now < read + BALANCE_LIFETIME);
            match state.check_unspent(account, claim.held, is_outsized) {
                Err(_) if basis == Basis::Leases && !is_fresh => return Ok(Verdict::Undecided),
                checked => checked?,
            }
        }
        let is_covered = |Payer { account, state, .. }: &Payer<'_>| {
            state.lease.covers(&account.limits.budgets, state.held + claim.held, claim.at)
        };
        if basis == Basis::Leases && (blocked.is_some() || !self.budgeted().all(is_covered)) {
            return Ok(Verdict::Undecided);
        }
        // Rates are checked when a call joins a queue, and again when it leaves.
        if blocked.is_none() || self.waiter.is_none() {
            for Payer { account, state, .. } in &self.payers {
                state.check_rates(account, claim, self.ask.input.tokens())?;
            }
        }
        Ok(blocked.map_or(Verdict::Admitted(()), Verdict::Blocked))
    }
}
