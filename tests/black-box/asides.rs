//! A turn that a rule with `sticky: false` takes is no part of its conversation.

use crate::support::*;

const CONVERSATION: [(&str, &str); 1] = [("x-usher-conversation-id", "c")];
const TITLE: &str = "Name this chat: a flight to Oslo";
const RULES: &str = "routing:
  rules:
    - {name: flights, keywords: flight, to: travel}
    - {name: titles, keywords: name this chat, to: small, sticky: false}
";

/// Asks before it books, and books on any answer.
fn travel() -> Agent {
    Agent::a2a(false, |_, params, wire| {
        let task = match params["message"]["taskId"].is_string() {
            true => task("COMPLETED", "Booked"),
            false => task("INPUT_REQUIRED", "Shall I book?"),
        };
        wire.result(json!({"task": task}));
    })
}

fn start(small: &Agent, travel: &Agent, rules: &str) -> Usher {
    let more = format!("  travel: {{a2a: {{url: '{}'}}, price: free}}\n{rules}", travel.url());
    Usher::start(&(cast(small, &["small"], &more) + RECORDING))
}

fn told(travel: &Agent) -> Vec<Value> {
    let text = |params: &Value| {
        params["message"]["parts"].as_array().unwrap().last().unwrap()["text"].clone()
    };
    travel.asked("SendMessage").iter().map(text).collect()
}

#[test]
fn a_title_prompt_goes_to_its_rule_and_the_agents_question_still_waits() {
    let travel = travel();
    let usher = start(&Agent::wrapping(), &travel, RULES);
    let say = |model, text| usher.chat_with(&CONVERSATION, &to(model, text));
    assert_eq!(say("auto", "A flight to Oslo").content(), "Shall I book?");

    let titles = [say("auto", TITLE), say("travel", TITLE), say("small", TITLE)];
    assert_eq!(
        titles.each_ref().map(Reply::route),
        ["small by rule", "small by rule", "small by explicit"]
    );
    let background = usher.chat_with(&[CONVERSATION[0], BACKGROUND], &ask(TITLE)).accepted();
    usher.task_once(&background, "completed");
    let id = usher.listed(&titles[1])["id"].as_str().unwrap().to_owned();
    let again = usher.api(&format!("POST requests/{id}/resend"), json!({"confirm": true}));
    assert_eq!(again.ok().json()["status"], 200);

    assert_eq!(say("auto", "yes").content(), "Booked");
    assert_eq!(told(&travel), ["A flight to Oslo", "yes"]);
    let replay = usher.json(&["replay", "usher.yaml"]);
    assert_eq!(replay["changes"], json!([]));
}

#[test]
fn a_title_prompt_neither_gives_nor_ends_an_approval() {
    let agent = Agent::wrapping();
    let steps = flow(&["sign: {approval: 'Pay?'}", "pay: {needs: sign, agent: bank, input: paid}"]);
    let rule = "routing: {rules: [{header: {x-task: title}, to: small, sticky: false}]}";
    let usher = Usher::start(&cast(&agent, &["small", "bank"], &format!("{steps}{rule}")));
    assert_eq!(usher.chat_with(&CONVERSATION, &to("flow", "invoice")).content(), "Pay?");
    for model in ["auto", "flow"] {
        let title = usher.chat_with(&[CONVERSATION[0], ("x-task", "title")], &to(model, "yes"));
        assert_eq!(title.content(), "small(yes)");
    }
    assert!(agent.heard("bank").is_empty());
    assert_eq!(usher.chat_with(&CONVERSATION, &ask("approve")).content(), "bank(paid)");
}

#[test]
fn an_aside_neither_enters_a_kept_history_nor_moves_its_conversation() {
    let agent = Agent::wrapping();
    let rules = RULES.replace("travel", "chat");
    let usher = Usher::start(&cast(&agent, &["small", "chat"], &rules));
    let by_mcp =
        |text: &str| usher.call_tool("ask", json!({"message": text, "conversation_id": "m"}));
    let by_a2a = |text: &str| usher.a2a("SendMessage", message(text, json!({"contextId": "a"})));
    for say in [&by_mcp as &dyn Fn(&str) -> Reply, &by_a2a] {
        assert_eq!(say("A flight to Oslo").route(), "chat by rule");
        assert_eq!(say(TITLE).route(), "small by rule");
        assert_eq!(say("On Friday").route(), "chat by explicit");
        assert_eq!(
            each(&agent.last_call().json()["messages"], "content"),
            json!(["A flight to Oslo", "chat(A flight to Oslo)", "On Friday"])
        );
    }
}

#[test]
fn an_mcp_callers_aside_leaves_the_question_open() {
    let travel = travel();
    let usher = start(&Agent::wrapping(), &travel, RULES);
    let say = |text: &str| usher.call_tool("ask", json!({"message": text, "conversation_id": "m"}));
    assert!(say("A flight to Oslo").text.contains("Shall I book?"));
    assert_eq!(say(TITLE).route(), "small by rule");
    assert!(say("yes").text.contains("Booked"));
    assert_eq!(told(&travel), ["A flight to Oslo", "yes"]);
}

#[test]
fn a_rule_that_matched_the_turn_that_led_to_a_question_does_not_take_its_answer() {
    for (rule, model) in
        [("keywords: book, to: travel", "auto"), ("caller: app, to: small", "travel")]
    {
        let rules = format!("routing: {{rules: [{{{rule}, sticky: false}}]}}");
        let usher = start(&Agent::wrapping(), &travel(), &rules);
        let say = |text| usher.chat_with(&CONVERSATION, &to(model, text)).content();
        assert_eq!([say("Please book Oslo"), say("Yes, book it")], ["Shall I book?", "Booked"]);
    }
}
