//! A policy changes under a running gateway.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;

use crate::support::*;

fn named(agent: &Agent, name: &str) -> String {
    simple(agent, "", "").replace("echo", name)
}

#[test]
fn every_way_of_saving_takes_effect_and_drops_no_request() {
    let agent = Agent::ok();
    let usher = Usher::start(&named(&agent, "first"));
    let text = |name| Project::policy_text(&named(&agent, name));
    let swap_in = |target: &str, link: &str| {
        symlink(target, usher.path("next")).unwrap();
        fs::rename(usher.path("next"), usher.path(link)).unwrap();
    };
    let expect = |name: &str| assert_eq!(usher.say("hi").ok().header("x-usher-agent"), name);

    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            eventually(|| {
                usher.say("hi").ok();
                is_done.load(Ordering::Relaxed)
            });
        });
        usher.reload(&named(&agent, "in-place"));
        expect("in-place");

        usher.write("usher.yaml.tmp", text("renamed"));
        usher.after(|| fs::rename(usher.path("usher.yaml.tmp"), usher.path("usher.yaml")).unwrap());
        expect("renamed");

        // As Kubernetes mounts a ConfigMap: only the link in the middle changes.
        usher.write("v1/usher.yaml", text("mounted"));
        usher.write("v2/usher.yaml", text("swapped"));
        swap_in("v1", "..data");
        usher.after(|| swap_in("..data/usher.yaml", "usher.yaml"));
        expect("mounted");
        usher.after(|| swap_in("v2", "..data"));
        expect("swapped");

        assert_eq!(usher.after(|| usher.signal(Signal::HUP))["message"], "policy reloaded");
        is_done.store(true, Ordering::Relaxed);
    });
}

#[test]
fn a_bad_edit_keeps_the_last_good_policy_and_says_why() {
    let agent = Agent::ok();
    let usher = Usher::start(&named(&agent, "good"));
    let why = |verdict: Value| verdict["error"].as_str().unwrap().to_owned();
    assert!(
        why(usher.after(|| usher.write_policy("agnets: {}")))
            .contains("line 4, column 1: unknown key `agnets`")
    );
    assert!(why(usher.after(|| usher.write("usher.yaml", ""))).contains("not a policy"));
    assert!(
        why(usher.after(|| fs::remove_file(usher.path("usher.yaml")).unwrap()))
            .contains("no such file")
    );
    assert_eq!(usher.say("hi").ok().header("x-usher-agent"), "good");

    usher.reload(&named(&agent, "mended"));
    assert_eq!(usher.say("hi").ok().header("x-usher-agent"), "mended");
}

#[test]
fn a_stream_finishes_on_its_own_policy_and_a_new_port_waits_for_a_restart() {
    let (agent, gate) = Agent::gated(1, 1);
    let usher = Usher::start(&named(&agent, "old"));
    let mut socket = usher.begin(&ask_for_stream());
    agent.wait_for_calls(1);

    let moved =
        Project::policy_text(&named(&agent, "new")).replacen("127.0.0.1:0", "127.0.0.1:1", 1);
    usher.after(|| usher.write("usher.yaml", moved));
    assert_eq!(usher.logged("this change needs a restart", 1)[0]["key"], "listen");
    gate.open();
    read_until(&mut socket, "[DONE]");
    usher.say("hi").ok();

    let calls = usher.calls();
    assert_eq!([&calls[0]["agent"], &calls[1]["agent"]], ["old", "new"]);
    assert_ne!(calls[0]["policy_version"], calls[1]["policy_version"]);
}

#[test]
fn counters_survive_and_a_new_budget_sees_past_spend() {
    let agent = Agent::ok();
    let policy = |caller| simple(&agent, caller, "price: {per_call: 1}");
    let usher = Usher::start(&policy("rate: {requests: 2/day}"));
    usher.say("hi").ok();
    usher.say("hi").ok();

    usher.reload(&policy("rate: {requests: 4/day}, budget: {usd: 3, per: lifetime}"));
    usher.say("hi").ok();
    usher.say("hi").error(402, "budget_exceeded");
    usher.say("hi").error(429, "rate_limited");
}

#[test]
fn a_key_rotated_in_the_env_file_takes_effect() {
    let agent = Agent::ok();
    let project =
        Project::new(&(simple(&agent, "", "").replace(KEY, "'${APP_KEY}'") + "env_file: keys.env"));
    project.write("keys.env", "APP_KEY=first\n");
    let usher = Usher::serve(project);
    usher.chat_as("first", &ask("hi")).ok();

    usher.after(|| usher.write("keys.env", "\u{feff}# rotated\r\nexport APP_KEY=\"second\"\r\n"));
    usher.chat_as("second", &ask("hi")).ok();
    usher.chat_as("first", &ask("hi")).error(401, "unauthenticated");

    let verdict = usher.after(|| usher.write("keys.env", "APP_KEY=third$rest\n"));
    assert!(verdict["error"].as_str().unwrap().contains("line 1: put single quotes"));
}

#[test]
fn triggers_listing_and_routing_change_together_and_only_new_text_is_embedded() {
    let agent = Agent::ok();
    let with = |skills: &str| {
        simple(&agent, "", &format!("skills: {{{skills}}}")).replace("fallback: echo", "")
    };
    let flights = "fly: {triggers: [book me a flight]}";
    let usher =
        Usher::start(&with(&format!("{flights}, pay: {{triggers: [I was charged twice]}}")));
    assert_eq!(usher.say("I was charged twice").route(), "echo/pay by similarity");

    usher.reload(&with(&format!("{flights}, pay: {{triggers: [where is my parcel]}}")));
    usher.say("I was charged twice").error(422, "no_route");
    assert_eq!(usher.say("where is my parcel").route(), "echo/pay by similarity");
    let indexed = &usher.logged("indexing triggers", 2)[1];
    assert_eq!(indexed["embedded"], 1);

    usher.reload(&with(flights));
    // The saved vectors still hold the skill that is gone.
    let usher = Usher::serve(usher.stop(Signal::TERM));
    assert_eq!(usher.logged("indexing triggers", 1)[0]["embedded"], 0);
    usher.say("where is my parcel").error(422, "no_route");
    assert!(!usher.log_text().contains("fitted the classifier"));
    usher.get("/v1/models/echo/pay").error(404, "not_found");
    usher.get("/v1/models/echo%2Ffly").ok();
}
