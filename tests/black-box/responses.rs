//! `/v1/responses`: what Usher keeps of a response, and who can reach it.

use rustix::process::Signal;

use crate::support::*;

const PATH: &str = "/v1/responses";

fn follow(previous: &Value, text: &str) -> Value {
    json!({"model": "auto", "input": text, "previous_response_id": previous["id"]})
}

fn path_of(response: &Value) -> String {
    format!("{PATH}/{}", response["id"].as_str().unwrap())
}

fn text_of(response: &Value) -> &str {
    response["output"][0]["content"][0]["text"].as_str().unwrap()
}

impl Usher {
    #[track_caller]
    fn respond(&self, request: Value) -> Value {
        self.send(PATH, &request).ok().json()
    }

    fn delete_as(&self, key: &str, path: &str) -> Reply {
        Self::client().delete(format!("http://{}{path}", self.address)).bearer_auth(key).into()
    }

    #[track_caller]
    fn response_once(&self, response: &Value, status: &str) -> Value {
        eventually(|| self.get(&path_of(response)).ok().json()["status"] == status);
        self.get(&path_of(response)).json()
    }
}

#[test]
fn a_previous_response_returns_to_its_agent_with_its_history_even_after_a_crash() {
    let agent = Agent::wrapping();
    let usher = Usher::start(&cast(&agent, &["one", "two"], "routing: {fallback: one}"));
    let first = usher.respond(json!({"model": "two", "input": "a", "instructions": "Be brief"}));
    let second = usher.respond(follow(&first, "b"));
    let usher = Usher::serve(usher.stop(Signal::KILL));

    let third = usher.respond(follow(&second, "c"));
    assert_eq!((text_of(&third), &third["previous_response_id"]), ("two(c)", &second["id"]));
    let messages = &agent.last_call().json()["messages"];
    assert_eq!(each(messages, "content"), json!(["a", "two(a)", "b", "two(b)", "c"]));
    assert_eq!(usher.get(&path_of(&first)).json(), first);
}

#[test]
fn a_response_is_private_to_its_caller_and_its_user_and_can_be_deleted() {
    let agent = Agent::wrapping();
    let usher = Usher::start(&cast(&agent, &["one"], "routing: {fallback: one}"));
    let first = usher.respond(json!({"input": "secret", "user": "ann"}));
    let as_other = |body: Value| Reply::from(usher.post(PATH).bearer_auth("other-key").json(&body));
    as_other(follow(&first, "b")).error(404, "not_found");
    usher.delete_as("other-key", &path_of(&first)).error(404, "not_found");
    let reference = json!({"type": "item_reference", "id": first["output"][0]["id"]});
    as_other(json!({"input": [reference, {"role": "user", "content": "b"}]}))
        .error(404, "not_found");
    usher.send(PATH, &json!({"input": [reference], "user": "bob"})).error(404, "not_found");
    let mut as_bob = follow(&first, "b");
    as_bob["user"] = "bob".into();
    usher.send(PATH, &as_bob).error(404, "not_found");
    assert_eq!(agent.calls().len(), 1);

    usher.respond(json!({"input": [{"role": "user", "content": "a"}, reference, {"role": "user", "content": "b"}]}));
    assert_eq!(agent.last_call().json()["messages"][1]["content"], "one(secret)");
    assert_eq!(usher.delete_as(KEY, &path_of(&first)).ok().json()["deleted"], true);
    usher.get(&path_of(&first)).error(404, "not_found");
    usher.send(PATH, &follow(&first, "b")).error(404, "not_found");
}

#[test]
fn a_response_that_is_not_stored_leaves_no_text() {
    let agent = Agent::wrapping();
    let usher = Usher::start(&cast(&agent, &["one"], "routing: {fallback: one}"));
    let response = usher.respond(json!({"input": "forget-this", "store": false}));
    usher.get(&path_of(&response)).error(404, "not_found");
    assert!(!usher.stop(Signal::TERM).stores("forget-this"));
}

#[test]
fn a_responses_agent_is_sent_the_history_and_its_own_id_is_never_shown() {
    let (agent, usher) = backend("responses");
    let streamed = usher.send(PATH, &json!({"input": "a", "stream": true, "store": true})).ok();
    assert!(agent.last_call().json()["store"].is_null());
    assert!(!streamed.text.contains("resp_theirs"));
    let last: Value = serde_json::from_str(streamed.events().pop().unwrap()).unwrap();
    assert_eq!(usher.get(&path_of(&last["response"])).json(), last["response"]);

    usher.respond(follow(&last["response"], "b"));
    let sent = agent.last_call().json();
    let turn = |text| json!({"role": "user", "content": text});
    assert_eq!(sent["input"], json!([turn("a"), text_item("ok"), turn("b")]));
    assert!(sent["previous_response_id"].is_null());
}

#[test]
fn an_a2a_agent_keeps_its_context_along_a_chain_but_not_into_a_branch() {
    let (agent, usher) = backend("a2a");
    let sent = || agent.asked("SendStreamingMessage").pop().unwrap()["message"].clone();
    let first = usher.respond(json!({"input": "first"}));
    usher.respond(follow(&first, "second"));
    assert_eq!(pick(&sent(), ["contextId", "parts"]), json!(["c1", [{"text": "second"}]]));

    usher.respond(follow(&first, "instead"));
    let parts = sent()["parts"].to_string();
    assert!(sent()["contextId"].is_null() && parts.contains("first") && !parts.contains("second"));
}

#[test]
fn a_background_response_is_polled_streamed_continued_and_cancelled() {
    let (agent, gate) = Agent::gated(10, 5);
    let usher = Usher::start(&simple(&agent, "", PRICE));
    let request = json!({"input": "a", "background": true, "metadata": {"job": "7"}});
    let submit = || -> Reply {
        usher.post(PATH).bearer_auth(KEY).header("idempotency-key", "k").json(&request).into()
    };
    let queued = submit().ok().json();
    assert_eq!(pick(&queued, ["status", "background"]), json!(["queued", true]));
    assert_eq!(submit().ok().json()["id"], queued["id"]);
    usher.response_once(&queued, "in_progress");
    usher.send(PATH, &follow(&queued, "b")).error(409, "task_conflict");

    let doomed = usher.respond(json!({"input": "b", "background": true}));
    let cancel = |response| usher.send(&format!("{}/cancel", path_of(response)), &json!({}));
    for _ in 0..2 {
        assert_eq!(cancel(&doomed).ok().json()["status"], "cancelled");
    }
    gate.open();
    let events = usher.get(&format!("{}?stream=true&starting_after=1", path_of(&queued))).ok();
    assert!(events.events()[0].contains(r#""sequence_number":2"#), "{}", events.text);
    assert!(events.events().last().unwrap().contains("response.completed"));
    let done = usher.response_once(&queued, "completed");
    assert_eq!((text_of(&done), &done["metadata"]["job"]), ("ok", &json!("7")));
    assert_eq!(done["usage"]["total_tokens"], 15);
    cancel(&done).error(400, "invalid_request");
    usher.respond(follow(&done, "c"));
    assert_eq!(each(&agent.last_call().json()["messages"], "content"), json!(["a", "ok", "c"]));

    let task =
        format!("/v1/tasks/{}", uuid::Uuid::parse_str(&done["id"].as_str().unwrap()[5..]).unwrap());
    usher.get(&task).ok();
    usher.delete_as(KEY, &path_of(&done)).ok();
    usher.get(&task).error(404, "not_found");
}

#[test]
fn a_background_response_that_fails_says_why() {
    let agent = Agent::playing(|_, _| Err(400));
    let usher = Usher::start(&cast(&agent, &["one"], "routing: {fallback: one}"));
    let queued = usher.respond(json!({"input": "a", "background": true}));
    assert_eq!(usher.response_once(&queued, "failed")["error"]["code"], "agent_refused");
}

#[test]
fn a_hosted_tool_is_charged_its_fee_and_refused_by_name_where_it_has_none() {
    let search = json!({"id": "ws_1", "type": "web_search_call", "status": "completed"});
    let read = json!({"id": "ws_2", "type": "web_search_call", "action": {"type": "open_page"}});
    let agent = Agent::responding(json!([search, search, read, text_item("ok")]));
    let fees = "price: {per_call: 1}, tool_prices: {web_search: 0.25}";
    let policy = simple(&agent, "budget: {usd: 100, per: day}", fees);
    let usher = Usher::start(&policy.replace("{url:", "{api: responses, url:"));
    let with = |tool: &str, stream: bool| {
        usher.send(PATH, &json!({"input": "a", "tools": [{"type": tool}], "stream": stream}))
    };
    assert_eq!(with("web_search_preview", false).ok().header("x-usher-cost-usd"), "1.5");
    with("web_search", true).ok();
    assert!(agent.last_call().json()["max_tool_calls"].is_null());
    assert!(
        with("code_interpreter", false).error(400, "invalid_request").contains("code_interpreter")
    );
    usher.run(&["usage", "reprice", "echo"]);
    assert_eq!(usher.total()["cost_usd"], "3");

    usher.reload(&policy.replace("{url:", "{api: responses, url:").replace("usd: 100", "usd: 10"));
    with("web_search", false).ok();
    assert_eq!(agent.last_call().json()["max_tool_calls"], 10);

    for kind in ["openai", "anthropic", "a2a"] {
        let (_agent, usher) = backend(kind);
        let request = json!({"model": "agent", "input": "a", "tools": [{"type": "web_search"}]});
        assert!(usher.send(PATH, &request).error(400, "invalid_request").contains("web_search"));
    }
}

#[test]
fn geminis_thought_signature_comes_back_with_its_call() {
    let extra = json!({"google": {"thought_signature": "c2ln"}});
    let function = json!({"name": "f", "arguments": "{}"});
    let call = json!({"id": "c", "type": "function", "function": function, "extra_content": extra});
    let choices = json!([{"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]);
    let agent = Agent::new(move |_, wire| wire.reply(200, "", json!({"choices": choices})));
    let usher = Usher::start(&simple(&agent, "", ""));
    let sent_back = || agent.last_call().json()["messages"][1]["tool_calls"][0].clone();

    let first = usher.respond(json!({"input": "a"}));
    let result = json!({"type": "function_call_output", "call_id": "c", "output": "1"});
    usher.respond(json!({"input": [result], "previous_response_id": first["id"]}));
    assert_eq!(sent_back(), call);

    let mut request = ask_with("a", json!({"max_tokens": 9}));
    let content = usher.messages(&[], &request).ok().json()["content"].clone();
    let result = json!([{"type": "tool_result", "tool_use_id": "c", "content": "1"}]);
    let turns = [
        json!({"role": "assistant", "content": content}),
        json!({"role": "user", "content": result}),
    ];
    request["messages"].as_array_mut().unwrap().extend(turns);
    usher.messages(&[], &request).ok();
    assert_eq!(sent_back(), call);
}

#[test]
fn a_chain_stays_on_its_model() {
    let agent = Agent::wrapping();
    let usher = Usher::start(&simple(&agent, "", "models: {small: {}, large: {}}"));
    let mut response = usher.respond(json!({"model": "large", "input": "a"}));
    for _ in 0..2 {
        response = usher.respond(follow(&response, "b"));
        assert_eq!(text_of(&response), "large(b)");
    }
}

#[test]
fn a_cut_stream_ends_in_order_and_its_response_has_failed() {
    let agent = Agent::new(|_, wire| {
        wire.start_stream("");
        wire.event(chunk("Half"));
        wire.hang_up();
    });
    let usher = Usher::start(&simple(&agent, "", ""));
    let reply = usher.send(PATH, &json!({"input": "a", "stream": true}));
    let events: Vec<Value> = reply.events().iter().map(|data| data.parse().unwrap()).collect();
    assert!(events.iter().enumerate().all(|(number, event)| event["sequence_number"] == number));
    let [.., error, failed] = &events[..] else { panic!("{}", reply.text) };
    assert_eq!([&error["type"], &failed["type"]], ["error", "response.failed"]);
    assert_eq!(usher.get(&path_of(&events[0]["response"])).json(), failed["response"]);
}

#[test]
fn a_background_response_that_a_crash_interrupted_has_failed() {
    let agent = Agent::new(|_, wire| wire.wait_for_hangup());
    let usher = Usher::start(&simple(&agent, "", ""));
    let queued = usher.respond(json!({"input": "a", "background": true}));
    agent.wait_for_calls(1);
    let usher = Usher::serve(usher.stop(Signal::KILL));
    let failed = usher.response_once(&queued, "failed");
    assert_eq!((&failed["error"]["code"], &failed["output"]), (&json!("stopped"), &json!([])));
}
