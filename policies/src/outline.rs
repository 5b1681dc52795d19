//! A policy's callers and limits, as its text states them.
//!
//! This needs none of the policy's variables, files or secrets, so it can also read a masked version
//! from the history.

use std::collections::HashMap;

use serde_json::Value;

use crate::roster::group;
use crate::yaml::Document;
use crate::{Credentials, Problem};

/// One version of a policy, for comparison with another.
pub struct Outline(Value);

/// One rate, or one unit of one budget.
struct Limit {
    /// The key that states it.
    key: &'static str,
    /// What it limits. A limit that is only raised or lowered keeps its kind.
    kind: String,
    description: String,
}

impl Outline {
    /// `None` if `text` is not YAML.
    pub fn of(text: &str) -> Option<Self> {
        Document::parse(text).ok().map(|document| Self(document.to_json()))
    }

    /// Each caller's credentials as they are written, so a key is a token or a variable's name.
    pub fn credentials(&self) -> Credentials {
        let mut held = Vec::new();
        for (name, caller) in entries(&self.0["callers"]) {
            for kind in ["key", "certificate"] {
                held.extend(items(&caller[kind]).map(|value| (name, format!("{kind} {value}"))));
            }
            let anonymous =
                caller["anonymous"].as_str().filter(|is| is.eq_ignore_ascii_case("true"));
            held.extend(anonymous.map(|_| (name, "anonymous".to_owned())));
        }
        for issuer in items(&self.0["jwt"]) {
            let credential = format!("jwt {} {}", issuer["issuer"], issuer["audience"]);
            held.extend(issuer["caller"].as_str().map(|caller| (caller, credential)));
        }
        group(entries(&self.0["callers"]).map(|(name, _)| name), held.into_iter())
    }

    /// Each limit that `next` no longer applies. `renamed` gives callers' new names by their old.
    pub fn limits_removed_by(&self, next: &Self, renamed: &HashMap<&str, &str>) -> Vec<Problem> {
        let [old, new] = [&self.0, &next.0];
        let mut removed = Vec::new();
        let mut compare = |path: &[&str], owner: &str, before: &Value, after: &Value| {
            removed.extend(missing(before, after).map(|Limit { key, description, .. }| Problem {
                path: [path, &[key]].concat().join("."),
                ..Problem::with_file(format!("{owner} loses its {description}"))
            }));
        };
        compare(&[], "the gateway", old, new);
        for (name, team) in entries(&old["teams"]) {
            compare(&["teams", name], &format!("team `{name}`"), team, &new["teams"][name]);
        }
        for (name, agent) in entries(&old["agents"]) {
            let after = &new["agents"][name];
            compare(&["agents", name], &format!("agent `{name}`"), agent, after);
            for (skill, terms) in entries(&agent["skills"]) {
                let owner = format!("skill `{name}/{skill}`");
                compare(&["agents", name, "skills", skill], &owner, terms, &after["skills"][skill]);
            }
        }
        let mut departures = Vec::new();
        for (name, caller) in entries(&old["callers"]) {
            let name = renamed.get(name).copied().unwrap_or(name);
            let after = &new["callers"][name];
            compare(&["callers", name], &format!("caller `{name}`"), caller, after);
            let users = format!("each end user of caller `{name}`");
            compare(
                &["callers", name, "per_user"],
                &users,
                &caller["per_user"],
                &after["per_user"],
            );
            let has_left = new["callers"].get(name).is_some() && after["team"] != caller["team"];
            let team = caller["team"].as_str().filter(|_| has_left);
            departures.extend(team.and_then(|team| self.departure(name, team)));
        }
        removed.into_iter().chain(departures).chain(self.lost_team_claims(next)).collect()
    }

    /// `None` if the team has no limits.
    fn departure(&self, caller: &str, team: &str) -> Option<Problem> {
        let limits = limits(&self.0["teams"][team]);
        let limits: Vec<_> = limits.into_iter().map(|limit| limit.description).collect();
        let message =
            format!("caller `{caller}` leaves team `{team}`, and its {}", limits.join(" and "));
        let path = format!("callers.{caller}.team");
        (!limits.is_empty()).then(|| Problem { path, ..Problem::with_file(message) })
    }

    /// Tokens that no longer name their team leave it, as a caller does.
    fn lost_team_claims(&self, next: &Self) -> Vec<Problem> {
        if entries(&self.0["teams"]).all(|(_, team)| limits(team).is_empty()) {
            return Vec::new();
        }
        let names_team = |issuer: &&Value| !issuer["claims"]["team"].is_null();
        let has_stopped = |issuer: &&Value| {
            let same =
                |later: &&Value| ["issuer", "audience"].iter().all(|k| later[k] == issuer[k]);
            items(&next.0["jwt"]).filter(same).any(|later| !names_team(&later))
        };
        let stopped = items(&self.0["jwt"]).filter(names_team).filter(has_stopped);
        let problem = |issuer| Problem {
            path: "jwt.claims.team".to_owned(),
            ..Problem::with_file(format!(
                "tokens of `{issuer}` leave their teams, and those teams' limits"
            ))
        };
        stopped.filter_map(|issuer| issuer["issuer"].as_str()).map(problem).collect()
    }
}

/// The limits of the section `before` that have no counterpart in `after`.
fn missing(before: &Value, after: &Value) -> impl Iterator<Item = Limit> {
    let mut old = limits(before);
    let mut new = limits(after);
    // Two budgets may be of one kind, so those that are wholly unchanged are paired first.
    let pairings: [fn(&Limit) -> &String; 2] = [|limit| &limit.description, |limit| &limit.kind];
    for by in pairings {
        old.retain(|limit| {
            let counterpart = new.iter().position(|other| by(other) == by(limit));
            counterpart.map(|position| new.remove(position)).is_none()
        });
    }
    old.into_iter()
}

fn limits(section: &Value) -> Vec<Limit> {
    let mut limits = Vec::new();
    for (kind, amount) in entries(&section["rate"]) {
        let Some(amount) = amount.as_str() else { continue };
        let description = match kind {
            "concurrent" => format!("limit of {amount} concurrent calls"),
            unit => format!("rate of {amount} for {unit}"),
        };
        limits.push(Limit { key: "rate", kind: kind.to_owned(), description });
    }
    for budget in items(&section["budget"]) {
        let per = budget["per"].as_str().unwrap_or_default();
        let usd = budget["usd"].as_str().map(|usd| ("usd", format!("${usd}")));
        let tokens = budget["tokens"].as_str().map(|count| ("tokens", format!("{count} tokens")));
        limits.extend(usd.into_iter().chain(tokens).map(|(unit, amount)| Limit {
            key: "budget",
            kind: format!("{unit} per {per}"),
            description: format!("budget of {amount} per {per}"),
        }));
    }
    limits
}

fn entries(map: &Value) -> impl Iterator<Item = (&str, &Value)> {
    map.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value))
}

/// A list, or the one value that stands for it.
fn items(value: &Value) -> impl Iterator<Item = &Value> {
    let list = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    list.iter().filter(|item| !item.is_null())
}
