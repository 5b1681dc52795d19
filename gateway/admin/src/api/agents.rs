//! What each agent can do, and how it is doing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Json};
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::timeout;
use usher_agents::pool::{Endpoint, Standing};
use usher_ledger::LedgerStore;
use usher_ledger::report::{Dimension, Figures, Report, Selection};
use usher_ledger::requests::endings::{self, AgentEndings};
use usher_ledger::totals::{Totals, bucket_of};
use usher_pipeline::Services;
use usher_policies::workflow::Workflow;
use usher_policies::{Operator, Policy, Role, Spend, Usd, Window};
use usher_router::SkillConfig;
use usher_store::time::ago_ms;
use usher_telemetry::LastError;
use utoipa::ToSchema;

use super::{Answer, State};

const SHOWN_TRIGGERS: usize = 5;
const HISTORY_WAIT: Duration = Duration::from_secs(10);

#[derive(Serialize, ToSchema)]
pub(super) struct Agents {
    agents: Vec<ListedAgent>,
}

#[derive(Serialize, ToSchema)]
struct ListedAgent {
    name: Arc<str>,
    /// `openai`, `a2a`, `mcp` or `workflow`.
    protocol: &'static str,
    /// That of its first endpoint.
    origin: String,
    /// That of its best endpoint.
    health: &'static str,
    endpoints: Vec<ListedEndpoint>,
    /// Each version's share of new conversations. Empty if every endpoint counts the same.
    weights: BTreeMap<String, u32>,
    /// Calls that are waiting for an endpoint.
    queued: usize,
    fallback: Option<Arc<str>>,
    /// Whether it was registered at run time, and is not in the policy.
    registered: bool,
    /// How long it stays with no heartbeat, if it has a lease.
    lease_seconds: Option<f64>,
    /// An MCP server's tools. Those that take routed text are among `skills` too.
    tools: Vec<ListedTool>,
    price: Option<String>,
    limits: String,
    in_flight: i64,
    /// The share of its requests that it served, from 0 to 1, in the last 24 hours. Those that were refused
    /// play no part. Null if it had none.
    success_rate: Option<f64>,
    /// How those requests ended for their callers. Null, like `last_day`, if the store does not answer.
    requests: Option<AgentEndings>,
    /// When those 24 hours began.
    #[schema(value_type = String, format = DateTime)]
    since: Timestamp,
    last_day: Option<Figures>,
    last_error: Option<LastError>,
    skills: Vec<ListedSkill>,
    workflow: Option<ListedWorkflow>,
}

#[derive(Serialize, ToSchema)]
struct ListedWorkflow {
    steps: Vec<ListedStep>,
    /// Of its steps, which are also in their own agents' figures. Null if one of them had no price.
    #[schema(value_type = Option<String>)]
    last_day_cost_usd: Option<Usd>,
}

#[derive(Serialize, ToSchema)]
struct ListedStep {
    name: String,
    /// Empty for an approval.
    agents: Vec<String>,
    needs: Vec<String>,
}

impl ListedWorkflow {
    fn new(workflow: &Workflow, last_day: Option<&Spend>) -> Self {
        let steps = workflow.steps.iter().map(|(name, step)| ListedStep {
            name: name.clone(),
            agents: step.agents.clone(),
            needs: step.needs.clone(),
        });
        Self { steps: steps.collect(), last_day_cost_usd: last_day.map(|spend| spend.usd) }
    }
}

#[derive(Serialize, ToSchema)]
struct ListedEndpoint {
    /// The scheme, host and port of its URL, or `stdio`.
    origin: String,
    /// The one that the policy gives it, or else the one that it reports.
    version: Option<String>,
    /// `healthy`; `unknown`, until its first call or probe; `failing`, but still in use; `resting`, and
    /// so the last resort; `out`; or `unsupported`, for its version.
    health: &'static str,
    /// What last went wrong, unless it is healthy.
    problem: Option<String>,
    in_flight: u32,
    max_concurrent: Option<u32>,
}

impl From<&Endpoint> for ListedEndpoint {
    fn from(endpoint: &Endpoint) -> Self {
        let (standing, problem) = endpoint.health.standing();
        let config = &endpoint.config;
        let reported = || endpoint.health.manifest()?.version.clone();
        Self {
            origin: config.backend.origin(),
            version: config.version.as_deref().map(str::to_owned).or_else(reported),
            health: standing.name(),
            problem,
            in_flight: endpoint.in_flight(),
            max_concurrent: config.max_concurrent,
        }
    }
}

#[derive(Serialize, ToSchema)]
struct ListedTool {
    name: Arc<str>,
    /// Its name at `/mcp`.
    public_name: String,
}

#[derive(Serialize, ToSchema)]
struct ListedSkill {
    name: String,
    description: Option<String>,
    /// How many it has.
    triggers: usize,
    /// The first few. The read-only role gets none, since a trigger may have been a user's message.
    examples: Vec<String>,
}

fn describe((name, skill): (&String, &SkillConfig), role: Role) -> ListedSkill {
    let shown = if role == Role::Admin { SHOWN_TRIGGERS } else { 0 };
    ListedSkill {
        name: name.clone(),
        description: skill.description.clone(),
        triggers: skill.triggers.len(),
        examples: skill.triggers.iter().take(shown).cloned().collect(),
    }
}

/// What the store has on the agents' recent work.
struct History {
    totals: HashMap<String, Totals>,
    endings: HashMap<String, AgentEndings>,
    /// The spend of those whose steps all had a price.
    workflows: HashMap<Arc<str>, Spend>,
}

impl History {
    async fn read(services: &Services, policy: &Policy, start: Timestamp) -> anyhow::Result<Self> {
        let store = &services.store;
        let window = Window { start, ..Window::FOREVER };
        let totals_by = async |by| -> anyhow::Result<HashMap<String, Totals>> {
            let selection =
                Selection { window, zone: policy.timezone.clone(), filters: Vec::new() };
            let rows = Report::build(store, &[by], selection).await?.rows;
            Ok(rows.into_iter().map(|(names, totals)| (names.concat(), totals)).collect())
        };
        let stages = totals_by(Dimension::Stage).await?;
        let is_priced = |name: &str| {
            stages.get(&format!("workflow/{name}")).is_none_or(|totals| totals.unpriced == 0)
        };
        let (names, windows): (Vec<_>, _) = policy
            .agents
            .iter()
            .filter(|agent| agent.workflow.is_some() && is_priced(agent.name()))
            .map(|agent| (Arc::clone(agent.name()), (agent.account.scope.clone(), window)))
            .unzip();
        Ok(Self {
            totals: totals_by(Dimension::Agent).await?,
            endings: endings::by_agent(store, start.as_millisecond()).await?,
            workflows: names.into_iter().zip(store.spent(windows).await?).collect(),
        })
    }

    fn endings(&self, agent: &str) -> AgentEndings {
        self.endings.get(agent).copied().unwrap_or_default()
    }

    fn figures(&self, agent: &str) -> Figures {
        self.totals.get(agent).unwrap_or(&Totals::default()).into()
    }
}

/// The agents of the policy in force, and those that are registered
#[utoipa::path(get, path = "/api/agents", operation_id = "list_agents", tag = "agents", responses((status = OK, body = Agents)))]
pub(super) async fn list(admin: State, Extension(operator): Extension<Operator>) -> Answer<Agents> {
    admin.catch_up().await;
    let snapshot = admin.services.snapshot();
    let policy = &snapshot.policy;
    let start = Timestamp::from_millisecond(bucket_of(ago_ms(Duration::from_hours(24))))
        .unwrap_or_default();
    // Health is wanted most during an outage, of the store too.
    let reading = admin
        .services
        .is_store_up()
        .then(|| History::read(&admin.services, &snapshot.policy, start));
    let history = match reading {
        Some(reading) => timeout(HISTORY_WAIT, reading).await.ok().and_then(Result::ok),
        None => None,
    };
    let history = history.as_ref();

    let agents = policy.agents.iter().zip(&snapshot.skills).zip(&snapshot.pools).map(
        |((agent, routed), pool)| {
            let tools =
                snapshot.toolbox.tools.iter().filter(|(_, tool)| tool.agent == *agent.name());
            let standings = pool.endpoints().iter().map(|endpoint| endpoint.health.standing().0);
            let health = admin.services.metrics.agent(&routed.name);
            let requests = history.map(|history| history.endings(&routed.name));
            ListedAgent {
                name: Arc::clone(agent.name()),
                protocol: agent.protocol.key(),
                origin: pool
                    .endpoints()
                    .first()
                    .map(|first| first.config.backend.origin())
                    .unwrap_or_default(),
                health: standings.min().unwrap_or(Standing::Healthy).name(),
                endpoints: pool.endpoints().iter().map(Into::into).collect(),
                weights: agent.pool.weights.clone().into_iter().collect(),
                queued: pool.queued(),
                fallback: agent.fallback.map(|index| Arc::clone(policy.agents[index].name())),
                registered: agent.is_registered,
                lease_seconds: admin
                    .services
                    .registry
                    .time_left(agent.name())
                    .filter(|_| agent.is_registered)
                    .map(|left| left.as_secs_f64()),
                tools: tools
                    .map(|(key, tool)| ListedTool {
                        name: Arc::clone(&tool.name),
                        public_name: key.clone(),
                    })
                    .collect(),
                price: snapshot
                    .tariff(agent, None, agent.usual_model())
                    .price_at(0)
                    .filter(|_| agent.workflow.is_none())
                    .map(|price| price.to_string()),
                workflow: agent.workflow.as_ref().map(|steps| {
                    ListedWorkflow::new(
                        steps,
                        history.and_then(|history| history.workflows.get(agent.name())),
                    )
                }),
                limits: agent.account.limits.to_string(),
                in_flight: health.as_ref().map_or(0, |health| health.in_flight()),
                success_rate: requests.and_then(AgentEndings::success_rate),
                requests,
                since: start,
                last_day: history.map(|history| history.figures(&routed.name)),
                last_error: health.and_then(|health| health.last_error()),
                skills: routed.skills.iter().map(|skill| describe(skill, operator.role)).collect(),
            }
        },
    );
    Ok(Json(Agents { agents: agents.collect() }))
}
