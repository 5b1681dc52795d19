//! Bodies pass as they are, within stated limits.

use std::io::{Read, Write};

use crate::support::*;

fn post(usher: &Usher, body: impl Into<reqwest::blocking::Body>) -> Reply {
    usher.post("/v1/chat/completions").bearer_auth(KEY).body(body).into()
}

fn of_size(bytes: usize) -> String {
    ask("x").to_string().replace('x', &"x".repeat(bytes + 1 - ask("x").to_string().len()))
}

#[test]
fn requests_and_answers_arrive_byte_for_byte() {
    let answer = r#"{ "vendor": 1.50, "choices": [{"message": {"tool_calls": [{"id": "t1"}]}}] }"#;
    let agent = Agent::new(move |_, wire| wire.reply(200, "", answer));
    let usher = Usher::start(&simple(&agent, "", ""));
    let odd = r#"{"model":"gpt-x", "seed": 123456789012345678901234567890, "top_k": 1.0e1, "chat_template_kwargs": {"a": null},
        "tools": [{"type": "custom"}], "messages": [{"role": "user", "content": [{"type": "text", "text": "é \u00e9 \ud83d"}, {"type": "new"}]}]}"#;

    for body in [odd.to_owned(), of_size(63 << 10), of_size(65 << 10), of_size(3 << 20)] {
        assert_eq!(post(&usher, body.clone()).ok().text, answer);
        assert!(agent.last_call().body == body, "a body of {} bytes changed", body.len());
    }
}

#[test]
fn a_rule_reads_a_large_request_and_the_agent_gets_all_of_it() {
    let agent = Agent::ok();
    let policy =
        simple(&agent, "", "").replace("fallback: echo", "rules: [{regex: 'INV-\\d+', to: echo}]");
    let usher = Usher::start(&policy);
    let request = ask(&format!("{0} INV-42 {0}", "log line\n".repeat(11_000)));
    assert_eq!(usher.chat(&request).ok().route(), "echo by rule");
    assert_eq!(agent.last_call().json(), request);
}

#[test]
fn a_body_over_the_limit_gets_413_however_it_is_sent() {
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, "", ""));
    let body = of_size(33 << 20);
    let unsized_body = reqwest::blocking::Body::new(std::io::Cursor::new(body.clone()));
    for reply in [post(&usher, body), post(&usher, unsized_body)] {
        assert!(reply.error(413, "too_large").contains("32 MiB"));
    }
    let mut polite = usher.send_raw("content-length: 40000000\r\nexpect: 100-continue", "");
    assert!(read_until(&mut polite, "\r\n").contains("413"));
    assert!(agent.calls().is_empty());
}

#[test]
fn a_caller_that_asks_first_is_told_to_continue() {
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, "", ""));
    let body = ask("hi").to_string();
    let mut socket =
        usher.send_raw(&format!("content-length: {}\r\nexpect: 100-continue", body.len()), "");
    assert!(read_until(&mut socket, "\r\n\r\n").contains("100 Continue"));
    socket.write_all(body.as_bytes()).unwrap();
    assert!(read_until(&mut socket, "\r\n").contains("200"));
}

#[test]
fn the_total_buffered_is_capped_and_given_back() {
    let (agent, gate) = Agent::gated(1, 1);
    let usher =
        Usher::start(&(simple(&agent, "", "") + "limits: {max_body: 1MiB, max_buffered: 1MiB}"));
    let mut first = usher.begin(&ask(&"x".repeat(700_000)));
    agent.wait_for_calls(1);
    post(&usher, of_size(700_000)).error(503, "unavailable");

    gate.open();
    read_until(&mut first, "200 OK");
    usher.logged("request", 2);
    post(&usher, of_size(700_000)).ok();
}

#[test]
fn a_slow_caller_is_cut_off_and_frees_its_slot() {
    let agent = Agent::ok();
    let usher =
        Usher::start(&(simple(&agent, "rate: {concurrent: 1}", "") + "timeouts: {caller: 300ms}"));
    assert!(read_until(&mut usher.send_raw("content-length: 100", "{"), "\r\n").contains("408"));

    let mut half_a_head = usher.connect();
    half_a_head.write_all(b"POST /v1/chat").unwrap();
    assert_eq!(half_a_head.read(&mut [0]).unwrap(), 0);
    usher.say("hi").ok();
}

#[test]
fn bad_requests_are_told_why_and_reach_no_agent() {
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, "", ""));
    for (body, cause) in [
        (&b""[..], "EOF"),
        (b"{\"messages\": [}", "line 1 column 15"),
        (b"[]", "expected an object"),
        (b"{\"messages\": []}", "at least one message"),
        (b"{\"messages\": \"hi\"}", "a list of messages"),
        (b"{\"messages\": [{\"content\": \"\xff\"}]}", "utf-8"),
        (b"{\"messages\": [{}], \"max_tokens\": -1}", "`max_tokens` must be"),
    ] {
        let message = post(&usher, body).error(400, "invalid_request");
        assert!(message.contains(cause), "{message}");
    }
    let gzipped = usher
        .post("/v1/chat/completions")
        .bearer_auth(KEY)
        .header("content-encoding", "gzip")
        .body("x");
    Reply::from(gzipped).error(415, "unsupported_encoding");
    usher.get("/v1/chat/completions").error(405, "method_not_allowed");
    usher.get("/chat/completions").error(404, "not_found");
    assert!(agent.calls().is_empty());
}

#[test]
fn bytes_after_a_body_do_not_cancel_its_call() {
    let (agent, gate) = Agent::gated(1, 1);
    let usher = Usher::start(&simple(&agent, "", ""));
    let mut socket = usher.begin(&ask("hi"));
    agent.wait_for_calls(1);
    socket.write_all(b"\r\nGET /healthz HTTP/1.1\r\nhost: usher\r\n\r\n").unwrap();
    gate.open();
    assert!(read_until(&mut socket, r#"{"status":"ok"}"#).contains("chat.completion"));
}
