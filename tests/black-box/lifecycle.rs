//! Starting, logging and stopping.

use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;

use crate::support::*;

#[test]
fn sigterm_finishes_calls_in_flight_and_exits_once_idle() {
    let (agent, gate) = Agent::gated(1, 1);
    let usher = Usher::start(&(simple(&agent, "", "") + "timeouts: {drain: 1h}"));
    let (_idle, mut busy) = (usher.connect(), usher.begin(&ask_for_stream()));
    agent.wait_for_calls(1);

    usher.signal(Signal::TERM);
    eventually(|| TcpStream::connect(&usher.address).is_err());
    gate.open();
    read_until(&mut busy, "[DONE]");
    let (status, project) = usher.wait();
    assert!(status.success());
    assert_eq!(project.only_call()["outcome"], "ok");
}

#[test]
fn a_call_that_outlasts_the_drain_is_told_and_settled() {
    let agent = Agent::new(|_, wire| {
        wire.start_stream("");
        wire.event(chunk("first"));
        wire.wait_for_hangup();
    });
    let usher = Usher::start(&(simple(&agent, "", "") + "timeouts: {drain: 100ms}"));
    let mut socket = usher.begin(&ask_for_stream());
    read_until(&mut socket, "first");
    let project = usher.stop(Signal::TERM);
    read_until(&mut socket, "the gateway is shutting down");
    assert_eq!(project.only_call()["outcome"], "aborted");
}

#[test]
fn a_second_gateway_on_one_store_is_refused() {
    let project = Project::new("");
    std::os::unix::fs::symlink("not-there-yet.db", project.path("usher.db")).unwrap();
    let usher = Usher::serve(project);
    assert!(usher.fail(&["serve"]).contains("already serving"));
    usher.get("/readyz").ok();
}

#[test]
fn a_port_that_is_taken_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (project, address) = (Project::empty(), taken.local_addr().unwrap());
    project.write("usher.yaml", format!("version: 1\nlisten: {address}"));
    assert!(project.fail(&["serve"]).contains(&format!("cannot listen on {address}")));
}

#[test]
fn each_request_logs_one_line_with_no_prompt_and_no_key() {
    let agent = Agent::new(|call, wire| match call.body.contains("fail") {
        true => wire.reply(200, "", json!({"error": {"message": call.body}})),
        false => wire.answer(call, usage(10, 5)),
    });
    let usher = Usher::start(&simple(&agent, "", PRICE));
    let reply = usher.say("private words").ok();
    usher.logged("request", 1);
    usher.say("private words that fail").error(502, "agent_error");
    usher.chat(&json!({"messages": "private words"})).error(400, "invalid_request");
    usher.chat_as("private-wrong-key", &ask("hi")).error(401, "unauthenticated");
    usher.get("/private-path").error(404, "not_found");

    let lines = usher.logged("request", 5);
    assert_eq!(lines.len(), 5);
    let fields = ["request_id", "caller", "agent", "stage", "cost_usd"].map(|key| &lines[0][key]);
    assert_eq!(fields, [reply.header("x-usher-request-id"), "app", "echo", "fallback", "0.015"]);
    assert!(
        !usher.log_text().contains("private") && !usher.log_text().contains(KEY),
        "{}",
        usher.log_text()
    );
}
