//! What agents are sent, and what their failures become.

use std::net::TcpListener;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;

use crate::support::*;

#[test]
fn an_agent_gets_its_own_credential_and_only_listed_headers() {
    let agent = Agent::ok();
    let own = "{key: agent-secret, model: real, headers: {api-version: '7'}, forward_headers: [X-Tenant], url";
    let usher = Usher::start(&simple(&agent, "", "").replace("{url", own));
    let mut request = usher.post("/v1/chat/completions").bearer_auth(KEY).json(&ask("hi"));
    for (name, value) in
        [("x-api-key", KEY), ("cookie", "a=b"), ("x-tenant", "t1"), ("x-other", "no")]
    {
        request = request.header(name, value);
    }
    let reply = Reply::from(request).ok();

    let call = agent.last_call();
    let names: Vec<&str> = call.headers.keys().map(String::as_str).collect();
    let expected = "accept-encoding api-version authorization content-length content-type host user-agent x-tenant x-usher-request-id";
    assert_eq!(names.join(" "), expected);
    assert_eq!(call.headers["authorization"], "Bearer agent-secret");
    assert_eq!(call.headers["x-usher-request-id"], reply.header("x-usher-request-id"));
    assert_eq!(
        (call.path.as_str(), &call.json()["model"]),
        ("/v1/chat/completions", &json!("real"))
    );
}

#[test]
fn an_agents_errors_cost_nothing_and_never_show_its_key() {
    let agent = Agent::new(|call, wire| {
        let status = call.json()["status"].as_u64().unwrap() as u16;
        let error = json!({"error": {"message": format!("bad {}", call.headers["authorization"]), "code": "own_code"}});
        wire.reply(status, "retry-after: 7\r\nset-cookie: a=b\r\n", error);
    });
    let usher = Usher::start(
        &simple(&agent, "", "price: {per_call: 1}").replace("{url", "{key: agent-secret, url"),
    );
    for (sent, status, code) in [
        (400, 400, "own_code"),
        (429, 429, "own_code"),
        (401, 502, "agent_error"),
        (302, 502, "agent_error"),
        (500, 502, "agent_error"),
        (503, 503, "agent_unavailable"),
    ] {
        let reply = usher.chat(&ask_with("hi", json!({"status": sent})));
        assert!(!reply.error(status, code).contains("agent-secret"));
        assert_eq!((reply.header("retry-after"), reply.header("set-cookie")), ("7", ""));
    }
    assert_eq!((&usher.total()["errors"], &usher.total()["cost_usd"]), (&json!(6), &json!("0")));
    assert!(!usher.log_text().contains("agent-secret"));
}

#[test]
fn an_agent_that_is_down_costs_nothing() {
    let agent = Agent::ok();
    let (_port, down) = closed_url();
    let usher =
        Usher::start(&simple(&agent, "", "price: {per_call: 1}").replace(&agent.url(), &down));

    usher.get("/readyz").ok();
    assert!(usher.say("hi").error(502, "agent_unreachable").contains("refused"));
    let attempts: Vec<_> = usher
        .calls()
        .iter()
        .map(|call| pick(call, ["outcome", "cost_usd", "input_tokens"]))
        .collect();
    assert_eq!(attempts, vec![json!(["unsent", "0", 0]); 3]);
}

#[test]
fn an_agent_that_may_have_worked_is_charged_an_estimate_and_not_retried() {
    let failures: [(Script, u16, &str); 4] = [
        (Wire::wait_for_hangup, 504, "agent_timeout"),
        (Wire::hang_up, 502, "agent_error"),
        (|wire| wire.reply(200, "", "<html>"), 502, "agent_error"),
        (
            |wire| wire.reply(200, "", completion(&"x".repeat(5000), usage(1, 1))),
            502,
            "agent_error",
        ),
    ];
    for (failure, status, code) in failures {
        let agent = Agent::new(move |_, wire| failure(wire));
        let usher = Usher::start(
            &(simple(&agent, "", PRICE) + "timeouts: {first_byte: 1s}\nlimits: {max_body: 4KiB}"),
        );
        let reply = usher.say("hello");
        reply.error(status, code);
        assert_eq!(reply.header("x-should-retry"), "false");
        let call = usher.only_call();
        assert_eq!(
            (&call["cost_usd"], &call["estimated"], agent.calls().len()),
            (&json!("0.009"), &json!(true), 1)
        );
    }
}

#[test]
fn a_handshake_that_never_ends_meets_the_connect_timeout() {
    let (agent, silent) = (Agent::ok(), TcpListener::bind("127.0.0.1:0").unwrap());
    let policy = simple(&agent, "", "price: {per_call: 1}, timeouts: {connect: 200ms}");
    let usher = Usher::start(
        &policy.replace(&agent.url(), &format!("https://{}", silent.local_addr().unwrap())),
    );
    assert!(usher.say("hi").error(504, "agent_timeout").contains("did not accept a connection"));
    assert_eq!(pick(&usher.total(), ["attempts", "cost_usd"]), json!([3, "0"]));
}

#[test]
fn connections_are_reused_unless_the_agent_closed_them() {
    let agent = Agent::new(|call, wire| {
        wire.answer(call, usage(1, 1));
        if call.body.contains("close") {
            wire.hang_up();
        }
    });
    let usher = Usher::start(&simple(&agent, "", ""));
    for (count, request) in (1..).zip([ask("hi"), ask_for_stream(), ask("close")]) {
        usher.chat(&request).ok();
        usher.logged("request", count);
    }
    usher.total();
    usher.say("hi").ok();
    assert_eq!(agent.calls().iter().map(|call| call.connection).collect::<Vec<_>>(), [0, 0, 0, 1]);
}

#[test]
fn https_agents_need_a_trusted_certificate_for_their_name() {
    pingora_core::tls::install_default_crypto_provider();
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = PrivateKeyDer::try_from(identity.signing_key.serialize_der()).unwrap();
    let tls =
        rustls::ServerConfig::builder_with_provider(CryptoProvider::get_default().unwrap().clone())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key);
    let agent = Agent::start(Some(tls.unwrap()), |call, wire| wire.answer(call, usage(1, 1)));
    let at = |host| simple(&agent, "", "").replace("http://127.0.0.1", &format!("https://{host}"));

    let untrusting = Usher::start(&at("localhost"));
    assert!(untrusting.say("hi").error(502, "agent_unreachable").contains("TLS"));

    let project = Project::new(&at("localhost")).with_variable("SSL_CERT_FILE", "ca.pem");
    project.write("ca.pem", identity.cert.pem());
    let usher = Usher::serve(project);
    usher.say("hi").ok();
    assert_eq!(usher.chat(&ask_for_stream()).ok().events().last(), Some(&"[DONE]"));

    usher.reload(&at("127.0.0.1"));
    assert!(usher.say("hi").error(502, "agent_unreachable").contains("TLS"));
}

#[test]
fn a_key_in_the_url_is_not_shown_when_the_agent_quotes_its_path() {
    let agent = Agent::new(|call, wire| {
        wire.reply(if call.body.contains("lost") { 404 } else { 400 }, "", &call.path)
    });
    let usher = Usher::start(&simple(&agent, "", "").replace("/v1", "/v1?code=hunter%2F2+2%3D"));
    assert_eq!(usher.say("hi").error(400, "agent_error"), "/v1/chat/completions?code=[redacted]");
    assert!(!usher.say("lost").error(404, "agent_error").contains("hunter"));
}
