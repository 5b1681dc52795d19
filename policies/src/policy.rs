//! A policy that has been checked whole, in the form that requests use.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use jiff::tz::TimeZone;
use secrecy::SecretString;
use usher_protocol::Protocol;
use usher_protocol::memory::BufferLimits;
use usher_router_config::{AgentSet, AgentSkills, RoutingConfig};

use crate::backend::{HealthSettings, Oauth, PoolConfig, Timeouts};
use crate::file::{CacheSection, ContextSection, PinMode};
use crate::jwt::Issuer;
use crate::workflow::Workflow;
use crate::{
    Account, Alerts, Caller, CatalogueSource, Collector, Guard, Identity, Inputs, KeyHash, Model,
    Operators, Price, Problem, Public, Retention, Storage, StoreUrl, TaskSettings, Team, Terms,
    Usd,
};

/// A valid policy.
#[derive(Debug)]
pub struct Policy {
    /// A short hash of the file's text. Each ledger row carries it.
    pub version: Arc<str>,
    /// The file's text, which may hold secrets.
    pub text: SecretString,
    /// The other files that it was read from, as they were then.
    pub inputs: Inputs,
    /// The folder that relative paths start from.
    pub folder: PathBuf,
    /// What only a restart can change.
    pub process: ProcessSettings,
    /// Who may use the admin listener.
    pub operators: Operators,
    /// Whether the text of requests and replies is kept.
    pub is_recording: bool,
    /// How long records are kept.
    pub retention: Retention,
    /// Who is told when a budget runs low.
    pub alerts: Option<Alerts>,
    /// The zone of reports by day.
    pub timezone: TimeZone,
    /// Bounds on callers' connections.
    pub edge: EdgeLimits,
    /// The callers, by name.
    pub callers: IndexMap<String, Arc<Caller>>,
    /// The callers, by the keys that the policy gives them.
    pub keys: HashMap<KeyHash, Arc<Caller>>,
    /// What the ledger calls each of those keys. A gateway fills this in, since it takes the audit key.
    pub key_ids: HashMap<KeyHash, Arc<str>>,
    /// The callers, by the names in their client certificates.
    pub certificates: HashMap<String, Arc<Caller>>,
    /// The caller that requests with no credential act as.
    pub anonymous: Option<Arc<Caller>>,
    /// The issuers of JWTs.
    pub issuers: Vec<Issuer>,
    /// The teams that have a section of their own, by name.
    pub teams: IndexMap<String, Team>,
    /// The guards, in order.
    pub guards: Vec<Guard>,
    /// The agents, in file order. The router refers to them by position.
    pub agents: Vec<Agent>,
    /// The agents that are not internal.
    pub open_agents: AgentSet,
    /// The registered agents that do not fit this policy, and why.
    pub left_out: BTreeMap<String, Vec<Problem>>,
    /// When an endpoint is ejected, and how often agents are probed.
    pub health: HealthSettings,
    /// The most agents in a chain of calls.
    pub max_call_depth: usize,
    /// Bounds on background tasks.
    pub tasks: TaskSettings,
    /// How A2A and MCP clients see the gateway.
    pub public: Public,
    /// The same agents as the router needs them, with only the skills that the policy states.
    pub skills: Vec<AgentSkills>,
    /// The `routing` section.
    pub routing: RoutingConfig,
    /// What a remote encoder charges, if that is known.
    pub encoder_price: Option<Price>,
    /// Where the prices come from that it does not state.
    pub catalogue: Option<CatalogueSource>,
    /// The limits of the whole gateway.
    pub gateway: Account,
    /// The judge's own budget, if it has one.
    pub judge: Option<Account>,
    /// What is allowed, but probably not meant.
    pub warnings: Vec<Problem>,
}

impl Policy {
    /// Where it keeps its data.
    pub fn storage(&self) -> Storage {
        let ProcessSettings { storage: path, postgres, state, audit_key, .. } =
            self.process.clone();
        Storage { path, postgres, state, audit_key, timezone: self.timezone.clone() }
    }

    /// Every account that the policy names.
    pub fn accounts(&self) -> impl Iterator<Item = &Account> {
        let callers = self.callers.values().map(|caller| &caller.account);
        let agents = self.agents.iter().map(|agent| &agent.account);
        let teams = self.teams.values().map(|team| &team.account);
        callers.chain(teams).chain(agents).chain([&self.gateway]).chain(&self.judge)
    }

    /// The sender of an earlier request, with the rights that this policy gives it.
    pub fn identity(
        &self,
        caller: &str,
        team: Option<&str>,
        verified_user: Option<Arc<str>>,
    ) -> Option<Identity> {
        let mut identity = Identity { verified_user, ..Identity::of(self.callers.get(caller)?) };
        if let Some(team) = team
            && self.issuers.iter().any(|issuer| issuer.may_choose_team_of(caller))
        {
            self.join_team(&mut identity, team);
        }
        Some(identity)
    }

    /// Moves a sender to the team that its token names. With no `teams` section, any name is a label.
    pub(crate) fn join_team(&self, identity: &mut Identity, name: &str) -> bool {
        let Some(team) = self.teams.get(name) else {
            if self.teams.is_empty() {
                identity.team = Some(Account::unlimited_team(name));
            }
            return self.teams.is_empty();
        };
        if identity.team.as_ref().is_none_or(|own| own.scope != team.account.scope) {
            identity.caller = Arc::new(identity.caller.within(&team.rights, &self.open_agents));
            identity.team = Some(team.account.clone());
        }
        true
    }
}

/// The settings that belong to one process.
#[derive(Debug, Clone)]
pub struct ProcessSettings {
    /// Where callers connect.
    pub listen: SocketAddr,
    /// Where operators connect.
    pub admin_listen: Option<SocketAddr>,
    /// The certificate of `listen`.
    pub tls: Option<ListenerTls>,
    /// The certificate of `admin_listen`.
    pub admin_tls: Option<ListenerTls>,
    /// The SQLite file, unless there is `postgres`.
    pub storage: PathBuf,
    /// The database that replicas share.
    pub postgres: Option<StoreUrl>,
    /// Where replicas count their rates.
    pub redis: Option<StoreUrl>,
    /// The folder of local files, unless it is beside the SQLite file.
    pub state: Option<PathBuf>,
    /// The audit log's key, if it is not the one that Usher makes.
    pub audit_key: Option<PathBuf>,
    /// Where traces go.
    pub collector: Option<Collector>,
}

impl ProcessSettings {
    /// The keys whose values differ in `other`.
    pub fn differences(&self, other: &Self) -> Vec<&'static str> {
        let keys = [
            ("listen", self.listen != other.listen),
            ("admin.listen", self.admin_listen != other.admin_listen),
            ("tls", self.tls != other.tls),
            ("admin.tls", self.admin_tls != other.admin_tls),
            ("storage", self.storage != other.storage || self.postgres != other.postgres),
            ("redis", self.redis != other.redis),
            ("state", self.state != other.state),
            ("audit.key_file", self.audit_key != other.audit_key),
            ("telemetry", self.collector != other.collector),
        ];
        keys.into_iter().filter(|(_, differs)| *differs).map(|(key, _)| key).collect()
    }
}

/// A listener's PEM files.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListenerTls {
    /// The certificate and its intermediates.
    pub certificate: PathBuf,
    /// The private key.
    pub key: PathBuf,
    /// The authorities of client certificates.
    pub client_authorities: Option<PathBuf>,
}

/// Bounds on callers' connections.
#[derive(Debug, Clone, Copy)]
pub struct EdgeLimits {
    /// How much request bodies may hold.
    pub buffers: BufferLimits,
    /// The most open connections.
    pub max_connections: usize,
    /// How long a caller may take to send a request, or to take a piece of an answer.
    pub caller_timeout: Duration,
    /// How long a stream may be quiet before a comment is sent.
    pub keep_alive: Duration,
    /// How long calls in flight get after SIGTERM.
    pub drain: Duration,
}

/// An agent of the policy.
#[derive(Debug)]
pub struct Agent {
    /// Its name and limits.
    pub account: Account,
    /// What it speaks.
    pub protocol: Protocol,
    /// Its endpoints.
    pub pool: PoolConfig,
    /// Its steps, if it is a workflow.
    pub workflow: Option<Arc<Workflow>>,
    /// What the policy says of its skills, by name.
    pub terms: HashMap<String, Terms>,
    /// The position of the agent that takes over while this one is unavailable.
    pub fallback: Option<usize>,
    /// Whether its calls are safe to run twice.
    pub is_idempotent: bool,
    /// Whether a tool's arguments must match the schema that its server gives.
    pub checks_arguments: bool,
    /// Whether it has a caller of its own, and so gets the call path.
    pub calls_others: bool,
    /// Whether it was registered at run time.
    pub is_registered: bool,
    /// The output that each call holds, if it takes no cap and the policy says.
    pub hold_tokens: Option<u64>,
    /// What it charges, if that is known.
    pub price: Option<Price>,
    /// The request's fields whose cost its prices cover.
    pub price_includes: Vec<String>,
    /// The fee for one call of each tool that it runs itself.
    pub tool_prices: IndexMap<String, Usd>,
    /// The models that callers may ask it for.
    pub models: IndexMap<Arc<str>, Model>,
    /// The model that it is asked for unless the caller names one of those.
    pub default_model: Option<Arc<str>>,
    /// Its largest answer, if the policy says.
    pub max_output_tokens: Option<u64>,
    /// The position of the agent that takes over when a budget cannot pay for this one.
    pub cheaper: Option<usize>,
    /// How its tokens are got.
    pub oauth: Option<Oauth>,
    /// What happens when what it offers changes.
    pub pin: PinMode,
    /// Its cache, for the skills that have none of their own.
    pub cache: Option<CacheSection>,
    /// Changes with any setting that could change its cached answers.
    pub answers_fingerprint: String,
    /// How its conversations are kept within its context.
    pub context: Option<ContextSection>,
    /// How long to wait for it.
    pub timeouts: Timeouts,
}

impl Agent {
    /// Its name.
    pub fn name(&self) -> &Arc<str> {
        &self.account.scope.name
    }

    /// What the policy says of one of its skills.
    pub fn terms_of(&self, skill: Option<&str>) -> Option<&Terms> {
        self.terms.get(skill?)
    }

    pub(crate) fn has_step_at(&self, agent: &str) -> bool {
        let mut targets = self.workflow.iter().flat_map(|workflow| workflow.targets());
        targets.any(|target| target.split('/').next() == Some(agent))
    }

    /// Whether a call to `skill` is safe to run twice.
    pub fn is_idempotent_at(&self, skill: Option<&str>) -> bool {
        self.terms_of(skill).and_then(|terms| terms.is_idempotent).unwrap_or(self.is_idempotent)
    }

    /// The entry of `model` or, for a call that names none, of the model that would take it.
    fn model(&self, model: Option<&str>) -> Option<&Model> {
        match model.or(self.default_model.as_deref()) {
            Some(name) => self.models.get(name),
            None => self.models.values().next(),
        }
    }

    /// The model that the agent is asked for when a request names none of its own.
    pub fn usual_model(&self) -> Option<&str> {
        self.default_model.as_ref().or(self.models.keys().next()).map(|name| &**name)
    }

    /// The policy's own price for a call to `skill` or `model`.
    pub(crate) fn stated_price(&self, skill: Option<&str>, model: Option<&str>) -> Option<Price> {
        let skills = || self.terms_of(skill).and_then(|terms| terms.price);
        self.model(model).and_then(|model| model.price).or_else(skills).or(self.price)
    }

    /// The name under which the price catalogue would have `model`.
    pub(crate) fn catalogue_name<'a>(&'a self, model: Option<&'a str>) -> Option<&'a str> {
        let own = self.model(model).and_then(|model| model.priced_as.as_deref());
        own.or(model).or(self.usual_model())
    }

    /// Whether the price of `model` covers what a request's `field` adds.
    pub fn price_includes(&self, field: &str, model: Option<&str>) -> bool {
        let own = self.model(model).into_iter().flat_map(|model| &model.price_includes);
        own.chain(&self.price_includes).any(|listed| listed == field)
    }

    /// The largest answer of `model`, if the policy says.
    pub fn max_output_of(&self, model: Option<&str>) -> Option<u64> {
        self.model(model).and_then(|model| model.max_output_tokens).or(self.max_output_tokens)
    }
}
