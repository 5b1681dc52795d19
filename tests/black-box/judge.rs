//! A language model settles what the other stages are unsure of.

use rustix::process::Signal;

use crate::support::*;

/// Answers with whatever follows "say " in the request.
fn parrot() -> Agent {
    Agent::new(|call, wire| {
        match call.json()["messages"][1]["content"].as_str().unwrap().rsplit("say ").next().unwrap()
        {
            "nothing" => wire.wait_for_hangup(),
            "an error" => wire.reply(500, "", ""),
            answer => wire.reply(200, "", completion(answer, usage(100, 1))),
        }
    })
}

fn judged(agent: &Agent, judge: &Agent, caller_keys: &str) -> String {
    let arbiter = format!(
        "agents:\n  arbiter: {{openai: {{url: '{}'}}, price: {{per_call: 0.01}}}}\n",
        judge.url()
    );
    shop(agent, "judge: {agent: arbiter, timeout: 1s}")
        .replace("    openai:", "    price: {per_call: 1}\n    openai:")
        .replace("agents:\n", &arbiter)
        .replace(KEY, &format!("{KEY}, agents: [billing, travel], {caller_keys}"))
}

#[test]
fn the_judges_choice_is_followed_charged_and_remembered() {
    let (agent, judge) = (Agent::ok(), parrot());
    let usher = Usher::start(&judged(&agent, &judge, "rate: {concurrent: 1}"));
    usher.say("I was charged twice").ok();
    assert!(judge.calls().is_empty());

    let text = "Giraffes are tall, so say travel";
    let reply = usher.say(text).ok();
    assert_eq!(
        (reply.route().as_str(), reply.header("x-usher-cost-usd")),
        ("travel/flights by judge", "1.01")
    );
    assert!(judge.last_call().body.contains("Refunds and disputed charges"));
    let call = &usher.calls()[1];
    assert_eq!(
        [&call["kind"], &call["agent"], &call["root"]],
        ["judge", "arbiter", reply.header("x-usher-request-id")]
    );
    assert_eq!(
        (&usher.total()["requests"], &usher.total()["cost_usd"]),
        (&json!(2), &json!("2.01"))
    );

    let usher = Usher::serve(usher.stop(Signal::KILL));
    assert_eq!(usher.chat(&talk(&[text, "yes please"])).route(), "travel/flights by conversation");
    assert_eq!(judge.calls().len(), 1);
}

#[test]
fn a_judge_that_is_late_broken_or_off_the_list_decides_nothing() {
    let (agent, judge) = (Agent::ok(), parrot());
    let usher = Usher::start(&judged(&agent, &judge, ""));
    for answer in ["none", "7", "arbiter", "an error", "nothing"] {
        usher.say(&format!("Giraffes are tall, so say {answer}")).error(422, "no_route");
    }
    assert_eq!((agent.calls().len(), &usher.total()["cost_usd"]), (0, &json!("0.04")));
}

#[test]
fn the_judge_spends_the_callers_budget_and_stops_with_it() {
    let (agent, judge) = (Agent::ok(), parrot());
    let usher = Usher::start(&judged(&agent, &judge, "budget: {usd: 0.02, per: lifetime}"));
    for _ in 0..4 {
        usher.say("Giraffes are tall, so say none").error(422, "no_route");
    }
    assert_eq!(judge.calls().len(), 2);
}

#[test]
fn a_judge_that_reasons_before_it_answers_has_room_to() {
    let judge = Agent::new(|call, wire| {
        let has_room = call.json()["max_tokens"].as_u64().unwrap() > 4000;
        wire.reply(200, "", completion(if has_room { "travel" } else { "" }, usage(100, 4001)));
    });
    let usher = Usher::start(&judged(&Agent::ok(), &judge, ""));
    assert_eq!(usher.say("Giraffes are tall").ok().route(), "travel/flights by judge");
}

#[test]
fn a_judge_that_is_asked_again_is_charged_each_time() {
    let (agent, server) = (Agent::ok(), Agent::mcp(&["wipe"]));
    let judge = Agent::new(|call, wire| {
        let choice = if call.body.contains("files/wipe") { "files/wipe" } else { "travel" };
        wire.reply(200, "", completion(choice, usage(100, 1)));
    });
    let files = format!(
        "agents:\n  files: {{mcp: {{url: '{}'}}, skills: {{wipe: {{text_argument: text, \
         triggers: [Clear out the zoo records]}}}}}}\n",
        server.url()
    );
    let policy = judged(&agent, &judge, "tools: []").replacen("agents:\n", &files, 1);
    let usher = Usher::start(&policy.replace("[billing, travel]", "[billing, travel, files]"));
    let reply = usher.say("Giraffes are tall").ok();
    let asked = judge.calls().len();
    assert_eq!(usher.calls().iter().filter(|call| call["kind"] == "judge").count(), asked);
    assert_eq!(reply.header("x-usher-cost-usd"), format!("1.0{asked}"));
    assert_eq!(asked, 2);
}
