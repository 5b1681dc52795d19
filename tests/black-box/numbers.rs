//! A number keeps every digit, wherever Usher reads the JSON that holds it.

use crate::support::*;

/// Beyond 64 bits, 128 bits, and a double's digits and range.
const NUMBERS: &str = "[18446744073709551617,-170141183460469231731687303715884105727,\
                       340282366920938463463374607431768211457,0.1234567890123456789012,1.10,1e+400]";

fn data() -> Value {
    serde_json::from_str(&format!(r#"{{"numbers":{NUMBERS}}}"#)).unwrap()
}

#[track_caller]
fn assert_whole(text: &str, times: usize) {
    assert_eq!(text.matches(NUMBERS).count(), times, "{text}");
}

#[test]
fn a_tools_schema_arguments_and_result_keep_their_numbers() {
    let agent = Agent::mcp_with(|method, params| match method {
        "tools/list" => {
            let property = json!({"items": {"enum": data()["numbers"]}});
            let schema = json!({"type": "object", "properties": {"numbers": property}});
            json!({"tools": [{"name": "sum", "inputSchema": schema}]})
        }
        _ => {
            let annotations = json!({"priority": 0.5});
            let part =
                json!({"type": "text", "text": "ok", "annotations": annotations, "_meta": data()});
            json!({"content": [part], "structuredContent": params["arguments"]})
        }
    });
    let usher = Usher::start(&format!(
        "callers: {{app: {{key: {KEY}}}}}\nagents: {{echo: {{mcp: {{url: '{}'}}}}}}",
        agent.url()
    ));
    assert_whole(&usher.rpc_as(KEY, "/mcp", "tools/list", json!({})).text, 1);

    let reply = usher.call_tool("echo__sum", data());
    assert_whole(&agent.last_call().body, 1);
    assert_whole(&reply.text, 2);
    assert_eq!(reply.result()["content"][0]["annotations"]["priority"], 0.5);
}

#[test]
fn an_a2a_data_part_keeps_its_numbers_in_a_stored_task_too() {
    let agent = Agent::a2a(false, |_, params, wire| {
        let mut done = task("COMPLETED", "");
        done["artifacts"][0]["parts"] = params["message"]["parts"].clone();
        wire.result(json!({"task": done}));
    });
    let usher = Usher::start(&simple(&agent, "", "").replace("openai:", "a2a:"));
    let send = || message("", json!({"parts": [{"data": data()}]}));
    assert_whole(&usher.a2a("SendMessage", send()).result()["task"]["artifacts"].to_string(), 1);

    let mut later = send();
    later["configuration"] = json!({"returnImmediately": true});
    let id = usher.a2a("SendMessage", later).result()["task"]["id"].clone();
    let stored = || usher.a2a("GetTask", json!({"id": id})).result();
    eventually(|| stored()["status"]["state"] == "TASK_STATE_COMPLETED");
    assert_whole(&stored()["artifacts"].to_string(), 1);
}

#[test]
fn a_translated_tool_call_keeps_its_numbers() {
    let agent = Agent::new(|_, wire| {
        let function = json!({"name": "sum", "arguments": data().to_string()});
        let message =
            json!({"tool_calls": [{"id": "c2", "type": "function", "function": function}]});
        let choice = json!({"message": message, "finish_reason": "tool_calls"});
        wire.reply(200, "", json!({"choices": [choice], "usage": usage(9, 1)}));
    });
    let usher = Usher::start(&simple(&agent, "", ""));
    let call = json!({"type": "tool_use", "id": "c1", "name": "sum", "input": data()});
    let result = json!({"type": "tool_result", "tool_use_id": "c1", "content": "again"});
    let messages = json!([
        {"role": "user", "content": "add"},
        {"role": "assistant", "content": [call]},
        {"role": "user", "content": [result]},
    ]);
    let request = json!({"model": "echo", "max_tokens": 9, "messages": messages});
    assert_whole(&usher.messages(&[], &request).ok().text, 1);
    assert_whole(&agent.last_call().body, 1);
}

#[test]
fn a_registered_template_keeps_its_numbers() {
    let agent = Agent::new(|_, wire| wire.reply(200, "", json!({"answer": "ok"})));
    let usher = Usher::start(&simple(&agent, "", ""));
    let register = |body: &Value| {
        let http = json!({"url": agent.url(), "body": body, "answer": "{{reply.answer}}"});
        usher.api("PUT agents/sums", json!({"http": http, "price": "free"}))
    };
    assert!(register(&data()).error(422, "invalid_policy").contains("not a finite number"));

    let finite = data().to_string().replace(",1e+400", "");
    assert_eq!(register(&finite.parse().unwrap()).status, 201);
    usher.chat(&to("sums", "hi")).ok();
    assert_eq!(agent.last_call().body, finite);
}
