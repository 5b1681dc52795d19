//! Streams: their framing, their endings and their usage.

use std::io::Write;

use flate2::write::GzEncoder;

use crate::support::*;

fn streaming(script: impl Fn(&mut Wire) + Send + Sync + 'static) -> Agent {
    Agent::new(move |_, wire| {
        wire.start_stream("");
        script(wire);
    })
}

#[test]
fn usage_is_always_asked_for_and_shown_only_to_callers_that_asked() {
    let agent = Agent::using(30, 12);
    let usher = Usher::start(&simple(&agent, "", PRICE));
    let reply = usher.chat(&ask_for_stream()).ok();
    assert_eq!(reply.header("content-type"), "text/event-stream");
    assert_eq!((reply.events().len(), reply.events()[2]), (3, "[DONE]"));
    assert!(!reply.text.contains("usage"));
    let call = usher.only_call();
    assert_eq!((&call["cost_usd"], &call["estimated"]), (&json!("0.042"), &json!(false)));

    let asking = ask_with("hi", json!({"stream": true, "stream_options": {"include_usage": true}}));
    assert!(usher.chat(&asking).ok().events()[2].contains("\"completion_tokens\":12"));
}

#[test]
fn usage_that_never_comes_is_estimated_and_marked() {
    let agent = Agent::new(|call, wire| {
        if call.json()["stream"] != true {
            return wire.reply(200, "", completion(&" word".repeat(40), Value::Null));
        }
        wire.start_stream("");
        (0..40).for_each(|_| wire.event(chunk(" word")));
        wire.finish_stream();
    });
    let usher = Usher::start(&simple(&agent, "", PRICE));
    usher.chat(&ask_for_stream()).ok();
    assert_eq!(usher.say("hello").ok().header("x-usher-estimated"), "true");
    let total = usher.total();
    assert_eq!([&total["estimated"], &total["input_tokens"], &total["output_tokens"]], [2, 18, 80]);
}

#[test]
fn a_caller_that_leaves_cancels_the_call_and_pays_for_what_was_written() {
    let cancelled = Gate::default();
    let seen = cancelled.clone();
    let agent = streaming(move |wire| {
        (0..9).for_each(|_| wire.event(chunk(" word")));
        wire.event(chunk(" last"));
        wire.wait_for_hangup();
        seen.open();
    });
    let usher = Usher::start(&simple(&agent, "", PRICE));
    read_until(&mut usher.begin(&ask_for_stream()), " last");
    cancelled.wait();

    let call = usher.only_call();
    assert_eq!((&call["outcome"], &call["estimated"]), (&json!("aborted"), &json!(true)));
    assert_eq!([&call["input_tokens"], &call["output_tokens"]], [9, 10]);
}

#[test]
fn a_stream_written_a_byte_at_a_time_with_comments_arrives_whole() {
    let events = [chunk("你好 🌍").to_string(), chunk("naïve").to_string(), "[DONE]".to_owned()];
    let wire_form = format!(
        "\u{feff}: hello\r\n\r\ndata:{}\r\n\r\n: {{not json\rdata: {}\r\rdata: [DONE]",
        events[0], events[1]
    );
    let agent = streaming(move |wire| {
        wire_form.bytes().for_each(|byte| wire.piece([byte]));
        wire.piece("");
    });
    let reply = Usher::start(&simple(&agent, "", "")).chat(&ask_for_stream()).ok();
    assert_eq!(reply.text, events.map(|event| format!("data: {event}\n\n")).concat());
}

#[test]
fn each_event_is_flushed_at_once_also_when_gzipped() {
    for is_gzipped in [false, true] {
        let gate = Gate::default();
        let received = gate.clone();
        let agent = Agent::new(move |_, wire| {
            wire.start_stream(if is_gzipped { "content-encoding: gzip\r\n" } else { "" });
            let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::default());
            for data in
                [chunk("first").to_string(), chunk("second").to_string(), "[DONE]".to_owned()]
            {
                let event = format!("data: {data}\n\n");
                gzip.write_all(event.as_bytes()).and_then(|()| gzip.flush()).unwrap();
                wire.piece(if is_gzipped { std::mem::take(gzip.get_mut()) } else { event.into() });
                received.wait();
            }
        });
        let usher = Usher::start(&simple(&agent, "", ""));
        let mut socket = usher.begin(&ask_for_stream());
        assert!(!read_until(&mut socket, "first").contains("content-encoding"));
        gate.open();
        assert!(read_until(&mut socket, "[DONE]").contains("second"));
        assert_eq!(agent.last_call().headers["accept-encoding"], "identity");
    }
}

#[test]
fn a_cut_stream_ends_in_an_error_event_and_is_not_retried() {
    let endings: [(Script, &str, &str); 4] = [
        (|wire| wire.hang_up(), "closed the connection", "failed"),
        (|wire| wire.piece(""), "closed the connection", "failed"),
        (
            |wire| wire.event(json!({"error": {"message": "out of memory"}})),
            "out of memory",
            "failed",
        ),
        (Wire::wait_for_hangup, "sent nothing more", "timed_out"),
    ];
    for (ending, cause, outcome) in endings {
        let agent = streaming(move |wire| {
            (0..3).for_each(|_| wire.event(chunk(" word")));
            ending(wire);
        });
        let usher = Usher::start(&simple(&agent, "", "timeouts: {idle: 1s}"));
        let reply = usher.chat(&ask_for_stream()).ok();

        let events = reply.events();
        assert_eq!(events.len(), 4, "{events:?}");
        let last: Value = serde_json::from_str(events[3]).unwrap();
        assert!(last["error"]["message"].as_str().unwrap().contains(cause), "{last}");
        let call = usher.only_call();
        assert_eq!(
            (&call["outcome"], &call["output_tokens"], agent.calls().len()),
            (&json!(outcome), &json!(3), 1)
        );
    }
}

#[test]
fn a_stream_that_fails_before_its_first_event_gets_a_status() {
    let agent = streaming(Wire::hang_up);
    Usher::start(&simple(&agent, "", "")).chat(&ask_for_stream()).error(502, "agent_error");
}

#[test]
fn a_quiet_stream_is_kept_alive_before_and_between_events() {
    let gates = [Gate::default(), Gate::default()];
    let waits = gates.clone();
    let agent = Agent::new(move |_, wire| {
        waits[0].wait();
        wire.start_stream("");
        wire.event(chunk("first"));
        waits[1].wait();
        wire.finish_stream();
    });
    let usher = Usher::start(&(simple(&agent, "", "") + "timeouts: {keep_alive: 50ms}"));
    let mut socket = usher.begin(&ask_for_stream());
    for (gate, next) in gates.iter().zip(["first", "[DONE]"]) {
        read_until(&mut socket, ": keep-alive\n\n");
        read_until(&mut socket, ": keep-alive\n\n");
        gate.open();
        read_until(&mut socket, next);
    }
}

#[test]
fn an_agent_that_ignores_stream_is_streamed_anyway() {
    let agent = Agent::new(|_, wire| wire.reply(200, "", completion("whole", usage(3, 4))));
    let usher = Usher::start(&simple(&agent, "", ""));
    let reply = usher.chat(&ask_for_stream()).ok();
    let first: Value = serde_json::from_str(reply.events()[0]).unwrap();
    assert_eq!(
        (&first["choices"][0]["delta"]["content"], reply.events()[1]),
        (&json!("whole"), "[DONE]")
    );
    assert_eq!(usher.only_call()["output_tokens"], 4);
}

#[test]
fn a_caller_that_stops_reading_is_dropped() {
    let agent = streaming(|wire| (0..400).for_each(|_| wire.event(chunk(&"x".repeat(100_000)))));
    let usher = Usher::start(&(simple(&agent, "", "") + "timeouts: {caller: 500ms}"));
    let _never_read = usher.begin(&ask_for_stream());
    assert_eq!(usher.only_call()["outcome"], "aborted");
}

#[test]
fn unfinished_events_count_against_the_total_buffered() {
    let agent = streaming(|wire| {
        wire.piece(format!("data: {}", "x".repeat(900_000)));
        wire.wait_for_hangup();
    });
    let usher =
        Usher::start(&(simple(&agent, "", "") + "limits: {max_body: 1MiB, max_buffered: 1MiB}"));
    let _waiting = [(); 3].map(|()| usher.begin(&ask_for_stream()));
    assert!(usher.logged("request", 1)[0]["cause"].as_str().unwrap().contains("buffering as much"));
}
