use proptest::prelude::*;
use serde_json::{Value, json};

use super::Messages;
use crate::openai::Chat;
use crate::sse::Parser;
use crate::{
    Answer, AnswerState, Api, Delta, Draft, Envelope, Meter, Part, Reasoning, Request, Speaker,
    StopReason, ToolCall, Usage,
};

const MESSAGES: &dyn Api = &Messages;
const CHAT: &dyn Api = &Chat;

fn decode(api: &dyn Api, body: &Value) -> Request {
    api.decode(body.to_string().into()).unwrap()
}

fn sent_to(api: &'static dyn Api, request: &Request, instructions: Option<&str>) -> Value {
    let sent = request.for_api(api, instructions).unwrap();
    serde_json::from_slice(sent.body().unwrap().bytes()).unwrap()
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn tool_loop() -> Value {
    let picture = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}});
    json!({
        "model": "m",
        "max_tokens": 50,
        "system": "Be brief",
        "tools": [{"name": "look", "input_schema": {"type": "object"}}],
        "tool_choice": {"type": "any", "disable_parallel_tool_use": true},
        "messages": [
            {"role": "user", "content": "What is on my screen?"},
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "hm", "signature": "sig"},
                {"type": "tool_use", "id": "t1", "name": "look", "input": {"zoom": 2}},
            ]},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "t1", "content": [text("Here"), picture]},
            ]},
        ],
    })
}

#[test]
fn a_tools_result_is_no_turn_of_the_users() {
    let index = decode(MESSAGES, &tool_loop()).index;
    assert_eq!(
        (index.user_turns(), index.user_texts(0)),
        (1, vec!["What is on my screen?".into()])
    );
    let last = index.messages().next_back().unwrap();
    assert_eq!((last.speaker(), last.tool_call_id().as_deref()), (Speaker::Tool, Some("t1")));
    assert!(index.has_tools() && index.has_images());
}

#[test]
fn a_tool_loop_crosses_to_chat() {
    let sent = sent_to(CHAT, &decode(MESSAGES, &tool_loop()), None);
    let call = json!({"id": "t1", "type": "function", "function": {"name": "look", "arguments": r#"{"zoom":2}"#}});
    let picture = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}});
    let messages = json!([
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "What is on my screen?"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "t1", "content": "Here"},
        {"role": "user", "content": [picture]},
    ]);
    assert_eq!(sent["messages"], messages);
    assert_eq!(
        (&sent["tool_choice"], &sent["parallel_tool_calls"]),
        (&json!("required"), &json!(false))
    );
}

#[test]
fn a_tool_loop_crosses_from_chat_with_its_signatures_and_cache_markers() {
    let marker = json!({"type": "ephemeral"});
    let thinking = json!({"type": "thinking", "thinking": "hm", "signature": "sig"});
    let call = |id| json!({"id": id, "function": {"name": "find", "arguments": ""}});
    let body = json!({"messages": [
        {"role": "system", "content": [{"type": "text", "text": "Long", "cache_control": marker}]},
        {"role": "user", "content": "Go"},
        {"role": "assistant", "content": "", "thinking_blocks": [thinking], "tool_calls": [call("f.a:0"), call("b")]},
        {"role": "tool", "tool_call_id": "f.a:0", "content": "1"},
        {"role": "tool", "tool_call_id": "b", "content": ""},
    ]});
    let sent = sent_to(MESSAGES, &decode(CHAT, &body), Some("First"));
    assert_eq!(
        sent["system"],
        json!([text("First"), {"type": "text", "text": "Long", "cache_control": marker}])
    );
    let used = |id| json!({"type": "tool_use", "id": id, "name": "find", "input": {}});
    assert_eq!(sent["messages"][1]["content"], json!([thinking, used("f_a_0"), used("b")]));
    let results = json!([
        {"type": "tool_result", "tool_use_id": "f_a_0", "content": [text("1")]},
        {"type": "tool_result", "tool_use_id": "b"},
    ]);
    assert_eq!(sent["messages"][2]["content"], results);
}

#[test]
fn what_cannot_cross_is_refused_by_name() {
    let hosted = json!({"messages": [{}], "tools": [{"type": "web_search_20250305", "name": "w"}]});
    let any_json = json!({"messages": [{"role": "user", "content": "a"}], "response_format": {"type": "json_object"}});
    for (from, to, body, cause) in [
        (MESSAGES, CHAT, hosted, "`web_search_20250305` cannot be sent to an OpenAI chat agent"),
        (CHAT, MESSAGES, any_json, "`response_format` with no schema"),
        (MESSAGES, CHAT, json!({"messages": [{"content": 7}]}), "neither text nor a block"),
        (MESSAGES, CHAT, json!({"messages": [{}], "tools": [{}]}), "a tool with no `name`"),
        (
            CHAT,
            MESSAGES,
            json!({"messages": [{}], "web_search_options": {}}),
            "`web_search_options`",
        ),
        (CHAT, MESSAGES, json!({"messages": [{}], "n": 2}), "`n` above 1"),
    ] {
        let message = decode(from, &body).for_api(to, None).unwrap_err().message;
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn its_own_request_loses_only_unsigned_reasoning() {
    let mut body = tool_loop();
    assert_eq!(sent_to(MESSAGES, &decode(MESSAGES, &body), None), body);
    body["messages"][1]["content"][0]["signature"] = json!("");
    let sent = sent_to(MESSAGES, &decode(MESSAGES, &body), Some("First"));
    assert_eq!(sent["messages"][1]["content"], json!([body["messages"][1]["content"][1]]));
    assert_eq!(sent["system"], json!([text("First"), text("Be brief")]));
}

#[test]
fn the_cache_of_an_hour_is_found_however_it_is_spelled() {
    for (ttl, is_long) in [("5m", false), ("1h", true), (r"\u0031h", true)] {
        let body =
            format!(r#"{{"messages":[{{"content":"\"1h\""}}],"cache_control":{{"ttl":"{ttl}"}}}}"#);
        assert_eq!(MESSAGES.decode(body.into()).unwrap().has_long_cache(), is_long, "{ttl}");
    }
}

#[test]
fn a_lone_block_and_a_documents_caption_are_not_lost() {
    let source = json!({"type": "text", "media_type": "text/plain", "data": "Ten days"});
    let document =
        json!({"type": "document", "source": source, "title": "Leave", "context": "2026"});
    let body =
        json!({"system": text("Be brief"), "messages": [{"role": "user", "content": [document]}]});
    let messages = json!([
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "Leave\n2026\n\nTen days"},
    ]);
    assert_eq!(sent_to(CHAT, &decode(MESSAGES, &body), None)["messages"], messages);
}

#[test]
fn settings_that_the_api_refuses_together_are_not_sent_together() {
    let tools = json!([{"function": {"name": "find"}}]);
    let mut body = json!({"messages": [{"content": "a"}], "tools": tools, "temperature": 1.5, "reasoning_effort": "xhigh"});
    let sent = sent_to(MESSAGES, &decode(CHAT, &body), None);
    assert_eq!(json!([sent["thinking"]["type"], sent["temperature"]]), json!(["adaptive", null]));
    assert_eq!(sent["output_config"]["effort"], "xhigh");
    body["tool_choice"] = "required".into();
    let sent = sent_to(MESSAGES, &decode(CHAT, &body), None);
    assert_eq!(json!([sent["thinking"], sent["temperature"]]), json!([null, 1]));
}

fn parts() -> impl Strategy<Value = Vec<Part>> {
    let call = |(id, text): (usize, String)| {
        let arguments = json!({"q": text}).to_string();
        Part::ToolCall(ToolCall { id: format!("t{id}"), name: "find".to_owned(), arguments })
    };
    (".{1,6}", ".{1,6}", prop::collection::vec(".{0,6}", 0..4)).prop_map(
        move |(thought, said, calls)| {
            let reasoning = Part::Reasoning(Reasoning { text: thought, ..Reasoning::default() });
            [reasoning, Part::Text(said)]
                .into_iter()
                .chain(calls.into_iter().enumerate().map(call))
                .collect()
        },
    )
}

/// The pieces of `parts`, with the calls' arguments interleaved.
fn deltas(parts: &[Part]) -> Vec<Delta> {
    let mut first = Vec::new();
    let mut second = Vec::new();
    for (index, part) in parts.iter().cloned().enumerate() {
        let Part::ToolCall(mut call) = part else {
            first.push(Delta::Part { index, part });
            continue;
        };
        let rest = ToolCall { arguments: call.arguments.split_off(3), ..ToolCall::default() };
        first.push(Delta::Part { index, part: Part::ToolCall(call) });
        second.push(Delta::Part { index, part: Part::ToolCall(rest) });
    }
    [first, second].concat()
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn an_answer_survives_every_form_in_every_api(parts in parts()) {
        let stop = if parts.len() > 2 { StopReason::ToolCalls } else { StopReason::End };
        let answer = Answer { stop, ..Answer::of(parts) };
        let usage = Usage { fresh_input: 3, cached_input: 5, cache_write: 7, output: 11 };
        let asked = json!({"messages": [{}], "input": "", "thinking": {"type": "adaptive"}, "stream_options": {"include_usage": true}});
        for api in [MESSAGES, CHAT, &crate::openai::responses::Responses] {
            let request = decode(api, &asked);
            let mut encoder = api.encoder(Envelope { id: "1", model: "m", created: 0, request: Some(&request) });
            let whole = encoder.whole(&answer, usage).to_string();
            let mut events = Vec::new();
            for delta in deltas(&answer.parts) {
                let Delta::Part { index, part } = delta else { continue };
                events.extend(encoder.delta(index, &part));
            }
            let last = encoder.finish(&answer, usage);
            events.extend(last);

            for events in [events, api.unfold(whole.as_bytes(), true).to_vec()] {
                let mut meter = Meter::default();
                Parser::new(events.len()).push(&events, |event| drop(api.meter_event(event, &mut meter))).unwrap();
                prop_assert_eq!(meter.reported().unwrap().usage, usage);
                let [mut streamed, mut folded] = [Draft::default(), Draft::default()];
                api.read_events(&events, &mut streamed);
                api.read_output(&api.fold(&events), &mut folded);
                prop_assert_eq!(&streamed.finish(), &answer);
                prop_assert_eq!(&folded.finish(), &answer);
            }
        }
    }

    #[test]
    fn the_cache_is_counted_beside_the_input_wherever_the_stream_says_it(
        counts in prop::array::uniform4(1..100_000_u64),
        is_repeated: bool,
    ) {
        let [fresh_input, cached_input, cache_write, output] = counts;
        let start = json!({
            "input_tokens": fresh_input,
            "cache_read_input_tokens": cached_input,
            "cache_creation_input_tokens": cache_write,
            "output_tokens": 1,
        });
        let mut end = if is_repeated { start.clone() } else { json!({"input_tokens": null}) };
        end["output_tokens"] = output.into();
        let mut meter = Meter::default();
        super::usage::meter_event(&json!({"type": "message_start", "message": {"usage": start}}), &mut meter);
        prop_assert!(meter.reported().is_none());
        super::usage::meter_event(&json!({"type": "message_delta", "delta": {}, "usage": end}), &mut meter);
        prop_assert_eq!(meter.reported().unwrap().usage, Usage { fresh_input, cached_input, cache_write, output });
    }
}

#[test]
fn a_cut_or_a_refusal_is_told_to_a_model_apis_caller_and_fails_for_any_other() {
    for (reason, stop) in
        [("max_tokens", StopReason::Length), ("refusal", StopReason::ContentFilter)]
    {
        let draft = || {
            let mut draft = Draft::default();
            MESSAGES.read_output(
                &json!({"content": [text("Half")], "stop_reason": reason}),
                &mut draft,
            );
            draft
        };
        assert_eq!(
            draft().finish(),
            Answer { stop, ..Answer::text(AnswerState::Completed, "Half") }
        );
        assert_eq!(draft().finish_plain().state, AnswerState::Failed);
    }
}
