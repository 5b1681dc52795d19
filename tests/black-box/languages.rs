//! Requests and triggers in other languages than English, with the real models.

use std::os::unix::fs::symlink;
use std::path::Path;

use usher_router::encoder::ModelFiles;

use crate::support::*;

const ENGLISH_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
const GERMAN: &str = "Mir wurde zweimal Geld berechnet";

/// A project that has only the English model on disk, and this hub for the other.
fn with_hub(policy: &str, hub: &Agent) -> Project {
    let project = Project::new(policy)
        .with_variable("HF_HUB_CACHE", "hub")
        .with_variable("HF_HUB_OFFLINE", "0")
        .with_variable("HF_ENDPOINT", &hub.url());
    // This has it downloaded, if no other test has.
    Project::new(&shop(hub, "threshold: 0.75")).run(&["check"]);
    let config =
        ModelFiles::find(ENGLISH_MODEL, Path::new("")).unwrap().required("config.json").unwrap();
    let folder = config.ancestors().nth(3).unwrap();
    std::fs::create_dir(project.path("hub")).unwrap();
    symlink(folder, project.path("hub").join(folder.file_name().unwrap())).unwrap();
    project
}

#[test]
fn a_command_waits_for_the_multilingual_model_unless_that_is_ruled_out() {
    let texts =
        ["I was charged two times", "我被扣了两次款", GERMAN, "Wie hoch wird eine Giraffe?"];
    let input = texts.map(|text| format!("{}\n", json!({"text": text}))).concat();
    let agents = |routing: &str| {
        let printed =
            Project::new(&shop(&Agent::ok(), routing)).run_with(&["route", "--jsonl"], &input);
        let agent = |line| serde_json::from_str::<Value>(line).unwrap()["agent"].clone();
        printed.lines().map(agent).collect::<Value>()
    };
    let named = "model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";
    for routing in ["threshold: 0.75", named] {
        assert_eq!(agents(routing), json!(["billing", "billing", "billing", null]));
    }
    for routing in ["languages: [en]", &format!("model: {ENGLISH_MODEL}")] {
        assert_eq!(agents(routing), json!(["billing", null, null, null]));
    }
}

#[test]
fn a_gateway_loads_the_multilingual_model_at_its_first_need_and_keeps_it() {
    let agent = Agent::ok();
    let policy = shop(&agent, "fallback: travel");
    let usher = Usher::start(&policy);
    usher.reload(&policy.replace("Change my seat", "Change my seat, 换座位"));
    usher.say("I was chraged twcie").ok();
    assert!(usher.logged("loading a model", 0).is_empty());

    assert_eq!(usher.say(GERMAN).route(), "travel by fallback");
    usher.logged("the model is ready", 1);
    assert_eq!(usher.say(GERMAN).header("x-usher-agent"), "billing");
    usher.reload(&policy.replace("Change my seat", "Change my flight"));
    assert_eq!(usher.say(GERMAN).header("x-usher-agent"), "billing");
}

#[test]
fn a_listed_language_routes_from_the_first_request() {
    let agent = Agent::ok();
    let usher = Usher::start(&shop(&agent, "languages: [en, de]"));
    assert_eq!(usher.say(GERMAN).header("x-usher-agent"), "billing");
    for pointed in ["أُرِيدُ اسْتِرْدَادَ نُقُودِي", "אֲנִי רוֹצֶה אֶת הַכֶּסֶף שֶׁלִּי בַּחֲזָרָה"]
    {
        assert_eq!(usher.say(pointed).ok().header("x-usher-agent"), "billing");
    }
}

#[test]
fn no_request_or_edit_waits_for_a_hub_that_hangs() {
    let agent = Agent::ok();
    let hub = Agent::new(|_, wire| wire.wait_for_hangup());
    let policy = shop(&agent, "threshold: 0.75");
    let usher = Usher::serve(with_hub(&policy, &hub));
    assert!(usher.say(GERMAN).error(503, "unavailable").contains("not loaded yet"));
    hub.wait_for_calls(1);
    assert_eq!(usher.say(GERMAN).header("retry-after"), "1");

    let chinese = policy.replace("Book me a flight to Paris, Change my seat", "帮我订一张机票");
    for edited in [shop(&agent, "languages: [de]"), chinese] {
        usher.reload(&edited);
        assert_eq!(usher.say("I was charged twice").route(), "billing/refund by similarity");
    }
    assert_eq!(hub.calls().len(), 1);
}

#[test]
fn a_hub_that_fails_leaves_other_languages_to_the_fallback() {
    let hub = Agent::new(|_, wire| wire.reply(500, "", ""));
    let project = with_hub(&shop(&Agent::ok(), "fallback: travel"), &hub);
    let explained = project.run(&["route", GERMAN]);
    assert!(
        explained.contains("fallback") && explained.contains("could not be loaded"),
        "{explained}"
    );
}

#[test]
fn triggers_that_are_not_english_choose_the_multilingual_model() {
    let agent = Agent::ok();
    let chinese = "skills: {退款: {triggers: [我想申请退款, 我被扣了两次款]}, 机票: {triggers: [帮我订一张去巴黎的机票]}}";
    let policy = simple(&agent, "", chinese).replace("fallback: echo", "");
    let usher = Usher::start(&policy);
    assert!(
        usher.logged("the triggers are not English", 1)[0]["model"]
            .as_str()
            .unwrap()
            .contains("multilingual")
    );
    assert_eq!(usher.json(&["route", "能把钱退给我吗"])["skill"], "退款");
    usher.say("长颈鹿有多高").error(422, "no_route");

    usher.reload(
        &policy.replace("routing: {", "routing: {model: sentence-transformers/all-MiniLM-L6-v2"),
    );
    assert!(usher.say("我想申请退货").text.contains("the model cannot read this text"));
    assert!(usher.run(&["check"]).contains("the model cannot read"));
}

#[test]
fn a_block_page_from_the_hub_is_named_and_not_kept() {
    let hub = Agent::new(|_, wire| wire.reply(200, "", "<!DOCTYPE html><p>Blocked</p>"));
    let project = with_hub(&shop(&hub, "languages: [en, de]"), &hub);
    for asked in 1..=2 {
        assert!(project.fail(&["check"]).contains("a web page"));
        assert!(hub.calls().len() >= asked);
    }
}
