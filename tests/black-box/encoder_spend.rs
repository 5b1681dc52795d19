//! What a remote encoder costs is admitted, charged and in the ledger.

use crate::support::*;

const REFUND: &str = "I want my money back";
/// With the ten tokens that the endpoint reports for each text, a cent a text.
const CENT_A_TEXT: &str = "price: {input_per_million: 1000}";

/// Gives each word a random vector, and reports `tokens` for each text.
fn encoder(tokens: Option<usize>) -> Agent {
    let vector = |text: &Value| {
        let mut sum = vec![0.0; 48];
        for word in text.as_str().unwrap().split(' ') {
            let seed =
                word.bytes().fold(7_u64, |seed, byte| seed.wrapping_mul(257) + u64::from(byte));
            let mut random = fastrand::Rng::with_seed(seed);
            sum.iter_mut().for_each(|value| *value += random.f32() - 0.5);
        }
        json!({"embedding": sum})
    };
    Agent::new(move |call, wire| {
        let texts = call.json()["input"].as_array().unwrap().clone();
        if texts == ["refuse"] {
            return wire.reply(429, "", "");
        }
        let usage = tokens.map(|tokens| json!({"total_tokens": tokens * texts.len()}));
        wire.reply(
            200,
            "",
            json!({"data": texts.iter().map(vector).collect::<Value>(), "usage": usage}),
        );
    })
}

struct World {
    usher: Usher,
    encoder: Agent,
    agents: Agent,
}

impl World {
    /// `billing`, the judge and the tool cost a dollar a call, and `faq` is free.
    fn new(encoder: Agent, price: &str, caller_keys: &str, more: &str) -> Self {
        let agents = Agent::ok();
        let url = agents.url();
        let usher = Usher::start(&format!(
            "callers:
  app: {{key: {KEY}, team: shop, {caller_keys}}}
  other: {{key: other-key}}
agents:
  billing: {{openai: {{url: '{url}'}}, price: {{per_call: 1}}, skills: {{refund: {{triggers: [{REFUND}]}}}}}}
  faq: {{openai: {{url: '{url}'}}, price: free}}
  judge: {{openai: {{url: '{url}'}}, price: {{per_call: 0.001}}}}
  docs: {{mcp: {{url: '{}'}}, price: {{per_call: 1}}}}
routing:
  engine: remote
  model: mini
  classifier: false
  remote: {{url: '{}', timeout: 1min, {price}}}
  rules: [{{keywords: hours, to: faq}}]
{more}",
            Agent::mcp(&["search"]).url(),
            encoder.url()
        ));
        Self { usher, encoder, agents }
    }

    /// The ledger's embeddings for one caller, oldest first.
    fn rows(&self, caller: &str) -> Vec<Value> {
        let is_wanted = |row: &Value| row["kind"] == "embedding" && row["caller"] == caller;
        self.usher.calls().into_iter().filter(is_wanted).collect()
    }

    /// Needs the encoder once, by each way in.
    fn use_every_front(&self, text: &str) -> [Reply; 5] {
        let usher = &self.usher;
        [
            usher.say(&format!("{text} now")),
            usher.post("/v1/route").bearer_auth(KEY).json(&ask(&format!("{text} soon"))).into(),
            usher.a2a("SendMessage", message(&format!("{text} today"), json!({}))),
            usher.call_tool("ask", json!({"message": format!("{text} please")})),
            usher.call_tool("find_tools", json!({"query": text})),
        ]
    }
}

#[test]
fn each_embedding_is_charged_to_the_caller_that_needed_it() {
    let world = World::new(encoder(Some(10)), CENT_A_TEXT, "budget: {usd: 100, per: lifetime}", "");
    let usher = &world.usher;
    let replies = world.use_every_front(REFUND).map(Reply::ok);
    assert_eq!(replies[0].header("x-usher-cost-usd"), "1.01");
    let rows = world.rows("app");
    assert_eq!(rows.len(), replies.len());
    for (row, reply) in rows.iter().zip(&replies) {
        assert_eq!(
            pick(row, ["agent", "model", "team", "input_tokens", "cost_usd", "estimated", "root"]),
            json!([
                "(encoder)",
                "mini",
                "shop",
                10,
                "0.01",
                false,
                reply.header("x-usher-request-id")
            ])
        );
    }
    // A text that was ranked before needs no call.
    assert_eq!(usher.say(&format!("{REFUND} now")).header("x-usher-cost-usd"), "1");
    assert_eq!(usher.read("budgets")["budgets"][0]["spent"], "4.05");

    let texts =
        |call: &_| serde_json::from_str::<Value>(call).unwrap()["input"].as_array().unwrap().len();
    let billed: usize =
        world.encoder.calls().iter().map(|call| 10 * texts(call.body.as_str())).sum();
    let by_agent = usher.json(&["usage", "--by", "agent"]);
    let row = by_agent["rows"].as_array().unwrap().iter().find(|row| row["agent"] == "(encoder)");
    assert_eq!(pick(row.unwrap(), ["requests", "input_tokens"]), json!([0, billed]));
}

#[test]
fn a_spent_caller_is_refused_before_any_embedding_and_before_the_judge() {
    // Each of these leaves enough for many embeddings, but not for an agent.
    let budgets = ["budget: {usd: 1.9, per: lifetime}", "per_user: {budget: {usd: 1.9, per: day}}"];
    for (price, budget) in [CENT_A_TEXT, ""].into_iter().zip(budgets) {
        let world = World::new(encoder(Some(10)), price, budget, "  judge: {agent: judge}");
        let usher = &world.usher;
        usher.say("an unclear text").error(422, "no_route");
        usher.say(REFUND).ok();
        let before = (world.encoder.calls().len(), world.agents.calls().len());

        usher.say("an unclear text").error(402, "budget_exceeded");
        usher.chat_with(&[BACKGROUND], &ask("in the background")).error(402, "budget_exceeded");
        for reply in world.use_every_front(REFUND) {
            assert!(reply.text.contains("budget"), "{}", reply.text);
        }
        assert_eq!((world.encoder.calls().len(), world.agents.calls().len()), before);

        assert_eq!(usher.say("your opening hours").ok().route(), "faq by rule");
        assert_eq!(usher.chat(&to("faq", "hello")).ok().route(), "faq by explicit");
        usher.chat_as("other-key", &ask(&format!("{REFUND} too"))).ok();
    }
}

#[test]
fn embeddings_alone_cannot_pass_a_budget() {
    let keys = "budget: {usd: 0.1, per: lifetime}";
    let world = World::new(encoder(Some(10)), "price: {per_call: 0.01}", keys, "  fallback: faq");
    let usher = &world.usher;
    let statuses: Vec<u16> = std::thread::scope(|scope| {
        let say = |number| scope.spawn(move || usher.say(&format!("text {number}")).status);
        let calls: Vec<_> = (0..30).map(say).collect();
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    });
    let count = |wanted| statuses.iter().filter(|status| **status == wanted).count();
    assert_eq!((count(200), count(402), world.rows("app").len()), (10, 20, 10));
}

#[test]
fn an_unpriced_encoder_has_rows_of_unknown_cost_and_missing_usage_is_estimated() {
    let world = World::new(encoder(None), "", "budget: {usd: 100, per: lifetime}", "");
    assert!(world.usher.log_text().contains("the encoder has no price"));
    world.usher.say(REFUND).ok();
    world.usher.say("refuse").error(503, "unavailable");
    let rows = Value::from(world.rows("app"));
    assert_eq!(each(&rows, "cost_usd"), json!([null, null]));
    assert_eq!(pick(&rows[0], ["outcome", "estimated"]), json!(["ok", true]));
    assert!(rows[0]["input_tokens"].as_u64().unwrap() > 0);
    assert_eq!(pick(&rows[1], ["outcome", "input_tokens"]), json!(["refused", 0]));
}

#[test]
fn triggers_the_playground_and_replay_are_the_gateways_own_spend() {
    let more = format!("budget: {{usd: 100, per: lifetime}}{RECORDING}");
    let world = World::new(encoder(Some(10)), CENT_A_TEXT, "", &more);
    let usher = &world.usher;
    let own =
        || (world.rows("(gateway)").len(), usher.read("budgets")["budgets"][0]["spent"].clone());
    assert_eq!(own(), (1, json!("0.01")));

    usher.api("POST route", json!({"text": "a trial", "caller": "app"})).ok();
    assert_eq!(own(), (2, json!("0.02")));
    let trigger = json!({"agent": "billing", "skill": "refund", "text": "Refund me"});
    usher.api("POST policy/triggers", trigger).ok();
    assert_eq!(own(), (3, json!("0.03")));

    usher.listed(&usher.say(REFUND).ok());
    let draft = usher.edited("keywords: hours", "keywords: times");
    usher.api("POST policy/replay", json!({"text": draft["text"]})).ok();
    assert_eq!(own(), (4, json!("1.05")));
    assert_eq!((world.encoder.calls().len(), world.rows("app").len()), (5, 1));
}

#[test]
fn a_wrong_price_is_a_mistake_at_its_line() {
    for (price, cause) in [
        ("cheap", "`free`"),
        ("{output_per_million: 1}", "give `input_per_million`"),
        ("{input_per_million: 0.00000002}", "implausible"),
    ] {
        let url = encoder(None).url();
        let remote =
            format!("engine: remote\n  model: m\n  remote: {{url: '{url}', price: {price}}}");
        let printed = Project::new(&shop(&Agent::ok(), &remote)).fail(&["check"]);
        assert!(printed.contains("routing.remote.price") && printed.contains(cause), "{printed}");
    }
}
