//! Turns the file's sections into a [`Policy`], collecting every mistake on the way.

mod admin;
mod agents;
mod cache;
mod callers;
mod container;
mod encoder;
mod endpoints;
mod guards;
mod issuers;
mod judge;
mod models;
mod oauth;
mod oversight;
mod process;
mod sharing;
mod skills;
mod tasks;
mod terms;
mod tls;
mod workflow;

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use usher_protocol::memory::BufferLimits;
use usher_router_config::{Mistake, OneOrMany, suggestion};

use crate::backend::HealthSettings;
use crate::file::{BudgetSection, PolicyFile, RateSection};
use crate::{
    Account, Budget, Calendar, EdgeLimits, Inputs, Limits, Policy, Public, Scope, ScopeKind, Wait,
};

pub(crate) struct Compiler<'a> {
    file: &'a PolicyFile,
    folder: &'a Path,
    inputs: &'a mut Inputs,
    pub(crate) mistakes: Vec<Mistake>,
    pub(crate) warnings: Vec<Mistake>,
}

impl<'a> Compiler<'a> {
    pub(crate) fn new(file: &'a PolicyFile, folder: &'a Path, inputs: &'a mut Inputs) -> Self {
        Self { file, folder, inputs, mistakes: Vec::new(), warnings: Vec::new() }
    }

    /// The result is usable only if no mistake was found.
    pub(crate) fn policy(&mut self, text: &str) -> Policy {
        let file = self.file;
        if file.version != 1 {
            self.mistake(&["version"], "this Usher reads only `version: 1`");
        }
        let skills = self.skills();
        self.mistakes.extend(usher_router_config::check(&file.routing, &skills));

        let operators = self.operators();
        let teams = self.teams();
        let callers = self.callers(&teams);
        let policy = Policy {
            version: hex::encode(&Sha256::digest(text)[..6]).into(),
            text: text.into(),
            inputs: Inputs::default(),
            folder: self.folder.to_owned(),
            process: self.process(),
            is_recording: file.recording.enabled,
            retention: self.retention(),
            alerts: self.alerts(),
            timezone: file.timezone.clone().unwrap_or_default().0,
            edge: self.edge(),
            keys: self.keys(&callers, &operators),
            key_ids: Default::default(),
            certificates: self.certificates(&callers),
            anonymous: self.anonymous(&callers),
            issuers: self.issuers(),
            agents: self.agents(),
            guards: self.guards(),
            open_agents: self.open_agents(),
            left_out: Default::default(),
            health: HealthSettings {
                failures: file.health.failures.map_or(3, u32::from),
                probe_every: or_seconds(file.health.probe_every, 30),
                refresh_every: or_seconds(file.health.refresh_every, 30),
            },
            max_call_depth: file.max_call_depth.map_or(5, |depth| depth.get() as usize),
            tasks: self.tasks(),
            public: self.public(),
            gateway: self.account(Scope::gateway(), &[], &file.rate, &file.budget),
            judge: self.judge_account(),
            routing: file.routing.clone(),
            encoder_price: self.encoder_price(),
            catalogue: self.catalogue(),
            warnings: Vec::new(),
            operators,
            skills,
            callers,
            teams,
        };
        self.check_rule_callers(&policy.callers);
        self.check_workflows(&policy);
        self.check_prices_are_known(&policy);
        self.warn_of_unpriced_encoder(&policy);
        policy
    }

    fn mistake(&mut self, path: &[&str], message: impl Display) {
        self.mistakes.push(Mistake::new(path, message));
    }

    fn warn(&mut self, path: &[&str], message: impl Display) {
        self.warnings.push(Mistake::new(path, message));
    }

    /// The position of `name` among the things of one `kind`, or a mistake at `path`.
    fn find<T>(
        &mut self,
        kind: &str,
        name: &str,
        among: &indexmap::IndexMap<String, T>,
        path: &[&str],
    ) -> Option<usize> {
        let found = among.get_index_of(name);
        if found.is_none() {
            let hint = suggestion(name, among.keys().map(String::as_str));
            self.mistake(path, format_args!("there is no {kind} `{name}`{hint}"));
        }
        found
    }

    fn public(&mut self) -> Public {
        let PolicyFile { public_url, allowed_origins, card, .. } = self.file;
        let url = public_url.as_ref().map(|url| url.expose());
        if url.is_some_and(|url| url.query().or(url.fragment()).is_some()) {
            self.mistake(&["public_url"], "this cannot have a `?` or a `#`");
        }
        let origins = allowed_origins.iter().chain(public_url).map(|url| url.expose().origin());
        let usual = "Routes each request to the agent that fits it.";
        Public {
            url: url.map(|url| url.as_str().trim_end_matches('/').to_owned()),
            name: card.name.as_deref().unwrap_or("Usher").to_owned(),
            description: card.description.as_deref().unwrap_or(usual).to_owned(),
            has_legacy_fields: card.legacy_fields.unwrap_or(true),
            has_cors: !allowed_origins.is_empty(),
            origins: origins.collect(),
        }
    }

    fn edge(&mut self) -> EdgeLimits {
        let limits = &self.file.limits;
        let timeouts = &self.file.timeouts;
        let body = limits.max_body.map_or(32 << 20, |size| size.0);
        let usual = container::DefaultLimits::of_this_process();
        let total = limits.max_buffered.map_or(body.max(usual.max_buffered), |size| size.0);
        if total < body {
            self.mistake(&["limits", "max_buffered"], "this cannot be less than `max_body`");
        }
        EdgeLimits {
            buffers: BufferLimits { body, total },
            max_connections: limits
                .max_connections
                .map_or(usual.max_connections, |count| count.get() as usize),
            caller_timeout: or_seconds(timeouts.caller, 30),
            keep_alive: or_seconds(timeouts.keep_alive, 15),
            drain: or_seconds(timeouts.drain, 30),
        }
    }

    fn account(
        &mut self,
        scope: Scope,
        path: &[&str],
        rate: &RateSection,
        budgets: &OneOrMany<BudgetSection>,
    ) -> Account {
        let mut limits = self.limits(path, rate, budgets);
        Arc::make_mut(&mut limits).is_shared = !budgets.0.is_empty() && self.is_shared(&scope);
        Account { paced: scope.kind == ScopeKind::Caller, scope, limits }
    }

    fn limits(
        &mut self,
        path: &[&str],
        rate: &RateSection,
        budgets: &OneOrMany<BudgetSection>,
    ) -> Arc<Limits> {
        if budgets.0.iter().any(|budget| budget.tokens.is_none() && budget.usd.is_none()) {
            self.mistake(&[path, &["budget"]].concat(), "a budget needs `tokens`, `usd` or both");
        }
        let budget = |section: &BudgetSection| {
            let zone = section
                .timezone
                .clone()
                .or_else(|| self.file.timezone.clone())
                .unwrap_or_default()
                .0;
            Budget {
                tokens: section.tokens,
                usd: section.usd,
                calendar: Calendar { period: section.per, zone },
            }
        };
        Arc::new(Limits {
            requests: rate.requests,
            tokens: rate.tokens,
            concurrent: rate.concurrent,
            budgets: budgets.0.iter().map(budget).collect(),
            is_shared: false,
        })
    }
}

fn or_seconds(given: Option<Wait>, seconds: u64) -> Duration {
    given.map_or(Duration::from_secs(seconds), |wait| wait.0)
}
