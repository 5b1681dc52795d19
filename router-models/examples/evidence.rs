//! Prints what the router's confidence is computed from, for `bench/calibrate.py`.
//!
//! Each line of its input is a policy and some cases, as `{"skills", "cases"}`, where a case is a
//! list of user turns. Each line of its output has that policy's decisions, with their evidence.

use std::error::Error;
use std::io::BufRead;

use futures_util::{StreamExt, TryStreamExt, stream};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};
use usher_router::{AgentSkills, Query, RouteError, Router, RoutingConfig, Setup, SkillConfig};

const CASES_AT_ONCE: usize = 8;

#[derive(Deserialize)]
struct Job {
    skills: Vec<Skill>,
    cases: Vec<Vec<String>>,
    #[serde(default)]
    routing: RoutingConfig,
}

#[derive(Deserialize)]
struct Skill {
    agent: String,
    skill: String,
    #[serde(flatten)]
    config: SkillConfig,
}

fn agents(skills: Vec<Skill>) -> Vec<AgentSkills> {
    let mut agents = IndexMap::<String, AgentSkills>::new();
    for Skill { agent, skill, config } in skills {
        let named = AgentSkills { name: agent.clone(), ..AgentSkills::default() };
        agents.entry(agent).or_insert(named).skills.insert(skill, config);
    }
    agents.into_values().collect()
}

async fn decide(router: &Router, turns: &Vec<String>) -> Result<Value, RouteError> {
    let decision = router.route(&Query::new(turns)).await?;
    let features = decision.candidates.first().map(|best| best.evidence.features());
    Ok(json!({"decision": decision.with_triggers(), "features": features}))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let cache = tempfile::tempdir()?;
    let mut previous = None;
    for line in std::io::stdin().lock().lines() {
        let Job { skills, cases, routing } = serde_json::from_str(&line?)?;
        let setup = Setup {
            previous: previous.as_ref(),
            cache_folder: Some(cache.path()),
            is_patient: true,
            ..Setup::default()
        };
        let router = Router::build(&routing, &agents(skills), &setup)?;
        let decisions = stream::iter(&cases).map(|turns| decide(&router, turns));
        let decisions: Vec<Value> = decisions.buffered(CASES_AT_ONCE).try_collect().await?;
        println!("{}", Value::from(decisions));
        previous = Some(router);
    }
    Ok(())
}
