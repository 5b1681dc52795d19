//! People are apart: the users of two issuers, claimed users, and strangers who choose the same id.

use reqwest::blocking::RequestBuilder;
use rustix::process::Signal;

use crate::support::*;

const KEYED: (&str, &str) = ("idempotency-key", "1");

/// Answers with all that it was told.
fn parrot() -> Agent {
    Agent::new(|call, wire| {
        let told = each(&call.json()["messages"], "content").to_string();
        wire.reply(200, "", completion(&told, usage(10, 5)));
    })
}

fn user(issuer: &str) -> String {
    token_of(issuer, json!({"sub": "1001"}))
}

fn chat(usher: &Usher, request: &Value) -> RequestBuilder {
    usher.post("/v1/chat/completions").json(request)
}

fn send(usher: &Usher, text: &str, fields: Value) -> RequestBuilder {
    usher.rpc("/a2a", "SendMessage", message(text, fields))
}

fn task_of(request: RequestBuilder) -> Value {
    Reply::from(request).result()["task"].clone()
}

/// Leaves a task, a conversation and a keyed reply, and returns the task's id.
fn leave_state(usher: &Usher, key: &str) -> String {
    task_of(send(usher, "secret", json!({"contextId": "c"})).bearer_auth(key));
    Reply::from(chat(usher, &ask("hi")).bearer_auth(key).header(KEYED.0, KEYED.1)).ok();
    let request = chat(usher, &ask("later")).bearer_auth(key);
    Reply::from(request.header(BACKGROUND.0, BACKGROUND.1)).accepted()
}

/// Whether `key` reaches each thing that [`leave_state`] left. It can be asked once for each owner.
fn reaches(usher: &Usher, key: &str, task: &str) -> [bool; 5] {
    let listed = usher.rpc_as(key, "/a2a", "ListTasks", json!({})).text;
    let next_turn = task_of(send(usher, "and", json!({"contextId": "c"})).bearer_auth(key));
    let repeat = Reply::from(chat(usher, &ask("hi")).bearer_auth(key).header(KEYED.0, KEYED.1));
    [
        usher.get_as(key, &format!("/v1/tasks/{task}")).status == 200,
        usher.get_as(key, "/v1/tasks").text.contains(task),
        listed.contains("secret"),
        next_turn.to_string().contains("secret"),
        repeat.ok().header("x-usher-repeat") == "true",
    ]
}

#[test]
fn no_order_or_addition_of_issuers_gives_one_users_state_to_a_namesake() {
    for at_first in [&["one"][..], &["one", "two"]] {
        let agent = parrot();
        let policy = |names: &[&str]| simple(&agent, "", "") + &issuers(names);
        let usher = Usher::start(&policy(at_first));
        let task = leave_state(&usher, &user("one"));

        usher.reload(&policy(&["two", "three", "one"]));
        for key in [&user("two"), KEY] {
            assert_eq!(reaches(&usher, key, &task), [false; 5]);
        }
        let project = usher.stop(Signal::TERM);
        project.write_policy(&policy(&["three"]));
        let usher = Usher::serve(project);
        assert_eq!(reaches(&usher, &user("three"), &task), [false; 5]);
        usher.reload(&policy(&["three", "one"]));
        assert_eq!(reaches(&usher, &user("one"), &task), [true; 5]);
    }
}

#[test]
fn tokens_that_name_no_user_are_apart_from_each_other_and_from_the_key() {
    let agent = parrot();
    let usher = Usher::start(&(simple(&agent, "", "") + &issuers(&["one claims: {user: email}"])));
    let [first, second] = ["a", "b"].map(|subject| token_of("one", json!({"sub": subject})));
    let task = leave_state(&usher, &first);
    for (key, is_own) in [(&*second, false), (KEY, false), (&first, true)] {
        assert_eq!(reaches(&usher, key, &task), [is_own; 5]);
    }
}

#[test]
fn each_issuers_user_and_a_claimed_namesake_have_their_own_rate() {
    let agent = Agent::ok();
    let policy = simple(&agent, "per_user: {rate: {requests: 1/hour}}", "");
    let usher = Usher::start(&(policy + &issuers(&["one", "two"])));
    usher.chat(&ask_with("hi", json!({"user": "1001 (issuer: one)"}))).ok();
    for key in [KEY, &user("one"), &user("two")] {
        let request = ask_with("hi", json!({"user": "1001"}));
        usher.chat_as(key, &request).ok();
        usher.chat_as(key, &request).error(429, "rate_limited");
    }
}

#[test]
fn each_issuers_user_pays_for_its_own_calls_tasks_and_steps_also_after_a_restart() {
    let agent = Agent::ok();
    let agents = cast(&agent, &["echo"], &flow(&["only: {agent: echo, input: '{{input}}'}"]));
    let budget = format!("{KEY}, per_user: {{budget: {{usd: 3, per: lifetime}}}}");
    let usher = Usher::start(&(agents.replace(KEY, &budget) + &issuers(&["one", "two"])));
    let spender = user("one");
    usher.chat_as(&spender, &to("echo", "hi")).ok();
    usher.chat_as(&spender, &to("flow", "hi")).ok();
    let request = chat(&usher, &to("echo", "hi")).bearer_auth(&spender);
    let task = Reply::from(request.header(BACKGROUND.0, BACKGROUND.1)).accepted();
    eventually(|| {
        usher.get_as(&spender, &format!("/v1/tasks/{task}")).json()["state"] == "completed"
    });

    let check = |usher: &Usher| {
        let spent = |key: &str| {
            usher.get_as(key, "/v1/usage?user=1001").json()["budgets"][0]["spent"].clone()
        };
        assert_eq!([spent(&spender), spent(&user("two")), spent(KEY)], ["3", "0", "0"]);
        usher.chat_as(&spender, &to("echo", "hi")).error(402, "budget_exceeded");
    };
    check(&usher);
    check(&Usher::serve(usher.stop(Signal::KILL)));
}

#[test]
fn a_token_that_names_no_team_is_refused_unless_its_caller_has_one() {
    let agent = Agent::ok();
    let jwt = issuers(&["one claims: {team: groups}"]);
    let odd =
        [json!([]), json!(null), json!(""), json!([""]), json!(true), json!({}), json!([["shop"]])];
    let claims = odd.map(|groups| json!({"sub": "u", "groups": groups}));
    let claims = claims.into_iter().chain([json!({"sub": "u"})]);
    let tokens: Vec<_> = claims.map(|claims| token_of("one", claims)).collect();
    for teams in ["teams: {shop: {}}", ""] {
        let usher = Usher::start(&(simple(&agent, "", "") + &jwt + teams));
        for token in &tokens {
            assert!(usher.chat_as(token, &ask("hi")).error(403, "forbidden").contains("team"));
        }
    }
    let usher = Usher::start(&(simple(&agent, "team: shop", "") + &jwt));
    tokens.iter().for_each(|token| drop(usher.chat_as(token, &ask("hi")).ok()));
    assert_eq!(each(&json!(usher.calls()), "team"), json!(vec!["shop"; tokens.len()]));
}

#[test]
fn strangers_who_choose_one_message_id_get_their_own_answers_and_a_true_repeat_runs_once() {
    let agent = parrot();
    let usher = Usher::start(&simple(&agent, "anonymous: true", ""));
    let say = |text: &str, context: Option<&str>| {
        task_of(send(&usher, text, json!({"messageId": "1", "contextId": context})))
    };
    let first = say("secret", None);
    let second = say("other", None).to_string();
    assert!(second.contains("other") && !second.contains("secret"), "{second}");
    assert_ne!(say("yes", Some("a"))["id"], say("yes", Some("b"))["id"]);
    assert_eq!(say("secret", None)["id"], first["id"]);
    assert_eq!(agent.calls().len(), 4);
}

#[test]
fn each_issuers_user_has_its_own_message_ids() {
    let agent = parrot();
    let usher = Usher::start(&(simple(&agent, "", "") + &issuers(&["one", "two"])));
    let say = |key: &str| {
        task_of(send(&usher, "hi", json!({"messageId": "1"})).bearer_auth(key))["id"].clone()
    };
    let keys = [KEY.to_owned(), user("one"), user("two")];
    let first = keys.each_ref().map(|key| say(key));
    assert_eq!(keys.each_ref().map(|key| say(key)), first);
    assert_eq!(agent.calls().len(), 3);
}

#[test]
fn strangers_and_claimed_users_who_choose_one_idempotency_key_get_their_own_answers() {
    let agent = parrot();
    let usher = Usher::start(&simple(&agent, "anonymous: true", ""));
    let by_mcp = |text| json!({"name": "ask", "arguments": {"message": text}});
    let ways: [&dyn Fn(&'static str) -> RequestBuilder; 4] = [
        &|text| chat(&usher, &ask(text)),
        &|text| usher.rpc("/mcp", "tools/call", by_mcp(text)),
        &|text| send(&usher, text, json!({})),
        &|text| chat(&usher, &ask_with(text, json!({"user": text}))).bearer_auth(KEY),
    ];
    for way in ways {
        for (text, is_repeat) in
            [("alpha", ""), ("omega", ""), ("alpha", "true"), ("omega", "true")]
        {
            let reply = Reply::from(way(text).header(KEYED.0, KEYED.1)).ok();
            assert!(reply.text.contains(text) && reply.header("x-usher-repeat") == is_repeat);
        }
    }
    assert_eq!(agent.calls().len(), 8);
}

#[test]
fn a_strangers_short_id_holds_only_at_its_own_address_and_lists_nothing() {
    let agent = parrot();
    let usher = Usher::start(&simple(&agent, "anonymous: true", ""));
    let from = |address: &str, text: &str, fields: Value| {
        task_of(send(&usher, text, fields).header("x-forwarded-for", address))
    };
    let same = || json!({"messageId": "1"});
    assert_ne!(from("192.0.2.1", "hi", same())["id"], from("192.0.2.2", "hi", same())["id"]);

    for (context, is_random) in [("1", false), ("0199c82c-c000-7000-8000-000000000001", true)] {
        let within = || json!({"contextId": context});
        from("192.0.2.1", "secret", within());
        assert_eq!(from("192.0.2.2", "and", within()).to_string().contains("secret"), is_random);
        assert!(from("192.0.2.1", "and", within()).to_string().contains("secret"));
        let listed = Reply::from(usher.rpc("/a2a", "ListTasks", within())).ok();
        assert_eq!(listed.text.contains("secret"), is_random);
    }
    assert_eq!(Reply::from(usher.rpc("/a2a", "ListTasks", json!({}))).result()["tasks"], json!([]));
}
