use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Continuation, Responses, referenced_id, with_input};
use crate::anthropic::Messages;
use crate::openai::Chat;
use crate::{
    Answer, Api, Delta, Draft, Envelope, Part, Reasoning, Request, Speaker, ToolCall, Usage,
};

fn decode(api: &dyn Api, body: &Value) -> Request {
    api.decode(body.to_string().into()).unwrap()
}

fn sent_to(api: &'static dyn Api, request: &Request, instructions: Option<&str>) -> Value {
    let sent = request.for_api(api, instructions).unwrap();
    serde_json::from_slice(sent.body().unwrap().bytes()).unwrap()
}

fn tool_loop() -> Value {
    let call =
        |id| json!({"type": "function_call", "call_id": id, "name": "look", "arguments": "{}"});
    let picture = json!({"type": "input_image", "image_url": "data:image/png;base64,AA=="});
    json!({
        "instructions": "Be brief",
        "tools": [{"type": "function", "name": "look", "parameters": {"type": "object"}}],
        "input": [
            {"role": "developer", "content": "Be kind"},
            {"role": "user", "content": [{"type": "input_text", "text": "What is on my screen?"}]},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Wait"}]},
            call("a"),
            call("b"),
            {"type": "function_call_output", "call_id": "a", "output": [picture]},
            {"type": "function_call_output", "call_id": "b", "output": "Nothing"},
        ],
    })
}

#[test]
fn a_calls_output_is_no_turn_of_the_users() {
    let index = decode(&Responses, &tool_loop()).index;
    assert_eq!(index.user_texts(0), ["What is on my screen?"]);
    let last = index.messages().next_back().unwrap();
    assert_eq!((last.speaker(), last.tool_call_id().as_deref()), (Speaker::Tool, Some("b")));
    assert!(index.has_tools() && index.has_images());
}

#[test]
fn items_become_turns_that_a_strict_chat_template_takes() {
    let sent = sent_to(&Chat, &decode(&Responses, &tool_loop()), Some("First"));
    let messages = sent["messages"].as_array().unwrap();
    let roles: Vec<_> = messages.iter().map(|message| &message["role"]).collect();
    assert_eq!(roles, ["system", "user", "assistant", "tool", "tool", "user"]);
    assert_eq!(messages[0]["content"], "First\n\nBe brief\n\nBe kind");
    assert_eq!(messages[2]["tool_calls"][1]["id"], "b");
}

#[test]
fn a_tool_loop_comes_back_from_chat_as_it_went() {
    let chat = sent_to(&Chat, &decode(&Responses, &tool_loop()), None);
    let back = sent_to(&Responses, &decode(&Chat, &chat), None);
    assert_eq!(back["input"][2], tool_loop()["input"][3]);
    assert_eq!(back["input"][5], tool_loop()["input"][6]);
    assert_eq!(json!([back["store"], back["tools"][0]["strict"]]), json!([false, false]));
}

#[test]
fn anthropics_signature_returns_to_anthropic_and_reaches_no_other_provider() {
    let thought = Reasoning { text: "hm".into(), signature: "sig".into(), is_redacted: false };
    let answer = Answer::of(vec![Part::Reasoning(thought), Part::Text("Hi".into())]);
    let encoder = Responses.encoder(Envelope { id: "1", model: "m", created: 0, request: None });
    let output = &encoder.whole(&answer, Usage::default())["output"];
    let next = decode(
        &Responses,
        &json!({"input": [{"role": "user", "content": "a"}, output[0], output[1]]}),
    );

    let thinking = json!({"type": "thinking", "thinking": "hm", "signature": "sig"});
    assert_eq!(sent_to(&Messages, &next, None)["messages"][1]["content"][0], thinking);
    let native = sent_to(&Responses, &next, None);
    assert_eq!(native["input"][1]["content"][0]["text"], "Hi");
    assert!(!native.to_string().contains("usher"), "{native}");
}

#[test]
fn a_continued_request_says_nothing_of_what_usher_has_done_for_it() {
    let body = json!({"previous_response_id": "r", "input": "Hi", "background": true, "stream": true, "top_p": 1});
    let request = decode(&Responses, &body);
    let continuation = Continuation::of(request.body().unwrap()).unwrap();
    let input = continuation.input.iter().map(|item| &**item);
    let whole = with_input(request.body().unwrap(), input, None, true).unwrap();
    let expected = json!({"input": [{"role": "user", "content": "Hi"}], "top_p": 1});
    assert_eq!(sent_to(&Responses, &whole, None), expected);
}

#[test]
fn only_a_bare_id_is_a_reference() {
    let id_in = |item: Value| referenced_id(&serde_json::value::to_raw_value(&item).unwrap());
    assert_eq!(id_in(json!({"type": "item_reference", "id": "a"})).as_deref(), Some("a"));
    assert_eq!(id_in(json!({"id": "a"})).as_deref(), Some("a"));
    assert_eq!(id_in(json!({"type": "reasoning", "id": "a"})), None);
    assert_eq!(id_in(json!({"id": "a", "role": "user", "content": "Hi"})), None);
}

#[test]
fn hosted_tools_are_named_without_their_versions() {
    let types = ["function", "web_search_preview_2025_03_11", "apply_patch", "code_interpreter"];
    let body = json!({"input": "a", "tools": types.map(|kind| json!({"type": kind}))});
    assert_eq!(decode(&Responses, &body).hosted_tools(), ["web_search", "code_interpreter"]);
}

/// A piece of a model's output: text, reasoning, or the arguments of one of two calls.
fn piece() -> impl Strategy<Value = (Option<u64>, Part)> {
    (0..4_u64, ".{1,4}").prop_map(|(kind, text)| match kind {
        0 => (None, Part::Text(text)),
        1 => (None, Part::Reasoning(Reasoning { text, ..Reasoning::default() })),
        call => {
            let id = format!("call_{call}");
            (Some(call), Part::ToolCall(ToolCall { id, name: String::new(), arguments: text }))
        }
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_stream_ends_in_the_whole_response_and_its_deltas_add_up_to_that(
        pieces in prop::collection::vec(piece(), 1..8),
    ) {
        let envelope = Envelope { id: "1", model: "a", created: 0, request: None };
        let mut encoder = Responses.encoder(envelope);
        let mut draft = Draft::default();
        let mut events = Vec::new();
        for (index, part) in pieces {
            draft.add(index, part);
            for delta in draft.take_deltas() {
                if let Delta::Part { index, part } = delta {
                    events.extend(encoder.delta(index, &part));
                }
            }
        }
        let answer = draft.into_unchecked();
        events.extend(encoder.finish(&answer, Usage::default()));
        let whole = encoder.whole(&answer, Usage::default());
        prop_assert_eq!(&Responses.fold(&events), &whole);

        let api: &dyn Api = &Responses;
        let [mut from_events, mut from_whole] = [Draft::default(), Draft::default()];
        api.read_events(&events, &mut from_events);
        api.read_output(&whole, &mut from_whole);
        prop_assert_eq!(from_events.parts(), from_whole.parts());
    }
}
