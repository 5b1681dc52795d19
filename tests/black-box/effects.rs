//! Whether a failed call may have run: the advice to clients, keys and charges all agree.

use crate::support::*;

/// Answers with the status and the headers that the request names.
fn failing() -> Agent {
    Agent::new(|call, wire| {
        let request = call.json();
        let status = request["status"].as_u64().unwrap() as u16;
        wire.reply(status, request["headers"].as_str().unwrap(), "upstream error");
    })
}

#[test]
fn a_server_error_may_have_run_and_a_proxys_timeout_is_billed_too() {
    for (status, headers, advice, runs, outcome, cost) in [
        (500, "", "false", 1, "server_error", "0"),
        (502, "", "false", 1, "server_error", "0"),
        (504, "", "false", 1, "timed_out", "1"),
        (524, "", "false", 1, "timed_out", "1"),
        (503, "", "", 2, "refused", "0"),
        (503, "x-should-retry: false\r\n", "false", 1, "server_error", "0"),
        (500, "x-should-retry: true\r\n", "true", 2, "refused", "0"),
        (429, "x-should-retry: false\r\n", "false", 2, "refused", "0"),
    ] {
        let agent = failing();
        let usher = Usher::start(&simple(&agent, "", "price: {per_call: 1}"));
        let request = ask_with("hi", json!({"status": status, "headers": headers}));
        let [first, repeat] =
            [(); 2].map(|()| usher.chat_with(&[("idempotency-key", "k")], &request));
        let case = format!("{status} {headers}");
        assert_eq!(
            [&first, &repeat].map(|reply| reply.header("x-should-retry")),
            [advice; 2],
            "{case}"
        );
        assert_eq!(first.json()["error"]["may_have_run"] == true, runs == 1, "{case}");
        assert_eq!(agent.calls().len(), runs, "{case}");
        assert_eq!(
            pick(&usher.calls()[0], ["outcome", "cost_usd"]),
            json!([outcome, cost]),
            "{case}"
        );
    }
}

fn raising(code: i64) -> Agent {
    Agent::new(move |call, wire| {
        if !call.body.contains("tools/call") {
            return wire.serve_mcp(call, "", |_, _| json!({"tools": [tool("pay")]}));
        }
        let error = json!({"code": code, "message": "no"});
        wire.reply(200, "", json!({"jsonrpc": "2.0", "id": call.json()["id"], "error": error}));
    })
}

#[test]
fn a_tool_that_raises_mcps_timeout_has_run_and_one_that_refuses_its_arguments_has_not() {
    for (code, runs, cost) in [(-32001, 1, "1"), (-32004, 1, "1"), (-32602, 3, "0")] {
        let server = raising(code);
        let policy = simple(&server, "", "price: {per_call: 1}").replace("openai:", "mcp:");
        let usher = Usher::start(&policy.replace("routing: {fallback: echo}", ""));
        let send = || {
            let params = json!({"name": "echo__pay", "arguments": {"text": "5"}});
            let request = usher.rpc("/mcp", "tools/call", params).header("idempotency-key", "k");
            Reply::from(request.bearer_auth(KEY))
        };
        assert_eq!(send().codes(), (200, code));
        assert!([send(), send()].iter().all(|repeat| repeat.status != 404));
        assert_eq!(server.asked("tools/call").len(), runs, "{code}");
        assert_eq!(usher.total()["cost_usd"], cost, "{code}");
    }
}
