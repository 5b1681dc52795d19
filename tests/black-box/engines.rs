//! The `remote` engine, against the real model behind HTTP, and very large policies.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use usher_router::encoder::{Builtin, Encoder, ModelFiles};

use crate::support::*;

/// An embeddings endpoint, and the switch that breaks it.
fn endpoint(
    embed: impl Fn(&[&str]) -> Vec<Vec<f32>> + Send + Sync + 'static,
) -> (Agent, Arc<AtomicBool>) {
    let is_down = Arc::new(AtomicBool::new(false));
    let switch = Arc::clone(&is_down);
    let server = Agent::new(move |call, wire| {
        if is_down.load(Relaxed) {
            return wire.reply(503, "", &call.headers["authorization"]);
        }
        let request = call.json();
        let texts: Vec<&str> = request["input"]
            .as_array()
            .unwrap()
            .iter()
            .map(|text| text.as_str().unwrap())
            .collect();
        let data = embed(&texts)
            .into_iter()
            .enumerate()
            .rev()
            .map(|(index, vector)| json!({"index": index, "embedding": vector}));
        wire.reply(200, "", json!({"data": data.collect::<Value>()}));
    });
    (server, switch)
}

fn real_endpoint() -> (Agent, Arc<AtomicBool>) {
    let model = Builtin::load(
        &ModelFiles::find("sentence-transformers/all-MiniLM-L6-v2", Path::new("")).unwrap(),
    )
    .unwrap();
    endpoint(move |texts| {
        model.embed(texts).unwrap().into_iter().map(|embedding| embedding.meaning).collect()
    })
}

fn remote(server: &Agent) -> String {
    format!(
        "engine: remote\n  model: mini\n  remote: {{url: '{}', key: embed-secret, timeout: 1min}}",
        server.url()
    )
}

#[test]
fn a_remote_encoder_routes_and_its_outage_leaves_rules_and_the_fallback() {
    let (agent, (server, is_down)) = (Agent::ok(), real_endpoint());
    let routing = format!("{}\n  rules: [{{keywords: seat, to: travel}}]", remote(&server));
    let usher = Usher::start(&shop(&agent, &routing));
    assert_eq!(usher.say("I got charged twice!").route(), "billing/refund by similarity");
    assert_eq!(usher.say("You billed my card two times").route(), "billing/refund by classifier");
    usher.say("How tall do giraffes grow?").error(422, "no_route");
    assert_eq!(
        (server.last_call().path.as_str(), &server.last_call().json()["model"]),
        ("/v1/embeddings", &json!("mini"))
    );

    is_down.store(true, Relaxed);
    usher.say("I want a refund").error(503, "unavailable");
    assert_eq!(usher.say("a window seat").route(), "travel by rule");
    usher.reload(&shop(&agent, &format!("{routing}\n  fallback: travel")));
    assert_eq!(usher.say("I want a refund").route(), "travel by fallback");
    assert!(!usher.log_text().contains("embed-secret"));

    is_down.store(false, Relaxed);
    eventually(|| usher.say("I want a refund").header("x-usher-agent") == "billing");
}

#[test]
fn a_gateway_that_starts_in_an_outage_serves_rules_and_catches_up() {
    let (agent, (server, is_down)) = (Agent::ok(), real_endpoint());
    is_down.store(true, Relaxed);
    let usher = Usher::start(&shop(
        &agent,
        &format!("{}\n  rules: [{{keywords: seat, to: travel}}]", remote(&server)),
    ));
    assert_eq!(usher.say("a window seat").route(), "travel by rule");
    usher.say("I was charged twice").error(503, "unavailable");
    assert!(usher.fail(&["check"]).contains("503"));

    is_down.store(false, Relaxed);
    eventually(|| usher.say("I was charged twice").status == 200);
}

#[test]
fn a_missing_onnx_runtime_is_a_message() {
    let project = Project::new(&shop(&Agent::ok(), "engine: fastembed"))
        .with_variable("ORT_DYLIB_PATH", "/no/such/library.so");
    let remedy = if cfg!(feature = "onnx") { "needs ONNX Runtime" } else { "`--features onnx`" };
    assert!(project.fail(&["check"]).contains(remedy));
}

/// The real model would take a minute over this many triggers, so each word gets a random vector.
#[test]
fn a_policy_too_large_to_scan_still_finds_each_skill_and_only_allowed_ones() {
    let vector = |text: &&str| {
        let mut sum = vec![0.0; 48];
        for word in text.split(' ') {
            let mut random = fastrand::Rng::with_seed(
                word.bytes().fold(7, |seed, byte| seed.wrapping_mul(257) + u64::from(byte)),
            );
            sum.iter_mut().for_each(|value| *value += random.f32() - 0.5);
        }
        sum
    };
    let (agent, (server, _)) =
        (Agent::ok(), endpoint(move |texts| texts.iter().map(vector).collect()));
    let text = |skill: usize, variant: usize| {
        format!("alpha{skill} beta{skill} gamma{skill} variant{variant}")
    };
    let agent_of = |skills: std::ops::Range<usize>| {
        let skill = |skill| {
            (
                format!("s{skill}"),
                json!({"triggers": (0..10).map(|variant| text(skill, variant)).collect::<Value>()}),
            )
        };
        json!({"openai": {"url": agent.url()}, "skills": skills.map(skill).collect::<serde_json::Map<_, _>>()})
    };
    let agents = json!({"many": agent_of(0..1100), "few": agent_of(1100..1200)});
    let callers =
        format!("callers: {{app: {{key: {KEY}}}, limited: {{key: limited, agents: [many]}}}}");
    let usher =
        Usher::start(&format!("{callers}\nagents: {agents}\nrouting:\n  {}", remote(&server)));

    let found = (0..1200).step_by(12).filter(|skill| {
        usher.say(&text(*skill, 99)).header("x-usher-skill") == format!("s{skill}")
    });
    assert!(found.count() >= 97);
    assert!(!usher.chat_as("limited", &ask(&text(1150, 0))).text.contains("few"));
}
