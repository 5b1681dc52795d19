//! Compiles teams, callers and their keys.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use secrecy::ExposeSecret;
use usher_protocol::mcp::Patterns;
use usher_router_config::{AgentSet, check_name};

use super::Compiler;
use crate::file::CallerSection;
use crate::{Account, Caller, KeyHash, Operators, Rights, Scope, ScopeKind, Tags, Team};

type Callers = IndexMap<String, Arc<Caller>>;
type Teams = IndexMap<String, Team>;

const SHORTEST_SAFE_KEY: usize = 16;

impl Compiler<'_> {
    pub(super) fn teams(&mut self) -> Teams {
        let mut teams = Teams::new();
        for (name, section) in &self.file.teams {
            let path = ["teams", name];
            self.check_name(name, &path);
            let scope = Scope::new(ScopeKind::Team, name.as_str());
            let account = self.account(scope, &path, &section.rate, &section.budget);
            let rights = self.rights(path, &section.agents, &section.tools);
            teams.insert(name.clone(), Team { account, rights });
        }
        teams
    }

    pub(super) fn callers(&mut self, teams: &Teams) -> Callers {
        if self.file.callers.is_empty() {
            self.warn(&["callers"], "there are no callers, so every request will get 401");
        }
        let callers = self.file.callers.iter();
        callers
            .map(|(name, section)| (name.clone(), Arc::new(self.caller(name, section, teams))))
            .collect()
    }

    fn caller(&mut self, name: &str, section: &CallerSection, teams: &Teams) -> Caller {
        self.check_name(name, &["callers", name]);
        let team = section.team.as_deref().and_then(|team| {
            let path = ["callers", name, "team"];
            // With no `teams` section, a team is only a label for reports. With one, a misspelt
            // team would escape its budget.
            if teams.is_empty() {
                self.check_name(team, &path);
                return Some(Account::unlimited_team(team));
            }
            self.find("team", team, teams, &path).map(|position| teams[position].account.clone())
        });
        let own_rights = self.rights(["callers", name], &section.agents, &section.tools);
        let teams_rights = section.team.as_ref().and_then(|team| teams.get(team));
        let teams_rights = teams_rights.map(|team| team.rights.clone()).unwrap_or_default();
        if let (Some(own), Some(teams)) = (&own_rights.agents, &teams_rights.agents)
            && let Some((agent, _)) = own
                .iter()
                .find(|one| !teams.contains(one))
                .and_then(|one| self.file.agents.get_index(*one))
        {
            self.mistake(
                &["callers", name, "agents"],
                format_args!("its team may not use `{agent}`"),
            );
        }
        let scope = Scope::new(ScopeKind::Caller, name);
        let per_user = section.per_user.as_ref();
        self.check_delegation(name, section);
        let caller = Caller {
            own_rights,
            team_tools: Patterns::default(),
            has_tool_search: section.tool_search,
            acts_as: section.acts_as.as_deref().map(Arc::from),
            requires_call_path: section.require_call_path,
            account: self.account(scope, &["callers", name], &section.rate, &section.budget),
            per_user: per_user
                .map(|user| self.limits(&["callers", name, "per_user"], &user.rate, &user.budget)),
            team,
            tags: self.tags(name, &section.tags),
            agents: AgentSet::default(),
        };
        caller.within(&teams_rights, &self.open_agents())
    }

    fn tags(&mut self, caller: &str, tags: &IndexMap<String, String>) -> Tags {
        if tags.len() > Tags::MAX {
            self.mistake(
                &["callers", caller, "tags"],
                format_args!("there can be at most {}", Tags::MAX),
            );
        }
        for (name, value) in tags {
            if let Err(cause) = Tags::check_name(name).and(Tags::check_value(value)) {
                self.mistake(&["callers", caller, "tags", name], cause);
            }
        }
        tags.iter().map(|(name, value)| (&**name, &**value)).collect()
    }

    /// With no `teams` section, whether a request can be labelled with this team.
    fn has_team_label(&self, team: &str) -> bool {
        self.file.callers.values().any(|caller| caller.team.as_deref() == Some(team))
            || self.file.jwt.0.iter().any(|issuer| issuer.claims.team.is_some())
    }

    /// Makes a mistake of a team that no request can have.
    pub(super) fn check_team(&mut self, team: &str, path: &[&str]) {
        if !self.file.teams.is_empty() || !self.has_team_label(team) {
            self.find("team", team, &self.file.teams, path);
        }
    }

    pub(super) fn open_agents(&self) -> AgentSet {
        let agents = || self.file.agents.values().enumerate();
        match agents().any(|(_, agent)| agent.internal) {
            true => AgentSet::only(
                agents().filter(|(_, agent)| !agent.internal).map(|(index, _)| index),
            ),
            false => AgentSet::default(),
        }
    }

    fn rights(
        &mut self,
        [kind, name]: [&str; 2],
        listed: &Option<Vec<String>>,
        tools: &Option<Vec<String>>,
    ) -> Rights {
        let agents = &self.file.agents;
        let path = [kind, name, "tools"];
        for pattern in tools.iter().flatten() {
            match pattern.split_once('/') {
                Some((agent, _)) if !agent.contains('*') => {
                    self.find("agent", agent, agents, &path);
                }
                None if pattern != "*" => {
                    self.mistake(&path, "expected `agent/tool`, or `agent/*`")
                }
                _ => {}
            }
        }
        let mut find = |agent: &String| self.find("agent", agent, agents, &[kind, name, "agents"]);
        let agents = listed.as_ref().map(|listed| listed.iter().filter_map(&mut find).collect());
        Rights { agents, tools: Patterns(tools.clone()) }
    }

    fn check_delegation(&mut self, name: &str, section: &CallerSection) {
        let agents = &self.file.agents;
        match &section.acts_as {
            Some(agent) => {
                self.find("agent", agent, agents, &["callers", name, "acts_as"]);
            }
            None if section.require_call_path => self.mistake(
                &["callers", name, "require_call_path"],
                "only an agent gets a call path, so this needs `acts_as`",
            ),
            None => {}
        }
    }

    pub(super) fn keys(
        &mut self,
        callers: &Callers,
        operators: &Operators,
    ) -> HashMap<KeyHash, Arc<Caller>> {
        let mut keys = HashMap::new();
        for ((name, section), caller) in self.file.callers.iter().zip(callers.values()) {
            let path = ["callers", name, "key"];
            for key in &section.key.0 {
                self.check_key(key.expose_secret(), &path);
                let hash = KeyHash::of(key.expose_secret());
                if let Some(other) = keys.insert(hash, Arc::clone(caller)) {
                    self.mistake(&path, format_args!("{} has the same key", other.account.scope));
                } else if operators.keys.contains_key(&hash) {
                    self.mistake(&path, "this is also an admin key");
                }
            }
        }
        keys
    }

    pub(super) fn check_key(&mut self, key: &str, path: &[&str]) {
        let key = key.trim();
        if key.is_empty() || key.contains(char::is_control) {
            self.mistake(path, "a key cannot be empty or hold a line break");
        } else if key.len() < SHORTEST_SAFE_KEY {
            self.warn(
                path,
                format_args!("a key of under {SHORTEST_SAFE_KEY} characters is easy to guess"),
            );
        }
    }

    pub(super) fn anonymous(&mut self, callers: &Callers) -> Option<Arc<Caller>> {
        let mut names =
            self.file.callers.iter().filter(|(_, caller)| caller.anonymous).map(|(name, _)| name);
        let first = names.next()?;
        for name in names {
            self.mistake(
                &["callers", name, "anonymous"],
                format_args!("`{first}` is the anonymous caller already"),
            );
        }
        callers.get(first).cloned()
    }

    pub(super) fn check_rule_callers(&mut self, callers: &Callers) {
        for (position, rule) in self.file.routing.rules.iter().enumerate() {
            let path = ["routing", "rules", &position.to_string(), "caller"];
            let agent =
                rule.to.split('/').next().and_then(|agent| self.file.agents.get_full(agent));
            for name in rule.caller.iter().flat_map(|callers| &callers.0) {
                if let (Some(caller), Some((index, agent, _))) =
                    (self.find("caller", name, callers, &path), agent)
                    && !callers[caller].agents.contains(index)
                {
                    self.warn(
                        &path,
                        format_args!(
                            "this rule can never match for `{name}`, which may not use `{agent}`"
                        ),
                    );
                }
            }
        }
    }

    pub(super) fn check_name(&mut self, name: &str, path: &[&str]) {
        if let Err(cause) = check_name(name) {
            self.mistake(path, cause);
        }
    }
}
