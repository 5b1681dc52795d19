//! Which agent gets a request, with the real model.

use std::fs;

use crate::support::*;

#[test]
fn the_first_stage_that_decides_wins() {
    let agent = Agent::ok();
    let usher = Usher::start(&shop(
        &agent,
        "rules: [{name: invoices, regex: 'INV-\\d+', to: travel}]\n  fallback: billing",
    ));
    let route =
        |model: &str, text| usher.chat(&ask_with(text, json!({"model": model}))).ok().route();
    assert_eq!(route("billing/refund", "INV-1"), "billing/refund by explicit");
    assert_eq!(route("PDF&退款", "INV-1"), "PDF%26%E9%80%80%E6%AC%BE by explicit");
    assert_eq!(route("auto", "I was charged twice on INV-1"), "travel by rule");
    assert_eq!(route("openai/gpt-5", "I got charged twice!"), "billing/refund by similarity");
    assert_eq!(route("auto", "You billed my card two times"), "billing/refund by classifier");
    assert_eq!(route("auto", "How tall do giraffes grow?"), "billing by fallback");
    let unknown = usher.chat(&ask_with("hi", json!({"model": "billing/refnud"})));
    assert!(unknown.error(404, "not_found").contains("did you mean `refund`"));
}

#[test]
fn rules_match_on_keywords_callers_and_headers_in_file_order() {
    let agent = Agent::ok();
    let rules = "rules:
    - {caller: batch, keywords: [urgent], to: travel/flights}
    - {header: {X-Desk: travel}, to: travel}
    - {name: refunds, keywords: [refund, 退款, VPN], to: billing/refund}";
    let usher = Usher::start(&shop(&agent, rules));
    for text in ["我想申请退款", "A REFUND, urgent", "我的vpn坏了"] {
        let reply = usher.say(text).ok();
        assert_eq!(
            (reply.route().as_str(), reply.header("x-usher-rule")),
            ("billing/refund by rule", "refunds")
        );
    }
    assert_eq!(usher.chat_as("batch-key", &ask("urgent refund")).route(), "travel/flights by rule");
    let with_header = usher
        .post("/v1/chat/completions")
        .bearer_auth(KEY)
        .header("x-desk", "travel")
        .json(&ask("refund"));
    assert_eq!(Reply::from(with_header).route(), "travel by rule");
    assert_ne!(usher.say("nonrefundable").header("x-usher-stage"), "rule");
}

#[test]
fn off_topic_text_gets_no_route_and_the_nearest_candidates() {
    let agent = Agent::ok();
    let usher = Usher::start(&shop(&agent, "threshold: 0.75"));
    for text in ["I want my sandwich toasted", "Book me a haircut", "Who wrote Hamlet?", ""] {
        let reply = usher.say(text);
        reply.error(422, "no_route");
        let nearest = &reply.json()["error"]["candidates"][0];
        assert!(
            nearest["score"].as_f64().unwrap() < 0.4 && nearest["similarity"].is_number(),
            "{nearest}"
        );
    }
    assert!(agent.calls().is_empty());
}

#[test]
fn the_route_endpoint_and_command_agree_and_forward_nothing() {
    let agent = Agent::ok();
    let usher = Usher::start(&shop(&agent, "threshold: 0.75"));
    let requests = [
        ask("Book a flight to Paris for me"),
        json!({"text": "I was charged twice"}),
        json!({"text": "Sing a song"}),
    ];
    let input = format!("\u{feff}{}\r\n\r\n{}\n{}", requests[0], requests[1], requests[2]);
    let printed = usher.run_with(&["route", "--jsonl"], &input);
    let decisions: Vec<Value> =
        printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();

    assert_eq!(
        decisions.iter().map(|decision| decision["skill"].clone()).collect::<Value>(),
        json!(["flights", "refund", null])
    );
    for (request, decision) in requests.iter().zip(&decisions) {
        let mut for_callers = decision.clone();
        assert!(for_callers.as_object_mut().unwrap().remove("read").is_some());
        for candidate in for_callers["candidates"].as_array_mut().unwrap() {
            assert!(candidate.as_object_mut().unwrap().remove("nearest_trigger").is_some());
        }
        assert_eq!(
            Reply::from(usher.post("/v1/route").bearer_auth(KEY).json(request)).ok().json(),
            for_callers
        );
        assert_eq!(decision["candidates"].as_array().unwrap().len(), 2);
    }
    assert!(agent.calls().is_empty());

    let explained = usher.run(&["route", "I got charged twice!"]);
    for part in ["billing/refund", "similarity", "\"I was charged twice\"", "travel/flights"] {
        assert!(explained.contains(part), "{explained}");
    }
    let broken = usher.output(&["route", "--jsonl"], "{\"text\": \"hi\"}\n{\"txet\": 1}\n");
    assert!(!broken.status.success() && String::from_utf8_lossy(&broken.stderr).contains("line 2"));
}

#[test]
fn a_question_beside_a_paste_routes_as_the_question_does() {
    let agent = Agent::ok();
    let usher = Usher::start(&shop(&agent, "threshold: 0.75"));
    let log: String = (0..3500)
        .map(|n| {
            format!("2026-12-25 10:00:{:02} ERROR flight booking {n} failed: no seat\n", n % 60)
        })
        .collect();
    for question in ["You billed my card two times", "How tall do giraffes grow?"] {
        let alone = usher.say(question);
        for text in [format!("{question}\n{log}"), format!("{log}\n{question}")] {
            let reply = usher.say(&text);
            assert_eq!(
                (reply.route(), reply.header("x-usher-score")),
                (alone.route(), alone.header("x-usher-score"))
            );
            assert_eq!(reply.header("x-usher-trimmed"), "true");
        }
    }
    assert!(agent.last_call().body.len() > log.len());

    let boilerplate = "<environment_details>\nThe editor has three open tabs.\nThe current mode is plan.\n</environment_details>";
    let parts = ["You billed my card two times", boilerplate]
        .map(|text| json!({"type": "text", "text": text}));
    assert_eq!(
        usher.chat(&json!({"messages": [{"role": "user", "content": parts}]})).route(),
        "billing/refund by classifier"
    );
}

#[test]
fn pictures_and_tools_go_only_to_agents_that_accept_them() {
    let agent = Agent::ok();
    let url = agent.url();
    let usher = Usher::start(&format!(
        "callers: {{app: {{key: {KEY}}}}}
agents:
  plain:
    openai: {{url: '{url}'}}
    accepts: {{images: false, tools: false}}
    skills: {{plants: {{triggers: [What plant is this?]}}}}
  seeing:
    openai: {{url: '{url}'}}
    skills: {{garden: {{triggers: [Identify a flower or a tree]}}}}"
    ));
    let question = "What plant is this?";
    assert_eq!(
        usher.chat(&ask_with(question, json!({"tools": []}))).header("x-usher-agent"),
        "plain"
    );
    let with_tools = ask_with(question, json!({"tools": [{"type": "function"}]}));
    let mut with_picture = talk(&["", question]);
    with_picture["messages"][0]["content"] =
        json!([{"type": "image_url", "image_url": {"url": "data:,"}}]);
    for mut request in [with_tools, with_picture] {
        assert_eq!(usher.chat(&request).ok().header("x-usher-agent"), "seeing");
        request["model"] = json!("plain");
        assert!(usher.chat(&request).error(400, "invalid_request").contains("does not accept"));
    }
}

#[test]
fn a_model_on_disk_needs_no_network_and_damaged_vectors_are_rebuilt() {
    let (agent, hub) = (Agent::ok(), Agent::new(|_, wire| wire.reply(500, "", "")));
    let policy = shop(&agent, "threshold: 0.75");
    let expected = Project::new(&policy).json(&["route", "I got charged twice!"]);

    let offline = Project::new(&policy).with_variable("HF_ENDPOINT", &hub.url());
    assert_eq!(offline.json(&["route", "I got charged twice!"]), expected);
    for file in fs::read_dir(offline.path("usher.db.state/vectors")).unwrap() {
        let path = file.unwrap().path();
        let mut bytes = fs::read(&path).unwrap();
        bytes[100..400].fill(0x3f);
        fs::write(path, bytes).unwrap();
    }
    assert_eq!(offline.json(&["route", "I got charged twice!"]), expected);
    assert!(hub.calls().is_empty());
}

#[test]
fn a_model_that_cannot_be_had_or_run_is_refused_with_the_cause() {
    let (agent, hub) = (Agent::ok(), Agent::new(|_, wire| wire.reply(404, "", "")));
    let isolated = |policy: &str| {
        let project = Project::new(policy)
            .with_variable("HF_HUB_CACHE", "hub")
            .with_variable("HF_HUB_OFFLINE", "0");
        project.with_variable("HF_ENDPOINT", &hub.url()).with_variable("HF_TOKEN", "hub-token")
    };
    isolated(&simple(&agent, "", "")).run(&["check"]);
    assert!(hub.calls().is_empty(), "a policy with nothing to embed needs no model");

    assert!(isolated(&shop(&agent, "model: no/such")).fail(&["check"]).contains("404"));
    assert_eq!(hub.last_call().headers["authorization"], "Bearer hub-token");
    let offline = isolated(&shop(&agent, "model: no/such")).with_variable("HF_HUB_OFFLINE", "1");
    assert!(offline.fail(&["check"]).contains("HF_HUB_OFFLINE"));

    let foreign = isolated(&shop(&agent, "model: ./mpnet"));
    foreign.write("mpnet/config.json", r#"{"model_type": "mpnet"}"#);
    assert!(foreign.fail(&["check"]).contains("model_type is \"mpnet\""));
}

#[test]
fn rules_are_served_while_a_large_policy_is_embedded() {
    let agent = Agent::ok();
    let skill = |number| {
        let triggers = Vec::from_iter((0..1000).map(|own| format!("{number}{own:03}")));
        (format!("s{number}"), json!({"triggers": triggers}))
    };
    let mut skills = Value::Object((0..10).map(skill).collect());
    skills["refund"] = json!({"triggers": ["I want my money back"]});
    let policy = simple(&agent, "", &format!("skills: {skills}"));
    let rules = "routing: {rules: [{keywords: [invoice], to: echo}]}";
    let usher = Usher::start(&format!("{}\n{rules}", policy.split("routing:").next().unwrap()));
    assert_eq!(usher.say("an invoice").ok().route(), "echo by rule");
    let by_meaning = usher.say("I want my money back");
    assert!(by_meaning.error(503, "unavailable").contains("still embedding"));
    assert!(usher.get("/readyz").error(503, "unavailable").contains("still being embedded"));
    assert_eq!(usher.read("overview")["is_indexing"], true);

    eventually(|| usher.get("/readyz").status == 200);
    assert_eq!(usher.say("I want my money back").ok().route(), "echo/refund by similarity");
    assert_eq!(usher.logged("the model is ready", 1).len(), 1);
    // The multilingual model now has all the triggers to embed.
    usher.say("Ich möchte bitte mein Geld zurück").error(503, "unavailable");
    usher.get("/readyz").ok();
}
