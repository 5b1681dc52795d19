//! A conversation stays with its agent until it clearly moves on.

use rustix::process::Signal;

use crate::support::*;

#[test]
fn a_follow_up_stays_and_a_clear_request_switches() {
    let agent = Agent::ok();
    let usher = Usher::start(&shop(&agent, "rules: [{regex: 'PDF-\\d', to: PDF&退款}]"));
    let turns = [
        ("I was charged twice", "billing/refund by similarity"),
        ("yes, the second one", "billing/refund by conversation"),
        ("It was on the 3rd of May", "billing/refund by conversation"),
        ("Sounds good, go ahead", "billing/refund by conversation"),
        ("Thanks. Now I need a plane ticket to Madrid", "travel/flights by classifier"),
        ("the cheaper one please", "travel/flights by conversation"),
        ("open PDF-7", "PDF%26%E9%80%80%E6%AC%BE by rule"),
        ("and the next page", "PDF%26%E9%80%80%E6%AC%BE by conversation"),
    ];
    let mut said = Vec::new();
    for (text, route) in turns {
        said.push(text);
        assert_eq!(usher.chat(&talk(&said)).route(), route, "{text}");
    }
    usher.say("yes, the second one").error(422, "no_route");
    usher.chat(&talk(&["How tall do giraffes grow?", "yes"])).error(422, "no_route");
}

#[test]
fn a_very_long_conversation_is_still_known_by_its_opening() {
    let agent = Agent::ok();
    let usher = Usher::start(&shop(&agent, "classifier: false"));
    let weak: Vec<String> = (0..20_000).map(|number| format!("and number {number}?")).collect();
    let turns: Vec<&str> =
        ["I was charged twice"].into_iter().chain(weak.iter().map(String::as_str)).collect();
    assert_eq!(usher.chat(&talk(&turns)).route(), "billing/refund by conversation");

    usher.reload(&shop(&agent, "conversation: false"));
    usher.chat(&talk(&turns[..2])).error(422, "no_route");
}

#[test]
fn a_side_request_does_not_move_the_conversation() {
    let agent = Agent::ok();
    let usher = Usher::start(&shop(
        &agent,
        "rules: [{keywords: name this chat, to: travel, sticky: false}]",
    ));
    let turns = ["I was charged twice", "Name this chat in four words", "yes, go ahead"];
    assert_eq!(usher.chat(&talk(&turns[..2])).route(), "travel by rule");
    assert_eq!(usher.chat(&talk(&turns)).route(), "billing/refund by conversation");
}

#[test]
fn a_tool_result_returns_to_the_agent_that_asked_even_after_a_crash() {
    let agent = Agent::new(|call, wire| {
        let calls =
            json!({"tool_calls": [{"index": 0, "id": "call_0", "function": {"name": "f"}}]});
        if call.json()["stream"] != true {
            return wire.reply(
                200,
                "",
                json!({"choices": [{"message": calls}], "usage": usage(1, 1)}),
            );
        }
        wire.start_stream("");
        wire.event(json!({"choices": [{"delta": calls}], "usage": usage(1, 1)}));
        wire.finish_stream();
    });
    let usher = Usher::start(&shop(&agent, "rules: [{keywords: charged, to: billing}]"));
    let questions =
        [("I was charged twice", "travel/flights", true), ("Change my seat", "billing", false)];
    for (text, model, stream) in questions {
        usher.chat(&ask_with(text, json!({"model": model, "stream": stream}))).ok();
    }
    let result_for = |text| {
        let mut request = ask(text);
        let rest = [
            json!({"role": "assistant"}),
            json!({"role": "tool", "tool_call_id": "call_0", "content": "42"}),
        ];
        request["messages"].as_array_mut().unwrap().extend(rest);
        request
    };

    let usher = Usher::serve(usher.stop(Signal::KILL));
    assert_eq!(
        usher.chat_as("batch-key", &result_for("I was charged twice")).route(),
        "billing by rule"
    );
    for (text, model, _) in questions {
        assert_eq!(usher.chat(&result_for(text)).route(), format!("{model} by explicit"));
    }
}

#[test]
fn a_conversation_stays_with_the_cheaper_agent_that_took_it_over() {
    let agent = Agent::ok();
    let spent = "  billing:\n    budget: {tokens: 0, per: lifetime}\n    cheaper: travel\n";
    let usher = Usher::start(&shop(&agent, "threshold: 0.75").replace("  billing:\n", spent));
    assert_eq!(usher.say("I was charged twice").route(), "travel by similarity");
    let reply = usher.chat(&talk(&["I was charged twice", "yes please"]));
    assert_eq!(
        (reply.route().as_str(), reply.header("x-usher-instead-of")),
        ("travel by conversation", "")
    );
}
