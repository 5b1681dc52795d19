//! The limiter in a process's memory.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;
use usher_policies::Account;

use crate::admission::Basis;
use crate::renewal_queue::RenewalWaiter;
use crate::scopes::Scopes;
use crate::state::ScopeState;
use crate::verdict::{Admitted, Verdict};
use crate::waiting::{Queued, new_hold};
use crate::{Ask, Clock, Gauges, Hold, Limiter, Refusal, Release, Slot, SpendSource, Standing};

/// A read is repeated only if a window ends or a correction arrives while it is under way.
const MAX_READS: usize = 4;
const MAX_RENEWAL_WAITERS: usize = 10_000;
const RENEWAL_WAIT: Duration = Duration::from_secs(5);

/// Keeps every counter in memory, and reads past spend from the ledger.
/// Its budgets can be [leased](Self::start_leasing), so that other processes may share them.
pub struct LocalLimiter {
    pub(crate) scopes: Arc<Mutex<Scopes>>,
    ledger: Arc<dyn SpendSource>,
}

/// What a call does after one attempt at admission.
enum NextStep {
    Run(Admitted),
    Wait(Queued),
}

impl LocalLimiter {
    /// A limiter that starts with every rate full.
    pub fn new(ledger: Arc<dyn SpendSource>, clock: Arc<dyn Clock>) -> Self {
        Self { scopes: Arc::new(Mutex::new(Scopes::new(clock))), ledger }
    }

    /// Waits for the next renewal to decide on `ask`. The verdict is `Undecided` if there is no
    /// `ask`, or if leasing has stopped.
    pub(crate) async fn wait_for_renewal(
        &self,
        accounts: &[Account],
        ask: Option<&Ask<'_>>,
    ) -> Result<Verdict<Hold>, Refusal> {
        let (reply, verdict) = oneshot::channel();
        {
            let leasing = &mut self.scopes.lock().leasing;
            if leasing.waiting.len() >= MAX_RENEWAL_WAITERS {
                return Err(Refusal::store_down());
            }
            let ask = ask.map(|ask| ask.for_accounts(&[]));
            leasing.waiting.push(RenewalWaiter { accounts: accounts.to_vec(), ask, reply });
            leasing.wake.notify_one();
        }
        timeout(RENEWAL_WAIT, verdict)
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or_else(Refusal::store_down)?
    }

    /// Runs `decide` under the lock, once every counter of `accounts` is known and current. While
    /// budgets are leased, only a renewal can read a counter, and so this may return `None`.
    async fn with_counters<T>(
        &self,
        accounts: &[Account],
        decide: impl FnOnce(&mut Scopes, Timestamp) -> Result<Option<T>, Refusal>,
    ) -> Result<Option<T>, Refusal> {
        for _ in 0..MAX_READS {
            let unread = {
                let mut scopes = self.scopes.lock();
                // Read under the lock, so that admissions are in the order of their times.
                let now = scopes.clock.now();
                let unread = scopes.advance(accounts, now)?;
                if unread.is_empty() {
                    return decide(&mut scopes, now);
                }
                if scopes.leasing.is_on {
                    return Ok(None);
                }
                unread
            };
            let (spent, position) =
                self.ledger.spent(&unread.windows).await.map_err(Refusal::Unavailable)?;
            let mut scopes = self.scopes.lock();
            for (((scope, _), id), spent) in unread.windows.iter().zip(unread.ids).zip(spent) {
                let mut counters =
                    scopes.states.get_mut(scope).into_iter().flat_map(|state| &mut state.counters);
                if let Some(counter) = counters.find(|counter| counter.id == id) {
                    counter.finish_reading(spent, position);
                }
            }
        }
        Err(Refusal::ledger_unstable())
    }
}

#[async_trait]
impl Limiter for LocalLimiter {
    async fn pace(&self, accounts: &[Account]) -> Result<Slot, Refusal> {
        let mut gauges = Gauges::default();
        let mut taken = Vec::with_capacity(accounts.len());
        let result = {
            let mut scopes = self.scopes.lock();
            let clock = Arc::clone(&scopes.clock);
            scopes.sweep();
            accounts.iter().try_for_each(|account| {
                gauges.merge(scopes.state(&account.scope)?.pace(account, &clock)?);
                taken.push(account.scope.clone());
                Ok(())
            })
        };
        let scopes = Arc::clone(&self.scopes);
        let release = Release::new(move |_| {
            let mut scopes = scopes.lock();
            for scope in &taken {
                scopes.states.get_mut(scope).into_iter().for_each(ScopeState::free_slot);
            }
        });
        result.map(|()| Slot { gauges, release })
    }

    async fn admit(&self, ask: &Ask<'_>) -> Result<Hold, Refusal> {
        let mut patience = ask.patience;
        for _ in 0..MAX_READS {
            let attempt = move |scopes: &mut Scopes, now| scopes.try_admit(ask, now, patience);
            let queued = match self.with_counters(ask.accounts, attempt).await? {
                Some(NextStep::Run(admitted)) => {
                    return Ok(new_hold(&self.scopes, ask.accounts.to_vec(), admitted));
                }
                Some(NextStep::Wait(queued)) => queued,
                None => match Box::pin(self.wait_for_renewal(ask.accounts, Some(ask))).await? {
                    Verdict::Admitted(hold) => return Ok(hold),
                    Verdict::Blocked(blocked) => {
                        self.scopes.lock().enqueue(ask, blocked, patience)?
                    }
                    Verdict::Undecided => continue,
                },
            };
            if let Some(hold) = Box::pin(queued.wait(&self.scopes, &mut patience)).await? {
                return Ok(hold);
            }
        }
        Err(Refusal::ledger_unstable())
    }

    async fn standings(&self, accounts: &[Account]) -> Result<Vec<Standing>, Refusal> {
        let has_budgets = accounts.iter().any(|account| !account.limits.budgets.is_empty());
        let read = |scopes: &mut Scopes, _| {
            let states = accounts
                .iter()
                .filter_map(|account| Some((account, scopes.states.get(&account.scope)?)));
            Ok(Some(states.flat_map(|(account, state)| state.standings(account)).collect()))
        };
        // A correction can clear the counters between a renewal and the reading of them.
        for _ in 0..MAX_READS {
            let is_leased = has_budgets && self.scopes.lock().leasing.is_on;
            let is_down = is_leased && self.wait_for_renewal(accounts, None).await.is_err();
            // During an outage, the last balances are better than none.
            if let Some(standings) = self.with_counters(accounts, read).await? {
                return Ok(standings);
            }
            if is_down {
                return Err(Refusal::Unavailable("the store is not answering".to_owned()));
            }
        }
        Err(Refusal::ledger_unstable())
    }

    fn forget_spend(&self) {
        let mut scopes = self.scopes.lock();
        for state in scopes.states.values_mut() {
            state.counters.clear();
            state.lease.until = Timestamp::MIN;
        }
        // While budgets are leased, the next renewal reads the waiting calls' balances anyway.
        if !scopes.leasing.is_on {
            scopes.clear_queues();
        }
    }
}

impl Scopes {
    /// Admits or queues a call. `None` if that takes a renewal.
    fn try_admit(
        &mut self,
        ask: &Ask<'_>,
        now: Timestamp,
        patience: Duration,
    ) -> Result<Option<NextStep>, Refusal> {
        let basis = if self.leasing.is_on { Basis::Leases } else { Basis::Balances };
        if basis == Basis::Leases {
            self.detect_pause();
        } else {
            self.clear_stale_queues(ask.accounts, now);
        }
        Ok(match self.admit(ask, now, basis, None)? {
            Verdict::Admitted(admitted) => Some(NextStep::Run(admitted)),
            Verdict::Blocked(blocked) => {
                Some(NextStep::Wait(self.enqueue(ask, blocked, patience)?))
            }
            Verdict::Undecided => None,
        })
    }
}
