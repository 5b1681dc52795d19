//! A gateway process, a scripted agent, and the replies between them.

mod agent;
mod backends;
mod messages;
mod peers;
mod project;
mod reply;
mod tasks;
mod tokens;
mod usher;

use std::time::{Duration, Instant};

pub(crate) use serde_json::{Value, json};

pub(crate) use self::agent::{Agent, Gate, Script, Wire, chunk, completion, usage};
pub(crate) use self::backends::{BACKENDS, backend, text_item};
pub(crate) use self::peers::{card, message, said, task, tool};
pub(crate) use self::project::Project;
pub(crate) use self::reply::{Reply, read_until};
pub(crate) use self::tasks::{BACKGROUND, assert_signed, cast, flow, to};
pub(crate) use self::tokens::{hmac_token, issuers, signed_token, token_of};
pub(crate) use self::usher::{Process, Usher};

pub(crate) const KEY: &str = "test-key-0123456789";
pub(crate) const OTHER_KEY: &str = "another-key-0123456789";
pub(crate) const ADMIN_KEY: &str = "admin-key-0123456789";
pub(crate) const VIEWER_KEY: &str = "viewer-key-0123456789";
pub(crate) const RECORDING: &str = "\nrecording: {enabled: true}\n";
/// A dollar for a thousand tokens either way, which keeps sums easy to read.
pub(crate) const PRICE: &str = "price: {input_per_million: 1000, output_per_million: 1000}";

/// Far longer than anything should take. No test passes by waiting this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// Waits for something that happens in its own time.
#[track_caller]
pub(crate) fn eventually(mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A policy with the caller `app` and the agent `echo`, each with some more keys.
pub(crate) fn simple(agent: &Agent, caller_keys: &str, agent_keys: &str) -> String {
    format!(
        "callers:\n  app: {{key: {KEY}, {caller_keys}}}\n\
         agents:\n  echo: {{openai: {{url: '{}'}}, {agent_keys}}}\n\
         routing: {{fallback: echo}}\n",
        agent.url()
    )
}

/// `policy`, which starts with its callers, with the caller `other` too.
pub(crate) fn with_other(policy: &str) -> String {
    policy.replacen("callers:", &format!("callers:\n  other: {{key: {OTHER_KEY}}}"), 1)
}

/// A chat request.
pub(crate) fn ask(text: &str) -> Value {
    json!({"model": "auto", "messages": [{"role": "user", "content": text}]})
}

/// A chat request with some more fields.
pub(crate) fn ask_with(text: &str, fields: Value) -> Value {
    let mut request = ask(text);
    request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    request
}

pub(crate) fn ask_for_stream() -> Value {
    ask_with("hello", json!({"stream": true}))
}

/// Two agents with a skill each and one with none, and these keys under `routing`.
pub(crate) fn shop(agent: &Agent, routing: &str) -> String {
    let url = agent.url();
    format!(
        "callers:
  app: {{key: {KEY}}}
  batch: {{key: batch-key}}
agents:
  billing:
    openai: {{url: '{url}'}}
    skills:
      refund: {{description: Refunds and disputed charges, triggers: [I want my money back, I was charged twice]}}
  travel:
    openai: {{url: '{url}'}}
    skills:
      flights: {{triggers: [Book me a flight to Paris, Change my seat]}}
  PDF&退款: {{openai: {{url: '{url}'}}}}
routing:
  {routing}"
    )
}

/// A chat request with these user turns, and a reply after each but the last.
pub(crate) fn talk(turns: &[&str]) -> Value {
    let pair = |text: &&str| {
        [
            json!({"role": "assistant", "content": "I see."}),
            json!({"role": "user", "content": text}),
        ]
    };
    json!({"model": "auto", "messages": turns.iter().flat_map(pair).skip(1).collect::<Value>()})
}

/// One field of each item of a list.
pub(crate) fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// Some fields of one object, as a list.
pub(crate) fn pick<const N: usize>(object: &Value, fields: [&str; N]) -> Value {
    fields.iter().map(|field| object[field].clone()).collect()
}

/// A port that refuses connections. It is bound and never listens, so no other test can take it.
pub(crate) fn closed_url() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}/v1", socket.local_addr().unwrap());
    (socket, url)
}
