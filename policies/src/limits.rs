//! Limits in force, and whom they apply to.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::num::NonZeroU32;
use std::ops::{Add, Sub};
use std::sync::Arc;

use crate::{Calendar, Period, Rate, Usd};

/// Tokens and money.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Spend {
    /// Input and output tokens together.
    pub tokens: u64,
    /// Their cost.
    pub usd: Usd,
}

impl Add for Spend {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { tokens: self.tokens.saturating_add(other.tokens), usd: self.usd + other.usd }
    }
}

/// Stops at zero.
impl Sub for Spend {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        let usd = (self.usd - other.usd).max(Usd::ZERO);
        Self { tokens: self.tokens.saturating_sub(other.tokens), usd }
    }
}

/// The most that may be spent in each window.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Budget {
    /// The limit on tokens, if there is one.
    pub tokens: Option<u64>,
    /// The limit on money, if there is one.
    pub usd: Option<Usd>,
    /// When it starts afresh.
    pub calendar: Calendar,
}

impl Budget {
    /// Whether `amount` fits in what `used` leaves. What costs nothing always fits.
    pub fn has_room(&self, used: Spend, amount: Spend) -> bool {
        let left = self.left(used);
        self.tokens.is_none_or(|_| amount.tokens <= left.tokens)
            && self.usd.is_none_or(|_| amount.usd <= left.usd)
    }

    /// What remains after `used`. A unit with no limit reads as zero.
    pub fn left(&self, used: Spend) -> Spend {
        self.limit() - used
    }

    fn limit(&self) -> Spend {
        Spend { tokens: self.tokens.unwrap_or(0), usd: self.usd.unwrap_or_default() }
    }

    /// `amount` in the units that this budget limits.
    pub fn describe(&self, amount: Spend) -> String {
        let usd = self.usd.map(|_| format!("${}", amount.usd));
        let tokens = self.tokens.map(|_| format!("{} tokens", amount.tokens));
        usd.into_iter().chain(tokens).collect::<Vec<_>>().join(" and ")
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.describe(self.limit()), self.calendar.period)?;
        match self.calendar.zone.iana_name() {
            Some(zone) if self.calendar.period != Period::Lifetime => write!(f, " ({zone})"),
            _ => Ok(()),
        }
    }
}

/// Every limit of one scope.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Limits {
    /// Requests in a period.
    pub requests: Option<Rate>,
    /// Tokens in a period.
    pub tokens: Option<Rate>,
    /// Calls at once.
    pub concurrent: Option<NonZeroU32>,
    /// Budgets, all of which must have room.
    pub budgets: Vec<Budget>,
    /// Whether several callers draw on those budgets, so that none may hold all of them.
    pub is_shared: bool,
}

impl Limits {
    /// Whether `amount` has any of a unit that a budget limits.
    pub fn counts(&self, amount: Spend) -> bool {
        self.budgets.iter().any(|budget| !budget.has_room(budget.limit(), amount))
    }
}

impl fmt::Display for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rates = [
            self.requests.map(|rate| format!("requests {rate}")),
            self.tokens.map(|rate| format!("tokens {rate}")),
            self.concurrent.map(|count| format!("{count} at once")),
        ];
        let budgets = self.budgets.iter().map(Budget::to_string);
        let all: Vec<String> = rates.into_iter().flatten().chain(budgets).collect();
        f.write_str(&if all.is_empty() { "no limits".to_owned() } else { all.join(", ") })
    }
}

/// The kinds of thing that have limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ScopeKind {
    /// One agent.
    Agent,
    /// One end user of one caller.
    User,
    /// One caller.
    Caller,
    /// All callers of one team.
    Team,
    /// Everything.
    Gateway,
    /// One skill or tool of one agent. It has rates, but no budget.
    Skill,
    /// All questions to the judge.
    Judge,
}

impl ScopeKind {
    /// The kind that has this [`name`](Self::name).
    pub fn named(name: &str) -> Option<Self> {
        let all = [
            Self::Agent,
            Self::User,
            Self::Caller,
            Self::Team,
            Self::Gateway,
            Self::Skill,
            Self::Judge,
        ];
        all.into_iter().find(|kind| kind.name() == name)
    }

    /// The name in messages and in the store.
    pub fn name(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::User => "user",
            Self::Caller => "caller",
            Self::Team => "team",
            Self::Gateway => "gateway",
            Self::Skill => "skill",
            Self::Judge => "judge",
        }
    }
}

/// Identifies a set of counters. They survive any change of policy that keeps the scope's kind and name.
#[derive(Debug, Clone)]
pub struct Scope {
    /// What kind of thing it is.
    pub kind: ScopeKind,
    /// Which one. For a caller and its end users this has the caller's id, so people are shown the
    /// [`label`](Self::label).
    pub name: Arc<str>,
    /// The caller's name, if that is not its id. It plays no part in comparisons.
    caller_name: Option<Arc<str>>,
}

impl Scope {
    /// The scope of the `kind` called `name`.
    pub fn new(kind: ScopeKind, name: impl Into<Arc<str>>) -> Self {
        Self { kind, name: name.into(), caller_name: None }
    }

    /// The same scope of a caller or its end user, shown under the caller's name.
    pub(crate) fn labelled(self, caller_name: Option<Arc<str>>) -> Self {
        Self { caller_name, ..self }
    }

    pub(crate) fn caller_name(&self) -> Option<&Arc<str>> {
        self.caller_name.as_ref()
    }

    /// Its name as the policy has it.
    pub fn label(&self) -> String {
        match (&self.caller_name, self.name.split_once('/')) {
            (None, _) => self.name.to_string(),
            (Some(caller), None) => caller.to_string(),
            (Some(caller), Some((_, user))) => format!("{caller}/{user}"),
        }
    }

    fn key(&self) -> (ScopeKind, &str) {
        (self.kind, &self.name)
    }

    /// The scope of the whole gateway.
    pub fn gateway() -> Self {
        Self::new(ScopeKind::Gateway, "")
    }

    /// The scope of all questions to the judge.
    pub fn judge() -> Self {
        Self::new(ScopeKind::Judge, "")
    }

    /// One caller's end user. Requests that name no user share one scope.
    pub fn user(caller: &str, user: Option<&str>) -> Self {
        // A claimed name must not collide with that of an issuer's user.
        let user = user.unwrap_or_default().replace(" (issuer:", " ((issuer:");
        Self::new(ScopeKind::User, format!("{caller}/{user}"))
    }

    /// The end user of that name whom `issuer` vouches for. With none, the one that requests claim.
    pub fn of_issuer(self, issuer: Option<&str>) -> Self {
        let Some(issuer) = issuer else { return self };
        Self::new(self.kind, format!("{}{}", self.name, Self::issuer_suffix(issuer)))
    }

    /// What the names of an issuer's users end in.
    pub fn issuer_suffix(issuer: &str) -> String {
        format!(" (issuer: {issuer})")
    }

    /// The end user's own name, if this is one.
    pub fn end_user(&self) -> Option<String> {
        let (_, user) = self.name.split_once('/').filter(|_| self.kind == ScopeKind::User)?;
        let user = user.split_once(" (issuer:").map_or(user, |(name, _)| name);
        Some(user.replace(" ((issuer:", " (issuer:"))
    }

    /// The caller whose end user this is, if it is one.
    pub fn caller_of_user(&self) -> Option<&str> {
        self.name.split('/').next().filter(|_| self.kind == ScopeKind::User)
    }
}

impl PartialEq for Scope {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Scope {}

impl Hash for Scope {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl PartialOrd for Scope {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Scope {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(&other.key())
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            ScopeKind::Gateway => f.write_str("the gateway"),
            ScopeKind::Judge => f.write_str("the judge"),
            kind => write!(f, "{} `{}`", kind.name(), self.label()),
        }
    }
}

/// A scope with the limits that the current policy gives it.
#[derive(Debug, Clone)]
pub struct Account {
    /// Whose limits.
    pub scope: Scope,
    /// The limits.
    pub limits: Arc<Limits>,
    /// Whether its request rate and concurrency are taken by pacing, and so not at admission.
    pub paced: bool,
}

impl Account {
    /// The same account, held to other limits.
    pub fn with(&self, change: impl FnOnce(&mut Limits)) -> Self {
        let mut limits = Limits::clone(&self.limits);
        change(&mut limits);
        Self { limits: Arc::new(limits), ..self.clone() }
    }

    /// A team that is only a label.
    pub(crate) fn unlimited_team(name: &str) -> Self {
        Self { scope: Scope::new(ScopeKind::Team, name), limits: Arc::default(), paced: false }
    }
}
