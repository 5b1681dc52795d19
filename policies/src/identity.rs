//! Who is calling.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use usher_protocol::mcp::Patterns;
use usher_router_config::AgentSet;

use crate::{Account, Limits, Rights, Scope, Tags};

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
#[derive(Debug, Clone)]
pub struct Caller {
    /// Its name and limits.
    pub account: Account,
    /// Its team, unless a token names another.
    pub team: Option<Account>,
    /// The agents that it may use.
    pub agents: AgentSet,
    /// The limits that each of its end users gets.
    pub per_user: Option<Arc<Limits>>,
    /// What its own section allows.
    pub own_rights: Rights,
    /// The tools that its team may use, as `agent/tool`.
    pub team_tools: Patterns,
    /// Whether it finds tools by search, and is not shown their list.
    pub has_tool_search: bool,
    /// The agent that it is.
    pub acts_as: Option<Arc<str>>,
    /// Whether it may call only while that agent serves a request.
    pub requires_call_path: bool,
    /// The tags of all its calls.
    pub tags: Tags,
}

impl Caller {
    /// Its name in the policy.
    pub fn name(&self) -> &Arc<str> {
        self.account.scope.caller_name().unwrap_or(self.id())
    }

    /// What its spend, keys and tasks are stored under. The [`Roster`](crate::Roster) gives it.
    pub fn id(&self) -> &Arc<str> {
        &self.account.scope.name
    }

    /// Its id, for a record that has its name, unless the two are the same.
    pub fn distinct_id(&self) -> Option<Arc<str>> {
        self.account.scope.caller_name().map(|_| Arc::clone(self.id()))
    }

    /// The stored scope of one of its end users, under the name that it has now.
    pub fn show_user(&self, user: &Scope) -> Scope {
        user.clone().labelled(self.account.scope.caller_name().cloned())
    }

    /// Whether its list of tools, and its team's, allow this one. Its list of agents applies too.
    pub fn allows_tool(&self, agent: &str, tool: &str) -> bool {
        let allows =
            |tools: &Patterns| tools.0.is_none() || tools.allows(&format!("{agent}/{tool}"));
        allows(&self.own_rights.tools) && allows(&self.team_tools)
    }

    /// This caller as a member of a team with these rights: it may use what both allow.
    pub(crate) fn within(&self, team: &Rights, open_agents: &AgentSet) -> Self {
        let agents = match (&self.own_rights.agents, &team.agents) {
            (None, None) => open_agents.clone(),
            (Some(only), None) | (None, Some(only)) => AgentSet::only(only.iter().copied()),
            (Some(own), Some(teams)) => {
                AgentSet::only(own.iter().copied().filter(|one| teams.contains(one)))
            }
        };
        Self { agents, team_tools: team.tools.clone(), ..self.clone() }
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
    /// The id of the credential, if that is an API key.
    pub key: Option<Arc<str>>,
    /// Set if the credential is a JWT.
    pub token: Option<Token>,
    /// Set if there is no credential.
    pub visitor: Option<Visitor>,
}

/// Where a sender's JWT came from. Tasks and recordings store this as JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Token {
    /// Its `iss`. Two issuers' users are different people, whatever their names.
    pub issuer: Arc<str>,
    /// Its `sub`, if it lacks the claim that names the end user.
    pub subject: Option<Arc<str>>,
    /// Whether its user owns what was stored under that name before issuers were told apart.
    pub is_from_first_issuer: bool,
}

impl Token {
    /// A token that names its end user.
    pub fn from_issuer(issuer: &str) -> Self {
        Self { issuer: issuer.into(), subject: None, is_from_first_issuer: false }
    }
}

/// All that is known of an anonymous sender.
#[derive(Debug, Clone)]
pub struct Visitor {
    /// Its IP address, unless it is on this machine.
    pub address: Option<Arc<str>>,
    /// The id of its conversation or its MCP session.
    pub session: Option<Arc<str>>,
}

impl Identity {
    /// A caller known by a key, or by none.
    pub fn of(caller: &Arc<Caller>) -> Self {
        Self {
            caller: Arc::clone(caller),
            team: caller.team.clone(),
            verified_user: None,
            key: None,
            token: None,
            visitor: None,
        }
    }

    /// The caller's name.
    pub fn name(&self) -> &Arc<str> {
        self.caller.name()
    }

    /// The end user. One named by the credential overrides one named by the request.
    pub fn user<'a>(&'a self, claimed: Option<&'a str>) -> Option<&'a str> {
        self.verified_user.as_deref().or(claimed)
    }

    /// The issuer that vouches for the end user, if one does.
    pub fn user_issuer(&self) -> Option<&Arc<str>> {
        self.verified_user.as_ref().and(self.token.as_ref()).map(|token| &token.issuer)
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
            scope: Scope::user(self.caller.id(), self.user(claimed))
                .of_issuer(self.user_issuer().map(|issuer| &**issuer))
                .labelled(self.caller.account.scope.caller_name().cloned()),
            paced: self.verified_user.is_some(),
        })
    }
}
