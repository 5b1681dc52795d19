//! A request with an idempotency key runs once.

use std::thread;

use rustix::process::Signal;

use crate::support::*;

const KEYED: [(&str, &str); 1] = [("idempotency-key", "order-1")];

#[test]
fn concurrent_repeats_run_once_in_every_protocol_and_outlast_a_crash() {
    let (agent, gate) = Agent::gated(10, 5);
    let usher = Usher::start(&simple(&agent, "", PRICE));
    let (sent, called) =
        (message("hi", json!({})), json!({"name": "ask", "arguments": {"message": "hi"}}));
    let send = |usher: &Usher, protocol| match protocol {
        0 => usher.chat_with(&KEYED, &ask("hi")).ok().json(),
        1 => json!(
            usher.chat_with(&[("idempotency-key", "order-2")], &ask_for_stream()).ok().events()
        ),
        2 => usher.a2a("SendMessage", sent.clone()).result(),
        _ => Reply::from(
            usher
                .rpc("/mcp", "tools/call", called.clone())
                .bearer_auth(KEY)
                .header(KEYED[0].0, KEYED[0].1),
        )
        .result()["content"]
            .clone(),
    };
    let results: Vec<Value> = thread::scope(|scope| {
        let (usher, send) = (&usher, &send);
        let calls: Vec<_> =
            (0..20).map(|number| scope.spawn(move || send(usher, number % 4))).collect();
        agent.wait_for_calls(4);
        gate.open();
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    });
    assert!(results.chunks(4).all(|round| round == &results[..4]), "{results:#?}");

    let usher = Usher::serve(usher.stop(Signal::KILL));
    assert_eq!((0..4).map(|protocol| send(&usher, protocol)).collect::<Vec<_>>(), results[..4]);
    assert_eq!((agent.calls().len(), usher.total()["cost_usd"].clone()), (4, json!("0.06")));
}

#[test]
fn a_reply_that_was_lost_is_there_for_the_retry_and_for_no_other_caller() {
    let (agent, gate) = Agent::gated(10, 5);
    let usher = Usher::start(
        &simple(&agent, "", "").replace("agents:", "  rival: {key: rival-key}\nagents:"),
    );
    let body = ask("hi").to_string();
    let socket = usher
        .send_raw(&format!("idempotency-key: order-1\r\ncontent-length: {}", body.len()), &body);
    agent.wait_for_calls(1);
    drop(socket);
    gate.open();

    let retry = usher.chat_with(&KEYED, &ask("hi"));
    assert_eq!(
        [&retry.content(), retry.header("x-usher-repeat"), retry.header("x-usher-agent")],
        ["ok", "true", "echo"]
    );
    assert_eq!(usher.only_call()["outcome"], "ok");
    usher.chat_with(&KEYED, &ask("another order")).error(409, "idempotency_conflict");
    let rival =
        usher.post("/v1/chat/completions").bearer_auth("rival-key").header(KEYED[0].0, KEYED[0].1);
    assert_eq!(
        (Reply::from(rival.body(body)).ok().header("x-usher-repeat"), agent.calls().len()),
        ("", 2)
    );
}

#[test]
fn a_refusal_frees_the_key_but_a_failure_or_a_crash_does_not() {
    let agent = Agent::new(|call, wire| match call.json()["messages"][0]["content"].as_str() {
        Some("busy") => wire.reply(429, "", "later"),
        Some("cut") => wire.hang_up(),
        _ => wire.wait_for_hangup(),
    });
    let usher = Usher::start(&simple(&agent, "", ""));
    for (text, status, calls) in [("busy", 429, 2), ("cut", 502, 3)] {
        (0..2).for_each(|_| assert_eq!(usher.chat_with(&KEYED, &ask(text)).status, status));
        assert_eq!(agent.calls().len(), calls);
    }

    let body = ask("slow").to_string();
    let _socket = usher
        .send_raw(&format!("idempotency-key: order-2\r\ncontent-length: {}", body.len()), &body);
    agent.wait_for_calls(4);
    let usher = Usher::serve(usher.stop(Signal::KILL));
    let repeat = usher.chat_with(&[("idempotency-key", "order-2")], &ask("slow"));
    assert!(
        repeat.error(409, "idempotency_conflict").contains("stopped") && agent.calls().len() == 4
    );
}
