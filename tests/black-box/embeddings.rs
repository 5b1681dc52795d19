//! `/v1/embeddings`.

use crate::support::*;

const PATH: &str = "/v1/embeddings";

fn embedder() -> Agent {
    Agent::new(|_, wire| {
        let usage = json!({"prompt_tokens": 400, "total_tokens": 400});
        wire.reply(200, "", json!({"data": [{"index": 0, "embedding": [0.5]}], "usage": usage}));
    })
}

#[test]
fn embeddings_are_passed_on_charged_and_held_to_a_budget() {
    let agent = embedder();
    let models = format!("{PRICE}, models: {{small: {{}}}}");
    let usher = Usher::start(&simple(&agent, "budget: {usd: 0.8, per: day}", &models));
    let embed = |model: &str| {
        usher.send(PATH, &json!({"model": model, "input": [[1, 2], [3]], "dimensions": 1}))
    };
    for name in ["echo", "small"] {
        let reply = embed(name).ok();
        assert_eq!(reply.json()["data"][0]["embedding"], json!([0.5]));
        assert_eq!(reply.header("x-usher-cost-usd"), "0.4");
        let sent = agent.last_call();
        assert_eq!(sent.path, PATH);
        assert_eq!(sent.json(), json!({"model": "small", "input": [[1, 2], [3]], "dimensions": 1}));
    }
    embed("echo").error(402, "budget_exceeded");
    assert_eq!(each(&usher.calls().into(), "model"), json!(["small", "small"]));
}

#[test]
fn embeddings_are_never_routed_and_no_other_agent_stands_in() {
    let (agent, (_port, down)) = (embedder(), closed_url());
    let out = format!(
        "  vectors: {{openai: {{url: '{down}'}}, fallback: spare}}\nrouting: {{fallback: spare}}"
    );
    let usher = Usher::start(&cast(&agent, &["spare"], &out));
    let embed = |model: &str| usher.send(PATH, &json!({"model": model, "input": "a"}));
    assert!(embed("auto").error(400, "invalid_request").contains("name an agent"));
    assert!(embed("vector").error(404, "not_found").contains("`vectors`"));
    embed("vectors").error(502, "agent_unreachable");
    assert!(agent.calls().is_empty());
}
