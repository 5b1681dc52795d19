//! Workflows as agents, and their runs.

use rustix::process::Signal;

use crate::support::*;

const FIRST: &str = "one: {agent: a, input: '{{input}}'}";
const SECOND: &str = "two: {needs: one, agent: b, input: '{{one}}'}";
const SIGN: &str = "sign: {needs: one, approval: 'Send {{one.text}}?'}";
const AFTER_SIGN: &str = "two: {needs: sign, agent: b, input: '{{one}}, {{sign.data.comment}}'}";

/// As [`Agent::wrapping`], but calls to `held` wait for the gate.
fn wrapping_held_at(held: &'static str) -> (Agent, Gate) {
    let gate = Gate::default();
    let waiting = gate.clone();
    let agent = Agent::playing(move |model, text| {
        (model == held).then(|| waiting.wait());
        Ok(format!("{model}({text})"))
    });
    (agent, gate)
}

#[test]
fn independent_steps_run_at_once_and_each_gets_only_what_it_names() {
    let gate = Gate::default();
    let waiting = gate.clone();
    let agent = Agent::playing(move |model, text| {
        match model {
            "a" => return Ok(json!({"city": "Oslo", "private": "x"}).to_string()),
            "b" => waiting.wait(),
            _ => waiting.open(),
        }
        Ok(format!("{model}({text})"))
    });
    let steps = flow(&[
        FIRST,
        "left: {needs: one, agent: b, input: {city: '{{one.data.city}}', days: 3}}",
        "right: {needs: one, agent: c, input: 'Weather in {{one.data.city}}'}",
        "last: {needs: [left, right], agent: d, input: '{{left}} {{right}}'}",
    ]);
    let policy = cast(&agent, &["a", "b", "c", "d"], &(steps + "routing: {fallback: flow}"));
    let usher = Usher::start(
        &policy.replace(KEY, &format!("{KEY}, rate: {{concurrent: 1, requests: 1/hour}}")),
    );
    let reply = usher.chat(&talk(&["Earlier words", "Plan {{one}}"]));
    assert_eq!(reply.content(), r#"d(b({"city":"Oslo","days":3}) c(Weather in Oslo))"#);
    assert_eq!([&reply.route(), reply.header("x-usher-cost-usd")], ["flow by fallback", "4"]);
    assert_eq!(reply.json()["usage"], usage(40, 20));
    assert_eq!(
        agent.calls()[0].json()["messages"],
        json!([{"role": "user", "content": "Plan {{one}}"}])
    );

    let run = usher.task(reply.header("x-usher-task-id"));
    assert_eq!(each(&run["steps"], "cost_usd"), json!(["1", "1", "1", "1"]));
    assert_eq!(pick(&usher.total(), ["requests", "cost_usd", "input_tokens"]), json!([1, "4", 40]));
    let by_stage = usher.json(&["usage", "--by", "stage"])["rows"][0].clone();
    assert_eq!(pick(&by_stage, ["stage", "cost_usd"]), json!(["workflow/flow", "4"]));
    let tree = usher.listed(&reply)["tree"].clone();
    assert_eq!(
        each(&tree["requests"], "endpoint"),
        json!(["chat", "task", "step", "step", "step", "step"])
    );
    assert_eq!(
        [&tree["cost_usd"], &usher.agent("flow")["workflow"]["last_day_cost_usd"]],
        ["4", "4"]
    );
}

#[test]
fn a_workflow_has_skills_and_answers_in_every_protocol() {
    let skills = "    skills: {review: {triggers: [Review this contract]}}";
    let usher =
        Usher::start(&cast(&Agent::wrapping(), &["a", "b"], &(flow(&[FIRST, SECOND]) + skills)));
    let (text, answer) = ("Review this contract", "b(a(Review this contract))");
    let reply = usher.say(text);
    assert_eq!([reply.route(), reply.content()], ["flow/review by similarity", answer]);
    usher.chat(&talk(&[text, "yes, go ahead"])).error(422, "no_route");
    let streamed = usher.chat(&ask_with(text, json!({"stream": true}))).ok();
    assert!(streamed.events()[0].contains(answer) && streamed.events().last() == Some(&"[DONE]"));
    assert_eq!(usher.task_once(&usher.submit(&ask(text)), "completed")["text"], answer);
    assert_eq!(
        usher.call_tool("ask", json!({"message": text})).result()["content"][0]["text"],
        answer
    );
    let task = usher.a2a("SendMessage", message(text, json!({}))).result()["task"].clone();
    assert_eq!(
        [&task["artifacts"][0]["parts"][0]["text"], &task["metadata"]["usher.cost_usd"]],
        [answer, "2"]
    );
    let events = usher.a2a("SendStreamingMessage", message(text, json!({}))).ok();
    assert!(
        events.text.contains(answer)
            && events.events().last().unwrap().contains("TASK_STATE_COMPLETED")
    );
    assert_eq!(
        each(&usher.a2a("GetExtendedAgentCard", json!({})).result()["skills"], "id")[2],
        "flow/review"
    );
    assert_eq!(pick(&usher.total(), ["requests", "cost_usd"]), json!([6, "12"]));
}

#[test]
fn a_wrong_workflow_is_refused_at_load_with_its_place() {
    let agent = Agent::ok();
    for (steps, more, cause) in [
        (&["one: {needs: two, agent: a, input: x}", SECOND][..], "", "cycle: one → two → one"),
        (&["one: {needs: one, agent: a, input: x}"], "", "cycle: one → one"),
        (
            &[FIRST, "two: {needs: ome, agent: b, input: x}"],
            "",
            "no step `ome`; did you mean `one`",
        ),
        (&[FIRST, "two: {agent: b, input: '{{one}}'}"], "", "add that to the step's `needs`"),
        (&["one: {agent: a, input: {x: ['{{inptu}}']}}"], "", "did you mean `input`"),
        (&["one: {agent: a, input: '{{input.city}}'}"], "", "`input.data.city`"),
        (&[FIRST], "      output: '{{two}}'", "no step `two`"),
        (&["one: {agent: c, input: x}"], "", "no agent `c`"),
        (&["one: {agent: a/none, input: x}"], "", "no skill `none`"),
        (&["one: {agent: flow, input: x}"], "", "cannot call a workflow"),
        (&["one: {agent: a}"], "", "give the step's `input`"),
        (&["one: {agent: a, input: {{input}}}"], "", "put quotes around"),
        (&["one: {agent: [a, b], merge: reviewer, input: x}"], "", "go together"),
        (&["one: {agent: a, merge: all, input: x}"], "", "nothing to merge"),
        (&["one: {agent: a, input: x, on_failure: retry}"], "", "`stop`, `last_good`, `ask`"),
        (&[FIRST, "two: {approval: x, timeout: 1s}"], "", "takes no other key"),
        (&["input: {agent: a, input: x}"], "", "is not `input`"),
        (&[], "", "from 1 to 64 steps"),
        (&[FIRST], "    price: free", "a workflow has no `price`"),
        (&[FIRST], "  c: {a2a: {url: 'http://127.0.0.1:1'}, fallback: flow}", "cannot stand in"),
    ] {
        let said = Project::new(&cast(&agent, &["a", "b"], &(flow(steps) + more))).fail(&["check"]);
        assert!(said.contains(cause) && said.contains("usher.yaml: line 1"), "{cause}: {said}");
    }
    let unpriced = cast(&agent, &["a"], &(flow(&[FIRST]) + "    budget: {usd: 1, per: day}"));
    let said = Project::new(&unpriced.replace("price: {per_call: 1}, ", "")).fail(&["check"]);
    assert!(said.contains("agent `a` has no price"), "{said}");
}

#[test]
fn each_step_is_authorised_and_the_workflows_own_limits_cover_its_steps() {
    let agent = Agent::wrapping();
    let limited = |keys| cast(&agent, &["a", "b"], &(flow(&[FIRST, SECOND]) + "    " + keys));
    let usher = Usher::start(
        &limited("budget: {usd: 3, per: day}").replace("other-key", "other-key, agents: [flow, a]"),
    );
    assert!(
        usher
            .chat_as("other-key", &to("flow", "hi"))
            .error(403, "forbidden")
            .contains("step `two`")
    );
    assert!(agent.calls().is_empty());

    usher.chat(&to("flow", "hi")).ok();
    let usher = Usher::serve(usher.stop(Signal::KILL));
    let refused = usher.chat(&to("flow", "hi"));
    assert!(
        refused.error(402, "budget_exceeded").starts_with("step `two`: the budget of agent `flow`")
    );
    assert_eq!((agent.calls().len(), refused.header("x-should-retry")), (3, "false"));
    usher.chat(&to("b", "on its own")).ok();

    usher.reload(&limited("rate: {requests: 1/hour}"));
    usher.chat(&to("flow", "hi")).ok();
    let keyed = || usher.chat_with(&[("idempotency-key", "k")], &to("flow", "hi"));
    let refused = keyed();
    refused.error(429, "rate_limited");
    assert_eq!(refused.header("retry-after"), "1");
    usher.task_once(refused.header("x-usher-task-id"), "rejected");
    usher.reload(&limited(""));
    keyed().ok();
}

#[test]
fn an_internal_agent_serves_steps_and_no_caller_that_does_not_list_it() {
    let names = ["a internal: true, skills: {pay: {triggers: [Pay this invoice]}}"];
    let more = flow(&[FIRST]) + "    skills: {pay: {triggers: [Pay this invoice for me]}}";
    let policy = cast(&Agent::wrapping(), &names, &more);
    let usher = Usher::start(&policy.replace("other-key", "other-key, agents: [a]"));
    assert_eq!(usher.say("Pay this invoice").route(), "flow/pay by similarity");
    assert!(usher.run(&["route", "Pay this invoice"]).lines().next().unwrap().contains("flow/pay"));
    usher.chat(&to("a", "hi")).error(403, "forbidden");
    assert_eq!(
        each(&usher.get("/v1/models").json()["data"], "id"),
        json!(["auto", "flow", "flow/pay"])
    );
    usher.chat_as("other-key", &to("a", "hi")).ok();

    let unpriced =
        policy.replace("price: {per_call: 1}, ", "").replace(KEY, "k, budget: {usd: 1, per: day}");
    assert!(Project::new(&unpriced).fail(&["check"]).contains("agent `a` has no price"));
}

#[test]
fn an_internal_agent_stands_in_only_where_the_policy_names_it() {
    let (agent, (_socket, closed)) = (Agent::wrapping(), closed_url());
    let skills = "skills: {pay: {triggers: [Pay this invoice]}}";
    let policy = |keys| {
        let names = [format!("a {keys}{skills}"), format!("vault internal: true, {skills}")];
        let steps = flow(&["one: {agent: a/pay, input: x}"]);
        cast(&agent, &[&names[0], &names[1]], &steps).replacen(&agent.url(), &closed, 1)
    };
    let usher = Usher::start(&policy(""));
    usher.chat(&to("flow", "hi")).error(502, "agent_unreachable");
    assert!(agent.calls().is_empty());
    usher.reload(&policy("fallback: vault, "));
    assert_eq!(usher.chat(&to("flow", "hi")).content(), "vault(x)");
}

#[test]
fn a_run_does_not_start_if_a_card_lacks_the_skill_that_a_step_names() {
    let (agent, travel) = (Agent::wrapping(), Agent::a2a_ok());
    let policy = |skill| {
        let last = format!("two: {{needs: one, agent: travel/{skill}, input: x}}");
        let travel = format!("  travel: {{a2a: {{url: '{}'}}}}", travel.url());
        cast(&agent, &["a"], &(flow(&[FIRST, &last]) + &travel))
    };
    let usher = Usher::start(&policy("flihgts"));
    let refusal = usher.chat(&to("flow", "hi")).error(404, "not_found");
    assert_eq!(refusal, "step `two`: agent `travel` has no skill `flihgts`");
    assert!(agent.calls().is_empty());
    usher.reload(&policy("flights"));
    usher.chat(&to("flow", "hi")).ok();
}

#[test]
fn the_schema_version_that_a_caller_picks_is_not_asked_of_the_steps() {
    let skill = |version| {
        format!(
            "skills: {{s: {{description: Plans trips, schemas: {{{version}: {{input: {{type: object}}}}}}}}}}"
        )
    };
    let more = flow(&["one: {agent: a/s, input: {days: 3}}"]) + "    " + &skill("outer");
    let usher = Usher::start(&cast(&Agent::wrapping(), &[&format!("a {}", skill("inner"))], &more));
    usher.chat_with(&[("x-usher-schema-version", "outer")], &to("flow/s", "{}")).ok();
}

#[test]
fn a_run_that_waits_for_its_turn_outlives_its_workflow() {
    let (agent, gate) = wrapping_held_at("a");
    for replacement in [&["a"][..], &["a", "flow"]] {
        let (calls, limited) = (agent.calls().len(), flow(&[FIRST]) + "    rate: {concurrent: 1}");
        let usher = Usher::start(&cast(&agent, &["a"], &limited));
        let first = usher.submit(&to("flow", "x"));
        agent.wait_for_calls(calls + 1);
        let second = usher.submit(&to("flow", "y"));
        usher.reload(&cast(&agent, replacement, ""));
        gate.open();
        let texts = [first, second].map(|id| usher.task_once(&id, "completed")["text"].clone());
        assert_eq!(texts, ["a(x)", "a(y)"]);
        gate.close();
    }
}

#[test]
fn inputs_and_outputs_are_checked_against_their_schemas() {
    let agent = Agent::wrapping();
    let schemas =
        |keys| format!("skills: {{s: {{description: Plans trips, schemas: {{v1: {{{keys}}}}}}}}}");
    let steps = flow(&["one: {agent: a/s, input: {days: '{{input.data.days}}'}}"]);
    let own = schemas("input: {type: object}, output: {type: object}");
    let step_agent = format!("a {}", schemas("input: {properties: {days: {type: integer}}}"));
    let usher = Usher::start(&cast(&agent, &[&step_agent], &format!("{steps}    {own}")));
    let send = |text| usher.chat(&to("flow/s", text));
    send("words").error(400, "schema_mismatch");
    assert!(send("{}").error(502, "schema_mismatch").contains("there is no `input.data.days`"));
    assert!(
        send(r#"{"days": "3"}"#)
            .error(400, "schema_mismatch")
            .contains("step `one`: the input does not match its schema: `days`")
    );
    assert!(agent.calls().is_empty());
    assert!(send(r#"{"days": 3}"#).error(502, "schema_mismatch").contains("agent `flow`"));
}

#[test]
fn a_tool_gets_data_as_arguments_and_text_only_as_text() {
    let (agent, server) = (Agent::ok(), Agent::mcp(&["find"]));
    let steps = flow(&[
        "one: {agent: docs/find, input: {text: '{{input}}'}}",
        "two: {needs: one, agent: docs/find, input: '{{input}}'}",
    ]);
    let docs = format!(
        "  docs: {{mcp: {{url: '{}'}}, skills: {{find: {{text_argument: text}}}}}}",
        server.url()
    );
    let usher = Usher::start(&cast(&agent, &[], &(steps + &docs)));
    let text = r#"{"text": "x", "force": true}"#;
    assert_eq!(usher.chat(&to("flow", text)).content(), "find");
    assert_eq!(
        each(&server.asked("tools/call").into(), "arguments"),
        json!([{"text": text}, {"text": text}])
    );
}

#[test]
fn approval_is_given_in_the_conversation_the_a2a_task_or_the_api() {
    let agent = Agent::wrapping();
    let usher = Usher::start(&cast(&agent, &["a", "b"], &flow(&[FIRST, SIGN, AFTER_SIGN])));
    let conversation = [("x-usher-conversation-id", "c")];
    let asked = usher.chat_with(&conversation, &to("flow", "x"));
    assert_eq!(
        [&asked.content(), asked.header("x-usher-task-state")],
        ["Send a(x)?", "input-required"]
    );
    usher.chat_with(&conversation, &talk(&["x", "hmm"])).error(400, "invalid_request");
    assert_eq!(
        usher.chat_with(&conversation, &talk(&["x", "Approve: today"])).content(),
        "b(a(x), today)"
    );

    let target = json!({"metadata": {"usher.target": "flow"}});
    let task = usher.a2a("SendMessage", message("y", target)).result()["task"].clone();
    assert_eq!(task["status"]["message"]["parts"], json!([{"text": "Send a(y)?"}]));
    let task = usher
        .a2a("SendMessage", message("批准，好", json!({"taskId": task["id"]})))
        .result()["task"]
        .clone();
    assert_eq!(task["artifacts"][0]["parts"], json!([{"text": "b(a(y), 好)"}]));

    let asked = usher.call_tool("ask", json!({"message": "z", "agent": "flow"})).result();
    let answer =
        json!({"message": "yes", "conversation_id": asked["structuredContent"]["conversation_id"]});
    assert_eq!(usher.call_tool("ask", answer).result()["content"][0]["text"], "b(a(z), )");

    let id = usher.chat_with(&conversation, &to("flow", "w")).header("x-usher-task-id").to_owned();
    assert_eq!(
        usher.task(&id)["question"],
        json!({"kind": "approval", "step": "sign", "text": "Send a(w)?"})
    );
    let reject = |step| {
        usher.api(
            &format!("POST tasks/{id}/input"),
            json!({"text": "reject: too dear", "step": step}),
        )
    };
    reject("one").error(409, "task_conflict");
    reject("sign").ok();
    let run = usher.task_once(&id, "rejected");
    assert_eq!(
        [&run["text"], &each(&run["steps"], "state")],
        [&json!("Rejected: too dear"), &json!(["completed", "rejected", "pending"])]
    );
    assert_eq!(agent.heard("b").len(), 3);
}

#[test]
fn a_run_resumes_from_its_last_finished_step_as_the_workflow_was_when_it_began() {
    let (agent, gate) = wrapping_held_at("b");
    let names = ["a", "b idempotent: true", "c"];
    let policy = |last: &str| cast(&agent, &names, &flow(&[FIRST, SECOND, last]));
    for edited in [policy("three: {needs: two, agent: c, input: edited}"), cast(&agent, &names, "")]
    {
        let calls = agent.calls().len();
        let usher = Usher::start(&policy("three: {needs: two, agent: c, input: '{{two}}'}"));
        let (id, version) =
            (usher.submit(&to("flow", "x")), usher.read("policy")["version"].clone());
        agent.wait_for_calls(calls + 2);
        let project = usher.stop(Signal::KILL);
        project.write_policy(&edited);
        let usher = Usher::serve(project);
        agent.wait_for_calls(calls + 3);
        gate.open();
        let run = usher.task_once(&id, "completed");
        assert_eq!(pick(&run, ["text", "policy_version"]), json!(["c(b(a(x)))", version]));
        assert_eq!(
            [each(&run["steps"], "cost_usd"), usher.total()["cost_usd"].clone()],
            [json!(["1", "2", "1"]), json!("4")]
        );
        gate.close();
    }
    assert_eq!(agent.heard("a").len(), 2);
}

#[test]
fn a_caller_that_leaves_cancels_its_run() {
    let (agent, _gate) = Agent::gated(1, 1);
    let usher = Usher::start(&cast(&agent, &["a", "b"], &flow(&[FIRST, SECOND])));
    let socket = usher.begin(&to("flow", "x"));
    agent.wait_for_calls(1);
    drop(socket);
    eventually(|| usher.read("tasks")["counts"] == json!({"canceled": 1}));
    assert_eq!(
        each(&usher.read("tasks")["tasks"][0]["steps"], "state"),
        json!(["canceled", "pending"])
    );
    assert_eq!(agent.calls().len(), 1);
}

#[test]
fn a_large_value_is_stored_once_and_can_be_passed_as_a_link() {
    let agent = Agent::playing(|_, text| Ok(text.to_owned()));
    let linked =
        "three: {needs: two, agent: c, by_reference: true, input: {doc: '{{two}}', note: small}}";
    let usher = Usher::start(&cast(&agent, &["a", "b", "c"], &flow(&[FIRST, SECOND, linked])));
    let large = "é word ".repeat(300_000);
    let sent: Value = serde_json::from_str(&usher.chat(&to("flow", &large)).content()).unwrap();
    usher
        .a2a("SendMessage", message(&large, json!({"metadata": {"usher.target": "flow"}})))
        .result();
    assert!(agent.heard("b") == [&*large; 2]);
    assert_eq!([&sent["doc"]["bytes"], &sent["note"]], [&json!(large.len()), &json!("small")]);

    let url = sent["doc"]["url"].as_str().unwrap();
    assert!(Reply::from(Usher::client().get(url)).text == large);
    let (start, token) = url.rsplit_once('/').unwrap();
    Reply::from(Usher::client().get(format!("{start}/{}", &token[4..]))).error(404, "not_found");
    let project = usher.stop(Signal::TERM);
    let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
    let size = project.database().query_row(size, [], |row| row.get::<_, u32>(0)).unwrap() as usize;
    assert!((large.len()..large.len() * 3 / 2).contains(&size), "{size}");
}

#[test]
fn a_steps_agent_may_delegate_on_the_workflows_account_but_not_call_the_workflow() {
    let (agent, gate) = Agent::gated(1, 1);
    let policy =
        cast(&agent, &["a", "b"], &flow(&[FIRST])).replace("other-key", "other-key, acts_as: a");
    let usher = Usher::start(&policy);
    let id = usher.submit(&to("flow", "x"));
    agent.wait_for_calls(1);
    let path = agent.last_call().headers["x-usher-call-path"].clone();
    let delegate = |name, prefer| -> Reply {
        let request =
            usher.post("/v1/chat/completions").bearer_auth("other-key").header("prefer", prefer);
        request.header("x-usher-call-path", &path).json(&to(name, "y")).into()
    };
    assert!(delegate("flow", "").error(508, "loop_detected").contains("flow → a → flow"));
    delegate("b", BACKGROUND.1).accepted();
    gate.open();
    usher.task_once(&id, "completed");
    eventually(|| usher.agent("flow")["workflow"]["last_day_cost_usd"] == "2");
    assert!(usher.calls().iter().all(|call| call["root"] == id));
    delegate("b", "").error(403, "forbidden");
}
