//! Who is calling.

use std::fmt;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use usher_agents::mcp::Patterns;
use usher_router::AgentSet;

use crate::{Account, Limits, Scope};

/// The SHA-256 of an API key. Keys are looked up by hash, so timing tells nothing about them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyHash(pub [u8; 32]);

impl KeyHash {
    /// The hash of `key`.
    pub fn of(key: &str) -> Self {
        Self(Sha256::digest(key.trim()).into())
    }
}

impl fmt::Debug for KeyHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KeyHash(..)")
    }
}

/// A caller of the policy.
#[derive(Debug)]
pub struct Caller {
    /// Its name and limits.
    pub account: Account,
    /// Its team, unless a token names another.
    pub team: Option<Account>,
    /// The agents that it may use.
    pub agents: AgentSet,
    /// The limits that each of its end users gets.
    pub per_user: Option<Arc<Limits>>,
    /// The tools that it may use, as `agent/tool`.
    pub tools: Patterns,
    /// Whether it finds tools by search, and is not shown their list.
    pub has_tool_search: bool,
    /// The agent that it is.
    pub acts_as: Option<Arc<str>>,
    /// Whether it may call only while that agent serves a request.
    pub requires_call_path: bool,
}

impl Caller {
    /// Whether its list of tools allows this one. Its list of agents applies too.
    pub fn allows_tool(&self, agent: &str, tool: &str) -> bool {
        self.tools.0.is_none() || self.tools.allows(&format!("{agent}/{tool}"))
    }
}

/// The sender of one request.
#[derive(Debug, Clone)]
pub struct Identity {
    /// The caller.
    pub caller: Arc<Caller>,
    /// The team that pays.
    pub team: Option<Account>,
    /// The end user, if the credential itself names one.
    pub verified_user: Option<Arc<str>>,
}

impl Identity {
    /// A caller known by a key, or by none.
    pub fn of(caller: &Arc<Caller>) -> Self {
        Self { caller: Arc::clone(caller), team: caller.team.clone(), verified_user: None }
    }

    /// The caller's name.
    pub fn name(&self) -> &Arc<str> {
        &self.caller.account.scope.name
    }

    /// The end user. A credential's word outranks the request's.
    pub fn user<'a>(&'a self, claimed: Option<&'a str>) -> Option<&'a str> {
        self.verified_user.as_deref().or(claimed)
    }

    /// The accounts to pace before the body is read. The user comes first, so that one who is
    /// over their own rate cannot drain the rate that they share with others.
    pub fn paced_accounts(&self) -> Vec<Account> {
        let user = self.verified_user.as_ref().and_then(|_| self.user_account(None));
        user.into_iter().chain([self.caller.account.clone()]).collect()
    }

    /// The accounts that a call by this sender draws on, narrowest first.
    pub fn accounts(&self, claimed_user: Option<&str>) -> impl Iterator<Item = Account> {
        let caller = Some(self.caller.account.clone());
        [self.user_account(claimed_user), caller, self.team.clone()].into_iter().flatten()
    }

    fn user_account(&self, claimed: Option<&str>) -> Option<Account> {
        Some(Account {
            limits: Arc::clone(self.caller.per_user.as_ref()?),
            scope: Scope::user(self.name(), self.user(claimed)),
            paced: self.verified_user.is_some(),
        })
    }
}
