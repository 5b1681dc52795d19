//! Traces, metrics and budget alerts.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Attribute;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use rustix::process::Signal;

use crate::support::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLERS_SPAN: &str = "b7ad6b7169203331";

fn traced(usher: &Usher, traceparent: &str) -> Reply {
    let request =
        usher.post("/v1/chat/completions").bearer_auth(KEY).header("traceparent", traceparent);
    Reply::from(request.json(&ask("private words"))).ok()
}

fn spans(collector: &Agent) -> Vec<Span> {
    let exports = collector
        .calls()
        .into_iter()
        .map(|call| ExportTraceServiceRequest::decode(&call.bytes[..]).unwrap());
    exports
        .flat_map(|export| export.resource_spans)
        .flat_map(|resource| resource.scope_spans)
        .flat_map(|scope| scope.spans)
        .collect()
}

fn attribute(span: &Span, name: &str) -> Value {
    match span
        .attributes
        .iter()
        .find(|pair| pair.key == name)
        .and_then(|pair| pair.value.clone()?.value)
    {
        Some(Attribute::StringValue(text)) => json!(text),
        Some(Attribute::IntValue(count)) => json!(count),
        other => panic!("{name} is {other:?}"),
    }
}

#[test]
fn one_trace_runs_from_the_caller_through_the_gateway_to_the_agent() {
    let (agent, collector) = (Agent::using(10, 5), Agent::new(|_, wire| wire.reply(200, "", "")));
    let telemetry =
        format!("telemetry: {{url: 'http://{}', headers: {{x-tenant: t1}}}}\n", collector.address);
    let usher = Usher::start(&(telemetry + &simple(&agent, "", PRICE)));
    let reply = traced(&usher, &format!("00-{TRACE}-{CALLERS_SPAN}-01"));
    eventually(|| spans(&collector).len() == 3);

    let spans = spans(&collector);
    let [server, route, chat] = ["POST /v1/chat/completions", "route", "chat echo"]
        .map(|name| spans.iter().find(|span| span.name == name).unwrap());
    assert!(spans.iter().all(|span| hex::encode(&span.trace_id) == TRACE));
    assert_eq!(hex::encode(&server.parent_span_id), CALLERS_SPAN);
    assert_eq!([&route.parent_span_id, &chat.parent_span_id], [&server.span_id; 2]);
    assert_eq!(
        agent.last_call().headers["traceparent"],
        format!("00-{TRACE}-{}-01", hex::encode(&chat.span_id))
    );
    let names = [
        "gen_ai.operation.name",
        "gen_ai.agent.name",
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.output_tokens",
        "usher.cost_usd",
    ];
    assert_eq!(
        json!(names.map(|name| attribute(chat, name))),
        json!(["chat", "echo", 10, 5, "0.015"])
    );
    assert_eq!(
        [&usher.logged("request", 1)[0]["trace_id"], &usher.listed(&reply)["trace_id"]],
        [TRACE; 2]
    );

    let export = collector.last_call();
    assert_eq!([&export.path, &export.headers["x-tenant"]], ["/v1/traces", "t1"]);
    assert!(
        collector
            .calls()
            .iter()
            .all(|call| !call.body.contains("private words") && !call.body.contains(KEY))
    );
}

#[test]
fn without_a_collector_only_a_valid_trace_is_passed_on() {
    let agent = Agent::ok();
    let usher = Usher::start(&simple(&agent, "", ""));
    let valid = format!("00-{TRACE}-{CALLERS_SPAN}-01");
    for (sent, passed) in [(&*valid, Some(&valid)), ("00-not-a-trace", None)] {
        traced(&usher, sent);
        assert_eq!(
            (
                agent.last_call().headers.get("traceparent"),
                agent.last_call().headers.get("tracestate")
            ),
            (passed, None)
        );
    }
}

#[test]
fn a_collector_that_never_answers_holds_up_neither_requests_nor_a_stop() {
    let (agent, collector) = (Agent::ok(), Agent::new(|_, wire| wire.wait_for_hangup()));
    let project = Project::new(&simple(&agent, "", ""))
        .with_variable("OTEL_EXPORTER_OTLP_ENDPOINT", &format!("http://{}", collector.address));
    let usher = Usher::serve(project.with_variable("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000"));
    usher.say("hi").ok();
    collector.wait_for_calls(1);
    (0..300).for_each(|_| drop(usher.say("hi").ok()));
    assert!(agent.last_call().headers["traceparent"].ends_with("-01"));
    usher.signal(Signal::TERM);
    assert!(usher.wait().0.success());
}

#[test]
fn metrics_count_calls_and_take_no_label_from_a_caller() {
    let agent = Agent::using(10, 5);
    let policy = simple(&agent, "budget: {tokens: 3000, per: lifetime}", PRICE);
    let usher = Usher::start(&policy);
    let scrape = || usher.admin_get("/metrics", VIEWER_KEY).ok().text;
    let traffic = |round: usize| {
        usher
            .chat(&ask_with(
                "hi",
                json!({"model": format!("m{round}"), "user": format!("u{round}"), "max_tokens": 9}),
            ))
            .ok();
        usher.get(&format!("/path{round}")).error(404, "not_found");
        usher.chat_as(&format!("key{round}"), &ask("hi")).error(401, "unauthenticated");
        eventually(|| {
            scrape().contains(&format!("{{code=\"unauthenticated\",endpoint=\"chat\"}} {round}\n"))
        });
        scrape()
    };
    let scrapes: Vec<_> = (1..=20).map(traffic).collect();
    assert_eq!(scrapes[5].lines().count(), scrapes[19].lines().count());
    for line in [
        r#"usher_agent_calls_total{agent="echo",outcome="ok"} 20"#,
        r#"usher_agent_calls_total{agent="echo",outcome="failed"} 0"#,
        r#"usher_agent_tokens_total{agent="echo",kind="output"} 100"#,
        r#"usher_routing_duration_seconds_count{stage="fallback"} 20"#,
        r#"usher_budget_spent_ratio{name="app",per="lifetime",scope="caller",unit="tokens"} 0.1"#,
        "usher_ready 1",
    ] {
        assert!(scrapes[19].lines().any(|scraped| scraped == line), "no {line} in {}", scrapes[19]);
    }
    usher.reload(&policy.replace("echo", "renamed"));
    assert!(!scrape().contains("echo") && scrape().contains("renamed"));
}

#[test]
fn each_threshold_is_posted_once_signed_and_again_after_a_failure() {
    let is_first = AtomicBool::new(true);
    let hook = Agent::new(move |_, wire| {
        wire.reply(if is_first.swap(false, Relaxed) { 500 } else { 200 }, "", "")
    });
    let agent = Agent::using(390, 10);
    let alerts =
        format!("alerts: {{url: '{}', secret: hook-secret, at: [40%, 80%]}}\n", hook.url());
    let usher =
        Usher::start(&(alerts + &simple(&agent, "budget: {tokens: 1000, per: lifetime}", "")));
    let spend = |usher: &Usher| usher.chat(&ask_with("hi", json!({"max_tokens": 10}))).ok();
    spend(&usher);
    eventually(|| usher.database().query_row("SELECT 1 FROM alerts", [], |_| Ok(())).is_ok());
    let usher = Usher::serve(usher.stop(Signal::TERM));
    spend(&usher);
    hook.wait_for_calls(3);

    let posts: Value = hook.calls().iter().map(|call| call.json()).collect();
    assert_eq!(each(&posts, "threshold_percent"), json!([40.0, 40.0, 80.0]));
    assert_eq!(
        pick(&posts[2]["budget"], ["name", "spent", "limit"]),
        json!(["app", "800", "1000"])
    );
    assert_signed(&hook.last_call(), "hook-secret");
}
