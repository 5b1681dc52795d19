//! A request that is sent again does no more than the original asked for.

use crate::support::*;

const CONVERSATION: [(&str, &str); 1] = [("x-usher-conversation-id", "c")];

fn id_of(usher: &Usher, reply: &Reply) -> String {
    usher.listed(reply)["id"].as_str().unwrap().to_owned()
}

fn resend(usher: &Usher, id: &str) -> Reply {
    usher.api(&format!("POST requests/{id}/resend"), json!({"confirm": true}))
}

/// The new request, as it is listed.
#[track_caller]
fn resent(usher: &Usher, id: &str) -> Value {
    let id = resend(usher, id).ok().json()["request_id"].as_str().unwrap().to_owned();
    usher.read(&format!("requests/{id}"))
}

/// Leaves the recordings as earlier versions wrote them.
fn forget_purposes(usher: &Usher) {
    let update = "UPDATE recordings SET context = json_remove(context, '$.purpose')";
    assert!(usher.database().execute(update, []).unwrap() > 0);
}

#[test]
fn a_request_for_a_route_is_only_routed_however_often_it_is_sent_again() {
    let agent = Agent::ok();
    let usher = Usher::start(&(simple(&agent, "", PRICE) + RECORDING));
    let ids = [ask("hello"), json!({"text": "hello"})].map(|body| {
        id_of(&usher, &Reply::from(usher.post("/v1/route").bearer_auth(KEY).json(&body)).ok())
    });
    resent(&usher, &ids[0]);
    forget_purposes(&usher);
    for mut id in ids {
        for _ in 0..2 {
            let again = resent(&usher, &id);
            assert_eq!(
                pick(&again, ["status", "agent", "stage", "attempts"]),
                json!([200, "echo", "fallback", []])
            );
            assert_eq!(again["recording"]["purpose"], "route");
            id = again["id"].as_str().unwrap().to_owned();
        }
    }
    assert!(agent.calls().is_empty() && usher.calls().is_empty());
}

#[test]
fn neither_an_approval_nor_a_step_is_sent_again_outside_its_run() {
    let agent = Agent::wrapping();
    let steps =
        flow(&["sign: {approval: 'Pay?'}", "pay: {needs: sign, agent: bank, input: '{{input}}'}"]);
    let usher = Usher::start(&(cast(&agent, &["bank"], &steps) + RECORDING));
    assert_eq!(usher.chat_with(&CONVERSATION, &to("flow", "invoice")).content(), "Pay?");
    let approval = id_of(&usher, &usher.chat_with(&CONVERSATION, &to("flow", "approve")).ok());
    let requests = usher.read("requests")["requests"].as_array().unwrap().clone();
    let step = requests.iter().find(|request| request["endpoint"] == "step").unwrap();

    for _ in 0..2 {
        assert!(resend(&usher, &approval).error(409, "not_resendable").contains("continued"));
        let refusal = resend(&usher, step["id"].as_str().unwrap()).error(409, "not_resendable");
        assert!(refusal.contains("step"));
        forget_purposes(&usher);
    }
    assert_eq!(agent.heard("bank").len(), 1);
    assert_eq!(usher.read("tasks")["tasks"].as_array().unwrap().len(), 1);
}

#[test]
fn a_later_turn_goes_to_its_conversations_agent_and_not_where_its_text_leads() {
    let agent = Agent::wrapping();
    let rules = "routing: {rules: [{keywords: pay, to: bank}]}";
    let usher = Usher::start(&(cast(&agent, &["chat", "bank"], rules) + RECORDING));
    usher.call_tool("ask", json!({"message": "hi", "agent": "chat", "conversation_id": "c"})).ok();
    let later = usher.call_tool("ask", json!({"message": "how do I pay", "conversation_id": "c"}));
    assert_eq!(later.route(), "chat by explicit");
    assert_eq!(resent(&usher, &id_of(&usher, &later))["agent"], "chat");
    assert!(agent.heard("bank").is_empty());
}

#[test]
fn a_tool_call_whose_server_is_gone_reaches_no_other_agent() {
    let agent = Agent::ok();
    let server = Agent::mcp(&["search"]);
    let without = simple(&agent, "", "") + RECORDING;
    let docs = format!("agents:\n  docs: {{mcp: {{url: '{}'}}}}\n", server.url());
    let usher = Usher::start(&without.replace("agents:\n", &docs));
    let id = id_of(&usher, &usher.call_tool("docs__search", json!({"text": "hi"})));
    assert_eq!(pick(&resent(&usher, &id), ["agent", "skill"]), json!(["docs", "search"]));

    usher.reload(&without);
    assert!(resend(&usher, &id).error(409, "not_resendable").contains("gone"));
    assert_eq!((server.asked("tools/call").len(), agent.calls().len()), (2, 0));
}
