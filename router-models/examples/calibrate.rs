//! Fits the weights of the classifier's confidence, and prints them for `semantic/confidence.rs`.
//!
//! Its argument is a folder of data sets, as docs/accuracy.md describes. Only their `valid` files
//! are read. Each set is used whole, and as many small policies with off-topic text mixed in, so
//! that one formula holds for policies of any size.

use std::error::Error;
use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use usher_router::{AgentSkills, Query, Router, RoutingConfig, Setup, SkillConfig};

const SETS: [&str; 3] = ["clinc150", "toole", "banking77"];
const SMALL_POLICIES: usize = 420;
/// A whole set counts as this many cases of small policies.
const WHOLE_SET_WEIGHT: f64 = 3000.0;

type Result<T> = std::result::Result<T, Box<dyn Error>>;
/// The features of a best candidate, whether it was right, and the weight of the case.
type Sample = ([f64; 5], bool, f64);

#[derive(Clone, Deserialize)]
struct Skill {
    agent: String,
    skill: String,
    description: Option<String>,
    triggers: Vec<String>,
}

#[derive(Deserialize)]
struct Case {
    text: String,
    skill: Option<String>,
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    fs::read_to_string(path)?.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

#[derive(Default)]
struct Sampler {
    previous: Option<Router>,
    samples: Vec<Sample>,
}

impl Sampler {
    async fn add(
        &mut self,
        skills: &[Skill],
        cases: &[&Case],
        weight: f64,
        cache: &Path,
    ) -> Result<()> {
        let config = |skill: &Skill| SkillConfig {
            description: skill.description.clone(),
            triggers: skill.triggers.clone(),
            ..SkillConfig::default()
        };
        let skills = skills.iter().map(|skill| (skill.skill.clone(), config(skill))).collect();
        let agents = [AgentSkills { name: "all".to_owned(), skills, ..AgentSkills::default() }];
        let routing = RoutingConfig {
            model: Some("sentence-transformers/all-MiniLM-L6-v2".to_owned()),
            ..RoutingConfig::default()
        };
        let setup = Setup {
            previous: self.previous.as_ref(),
            cache_folder: Some(cache),
            ..Setup::default()
        };
        let router = Router::build(&routing, &agents, &setup)?;
        for case in cases {
            let best = router.route(&Query::new(&case.text.as_str())).await?.candidates.remove(0);
            let is_right = best.target.skill.as_deref() == case.skill.as_deref();
            self.samples.push((best.evidence.features().map(f64::from), is_right, weight));
        }
        self.previous = Some(router);
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let folder = std::env::args().nth(1).ok_or("give the data folder")?;
    let load = |set| {
        let set = Path::new(&folder).join(set);
        Ok((read::<Skill>(&set.join("skills.jsonl"))?, read::<Case>(&set.join("valid.jsonl"))?))
    };
    let sets: Vec<_> = SETS.into_iter().map(load).collect::<Result<_>>()?;
    let (mut sampler, mut random, cache) =
        (Sampler::default(), fastrand::Rng::with_seed(1), tempfile::tempdir()?);

    for round in 0..SMALL_POLICIES {
        let (all_skills, cases) = &sets[[0, 1, 0, 1, 2][round % 5]];
        let (size, triggers) =
            ([1, 2, 3, 4, 5, 5, 10, 25][random.usize(..8)], [1, 2, 3, 3, 10][random.usize(..5)]);
        let mut skills = random.choose_multiple(all_skills.iter().cloned(), size);
        skills.iter_mut().for_each(|skill| {
            skill.triggers = random.choose_multiple(skill.triggers.clone(), triggers)
        });

        let is_of = |case: &Case, skill: &Skill| case.skill.as_ref() == Some(&skill.skill);
        let mut chosen = random.choose_multiple(
            cases.iter().filter(|case| skills.iter().any(|skill| is_of(case, skill))),
            40,
        );
        // Where every skill has an agent of its own, as in banking77, all are too close to be off topic.
        let is_far = |other: &&Skill| {
            round % 5 != 4 && skills.iter().all(|skill| skill.agent != other.agent)
        };
        let far: Vec<&Skill> = all_skills.iter().filter(is_far).collect();
        let off_topic = cases
            .iter()
            .filter(|case| case.skill.is_none() || far.iter().any(|skill| is_of(case, skill)));
        let share = chosen.len() / 4 + 1;
        chosen.extend(random.choose_multiple(off_topic, share));
        chosen.extend(
            random.choose_multiple(sets[0].1.iter().filter(|case| case.skill.is_none()), share),
        );
        sampler.add(&skills, &chosen, 1.0, cache.path()).await?;
    }
    for (skills, cases) in &sets {
        sampler
            .add(
                skills,
                &Vec::from_iter(cases),
                WHOLE_SET_WEIGHT / cases.len() as f64,
                cache.path(),
            )
            .await?;
    }
    println!("const WEIGHTS: [f32; 5] = {:.3?};", logistic_regression(&sampler.samples));
    Ok(())
}

/// Newton's method on one weight at a time.
fn logistic_regression(samples: &[Sample]) -> [f64; 5] {
    let mut weights = [0.0; 5];
    for index in (0..5).cycle().take(10_000) {
        let (mut slope, mut curvature) = (0.0, 0.0);
        for (features, is_right, weight) in samples {
            let odds: f64 =
                features.iter().zip(weights).map(|(feature, weight)| feature * weight).sum();
            let chance = 1.0 / (1.0 + (-odds).exp());
            slope += weight * (f64::from(*is_right) - chance) * features[index];
            curvature += weight * chance * (1.0 - chance) * features[index].powi(2);
        }
        weights[index] += slope / curvature;
    }
    weights
}
