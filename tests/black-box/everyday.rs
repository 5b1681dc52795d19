//! Requests as people and their programs really send them, with the real model.

use crate::support::*;

const DESK: &str = "
  it:
    openai: {url: URL}
    skills:
      password:
        description: Password resets and locked accounts
        triggers: [I forgot my password, My account is locked]
  billing:
    openai: {url: URL}
    skills:
      refund:
        description: Refunds and disputed charges
        triggers: [I want my money back, I was charged twice, Refund this order]
      invoice:
        description: Finding and resending invoices
        triggers: [Send me the invoice, The invoice has the wrong amount]
  data:
    openai: {url: URL}
    description: Answers questions about revenue and other business metrics";

fn desk(agent: &Agent) -> String {
    format!(
        "callers: {{app: {{key: {KEY}}}}}\nagents:{}",
        DESK.replace("URL", &format!("'{}'", agent.url()))
    )
}

fn place(reply: &Reply) -> String {
    format!("{}/{}", reply.header("x-usher-agent"), reply.header("x-usher-skill"))
}

#[test]
fn the_users_own_words_decide_and_the_agent_gets_the_text_untouched() {
    let agent = Agent::ok();
    let usher = Usher::start(&desk(&agent));
    let quote = "\n\nOn 3 March, Support wrote:\n> I forgot my password";
    for (text, expected) in [
        (
            format!(
                "Hi,\n\nYou billed my card two times.\n\nThanks,\nSam Doe\nInvoice Lead{quote}"
            ),
            "billing/refund",
        ),
        (format!("Can you handle this?{quote}"), "it/password"),
        ("pasword expierd, acount lokced".to_owned(), "it/password"),
        ("I don't want a refund, just the invoice".to_owned(), "billing/invoice"),
        ("How much revenue did we make in March?".to_owned(), "data/"),
    ] {
        assert_eq!(place(&usher.say(&text).ok()), expected, "{text}");
        assert_eq!(agent.last_call().json()["messages"][0]["content"], text);
    }
    usher.say(&format!("Who wrote Hamlet?{quote}")).error(422, "no_route");

    let explained = usher.run(&["route", &format!("I frogot my pasword{quote}")]);
    assert!(explained.contains("Read:   I forgot my password\n"), "{explained}");
    let tried = usher.api("POST route", json!({"text": "I frogot my pasword"})).ok().json();
    assert_eq!(tried["read"], "I forgot my password");
}

#[test]
fn a_turn_that_says_it_is_unrelated_leaves_and_one_that_refines_stays() {
    let agent = Agent::ok();
    let usher = Usher::start(&desk(&agent));
    let after = |text| usher.chat(&talk(&["What was our revenue last month?", text]));
    assert_eq!(after("now just the refunds").route(), "data by conversation");
    assert_eq!(place(&after("thanks. unrelated, I'm locked out")), "it/password");
    after("Different question: who wrote Hamlet?").error(422, "no_route");
}

#[test]
fn counter_examples_are_weighed_and_shown() {
    let policy = desk(&Agent::ok())
        .replace("Refund this order]", "Refund this order]\n        counter_examples: [Please resend invoice 1234, What is the refund policy?]")
        .replace("wrong amount]", "wrong amount]\n        counter_examples: [Refund this invoice]");
    let project = Project::new(&policy);
    let explained = project.run(&["route", "Please refund invoice 7781"]);
    for part in [
        "Route:  billing/refund",
        "Barred: billing/invoice, since it is nearer to a counter-example",
    ] {
        assert!(explained.contains(part), "{explained}");
    }
    let refused = project.run(&["route", "What is your refund policy?"]);
    assert!(
        refused.contains("Route:  none") && refused.contains("Barred: billing/refund"),
        "{refused}"
    );
}

#[test]
fn an_agents_description_yields_to_its_own_skills() {
    let described = "  billing:\n    description: Refunds, invoices, and card payments that fail\n";
    let project = Project::new(&desk(&Agent::ok()).replace("  billing:\n", described));
    let route = |text| pick(&project.json(&["route", text]), ["agent", "skill"]);
    assert_eq!(route("Can I get a refund?"), json!(["billing", "refund"]));
    assert_eq!(route("My card payment keeps failing"), json!(["billing", null]));
}

#[test]
fn eval_groups_by_kind_lists_each_miss_and_compares_two_policies() {
    let policy = desk(&Agent::ok());
    let project = Project::new(&policy);
    let cases = "kind,text,agent\nplain,I forgot my password,it\nplain,How did revenue grow last year?,data\n\
                 odd,I was charged twice,it\nodd,Who wrote Hamlet?,\n";
    project.write("cases.csv", cases);
    let report = project.json(&["eval", "cases.csv"]);
    assert_eq!(
        [&report["kinds"]["plain"]["correct"], &report["kinds"]["odd"]["correct"]],
        [100.0, 50.0]
    );
    let [miss] = &report["misses"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(
        pick(miss, ["text", "expected", "chosen"]),
        json!(["I was charged twice", "it", "billing/refund"])
    );
    assert!(report["calibration"]["error"].as_f64() > Some(20.0), "{report}");

    let (before, _) = policy.split_once("\n  data:").unwrap();
    project.write("old.yaml", format!("version: 1\n{before}"));
    let compared = &project.json(&["eval", "cases.csv", "--compare", "old.yaml"])["comparison"];
    assert_eq!(pick(compared, ["better", "worse"]), json!([1, 0]));
    assert_eq!(compared["differences"][0]["text"], "How did revenue grow last year?");
    assert!(
        project.run(&["eval", "cases.csv", "--compare", "old.yaml"]).contains("better on 1 case")
    );
}
