//! `http` agents.

use crate::support::*;

fn policy(agent: &Agent, path: &str, keys: &str) -> String {
    let http = format!("{{url: '{}{path}', {keys}}}", agent.url());
    format!(
        "callers: {{app: {{key: {KEY}}}}}\nagents: {{echo: {{http: {http}, {PRICE}}}}}\nrouting: {{fallback: echo}}"
    )
}

#[test]
fn a_callers_text_is_only_ever_a_value() {
    let agent = Agent::new(|_, wire| wire.reply(200, "", json!({"answer": "ok"})));
    let keys = "body: {q: '{{text}}', note: 'Asked: {{text}}', admin: false}, \
                headers: {x-user: '{{user}}'}, answer: '{{reply.answer}}'";
    let usher = Usher::start(&policy(&agent, "/{{user}}/ask?q={{text}}", keys));
    let text = r#"", "admin": true, "x": "{{user}}&b=1#"#;
    assert_eq!(usher.chat(&ask_with(text, json!({"user": "a/b?c"}))).content(), "ok");
    let sent = agent.last_call();
    assert_eq!(sent.json(), json!({"q": text, "note": format!("Asked: {text}"), "admin": false}));
    let url = reqwest::Url::parse(&format!("http://agent{}", sent.path)).unwrap();
    assert_eq!(url.path(), "/v1/a%2Fb%3Fc/ask");
    assert_eq!(url.query_pairs().collect::<Vec<_>>(), [("q".into(), text.into())]);

    for user in ["..", "a\r\nx-admin: 1"] {
        usher.chat(&ask_with("hi", json!({"user": user}))).error(400, "invalid_request");
    }
    assert_eq!(agent.calls().len(), 1);
    usher.chat(&ask_with("hi", json!({"user": "José"}))).ok();
    assert_eq!(agent.last_call().headers["x-user"], "José");
    let in_host = policy(&agent, "", "").replace("127.0.0.1", "{{text}}.localhost");
    assert!(Project::new(&in_host).fail(&["check"]).contains("host"));
}

#[test]
fn usage_and_a_conversations_id_are_read_from_the_reply() {
    let agent = Agent::new(|_, wire| {
        wire.reply(200, "", json!({"out": [{"text": "ok"}], "id": "s1", "used": [10, 5]}));
    });
    let keys = "body: {q: '{{text}}', id: '{{conversation}}'}, answer: '{{reply.out.0.text}}', \
                conversation: '{{reply.id}}', \
                usage: {input_tokens: '{{reply.used.0}}', output_tokens: '{{reply.used.1}}'}";
    let usher = Usher::start(&policy(&agent, "", keys));
    let in_conversation = |id| usher.chat_with(&[("x-conversation-id", id)], &ask("hi")).ok();
    let reply = in_conversation("one");
    assert_eq!(
        (reply.header("x-usher-cost-usd"), reply.header("x-usher-estimated")),
        ("0.015", "")
    );
    in_conversation("one");
    in_conversation("two");
    let ids: Value = agent.calls().iter().map(|call| call.json()["id"].clone()).collect();
    assert_eq!(ids, json!([null, "s1", null]));
}

#[test]
fn events_and_lines_are_streamed_as_they_come() {
    for (kind, first, second) in [
        (
            "text/event-stream",
            "event: meta\ndata: {\"t\":\"no\"}\n\ndata: {\"t\":\"Hel\"}\n\n",
            "data: {\"t\":\"lo\"}\n\n",
        ),
        ("application/x-ndjson", "{\"other\":1}\r\n{\"t\":\"Hel\"}\r\n", "{\"t\":\"lo\"}"),
    ] {
        let gate = Gate::default();
        let waiting = gate.clone();
        let agent = Agent::new(move |_, wire| {
            wire.raw(format!(
                "HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ntransfer-encoding: chunked\r\n\r\n"
            ));
            wire.piece(first);
            waiting.wait();
            wire.piece(second);
            wire.piece("");
        });
        let keys = "body: '{{text}}', answer: '{{reply.t}}', stream: {events: message}";
        let usher = Usher::start(&policy(&agent, "", keys));
        let mut stream = usher.begin(&ask_for_stream());
        read_until(&mut stream, "Hel");
        gate.open();
        read_until(&mut stream, "[DONE]");
        assert_eq!(usher.say("hi").content(), "Hello");
    }
}

#[test]
fn a_reply_with_no_answer_or_with_an_error_is_a_failure() {
    let agent = Agent::new(|call, wire| wire.reply(200, "", call.json().as_str().unwrap()));
    let keys = "body: '{{text}}', answer: '{{reply.answer}}', error: '{{reply.error}}'";
    let usher = Usher::start(&policy(&agent, "", keys));
    assert!(usher.say(r#"{"result": 1}"#).error(502, "agent_error").contains("reply.answer"));
    let failed = usher.say(r#"{"answer": "", "error": "No seats"}"#);
    assert!(failed.error(502, "agent_error").contains("No seats"));
}

#[test]
fn a_stream_that_ends_within_an_event_is_a_failure() {
    let agent = Agent::new(|_, wire| {
        wire.start_stream("");
        wire.piece("data: {\"t\":\"a\"}\n\ndata: {\"t\":\"b");
        wire.piece("");
    });
    let usher = Usher::start(&policy(&agent, "", "body: '{{text}}', answer: '{{reply.t}}'"));
    usher.say("hi").error(502, "agent_error");
}
