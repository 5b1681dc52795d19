//! No rollback or slip of the hand loses a secret unannounced.

use crate::support::*;

const AGENT_KEY: &str = "sk-literal-agent-secret";

fn start(agent: &Agent) -> Usher {
    let policy = simple(agent, "", "").replace("{url", &format!("{{key: {AGENT_KEY}, url"));
    Usher::start(&format!("{policy}# key: sk-last-years-secret\n"))
}

#[test]
fn a_rollback_past_a_typed_secret_waits_to_be_confirmed() {
    let usher = Usher::start(&simple(&Agent::ok(), "", ""));
    let original = usher.policy_on_disk();
    let typed = usher.edited("{url", &format!("{{key: {AGENT_KEY}, url"));
    let base = usher.api("PUT policy", typed).ok().json()["version"].clone();
    let removes = &usher.read("policy/versions/1")["rollback_removes"];
    assert_eq!(removes["secrets"], json!(["`agents.echo.openai.key`"]));

    let refused = usher.api("POST policy/versions/1/rollback", json!({"base": base}));
    let message = refused.error(409, "loses_secrets");
    assert!(message.contains("agents.echo.openai.key") && !message.contains(AGENT_KEY));
    assert!(usher.policy_on_disk().contains(AGENT_KEY));

    usher.api("POST policy/versions/1/rollback", json!({"base": base, "confirm": true})).ok();
    assert_eq!(usher.policy_on_disk(), original);
}

#[test]
fn a_damaged_token_is_an_error_at_its_line() {
    let usher = start(&Agent::ok());
    let original = usher.policy_on_disk();
    let masked = usher.read("policy")["text"].as_str().unwrap().to_owned();
    // Those of the caller, the agent and the comment.
    for (start, _) in masked.rmatch_indices("masked-").take(3) {
        let token = &masked[start..start + 19];
        let line = 1 + masked[..start].matches('\n').count();
        let other_digit = if token.ends_with('0') { '1' } else { '0' };
        let mut damaged = vec![
            token[..18].to_owned(),
            token[1..].to_owned(),
            token[7..].to_owned(),
            token.replace('-', ""),
            token.replace('-', "_"),
            token.to_uppercase(),
            format!("{}{}", &token[..12], &token[13..]),
            format!("{} {}", &token[..13], &token[13..]),
            format!("{}{other_digit}", &token[..18]),
            format!("{token}0"),
            format!("x{token}"),
        ];
        if !masked[..start].ends_with("# key: ") {
            damaged.extend([token[..9].to_owned(), "masked-".to_owned()]);
        }
        for damaged in damaged {
            let refused = usher.api("PUT policy", usher.edited(token, &damaged));
            refused.error(422, "invalid_policy");
            let problem = &refused.json()["error"]["problems"][0];
            assert_eq!(problem["line"], line, "{damaged}: {problem}");
            assert!(problem["message"].as_str().unwrap().contains("damaged token"), "{problem}");
        }
    }
    assert_eq!(usher.policy_on_disk(), original);
}

#[test]
fn a_secret_that_is_replaced_whole_is_named_by_the_check() {
    let usher = start(&Agent::ok());
    let masked = usher.read("policy")["text"].as_str().unwrap().to_owned();
    let edit = usher.edited(&masked[masked.find(", url").unwrap() - 19..][..19], "sk-the-next-one");
    let checked = usher.api("POST policy/check", json!({"text": edit["text"]})).ok().json();
    assert_eq!(checked["removes"]["secrets"], json!(["`agents.echo.openai.key`"]));
    usher.api("PUT policy", edit).ok();
}

#[test]
fn a_token_in_the_file_is_never_taken_for_a_secret() {
    let usher = start(&Agent::ok());
    let original = usher.policy_on_disk();
    for token in ["masked-3fa94c07b21d", "masked-3fa94c07b21"] {
        let verdict = usher.after(|| usher.write("usher.yaml", original.replace(KEY, token)));
        assert!(verdict["error"].as_str().unwrap().contains("line 5"), "{verdict}");
        usher.chat_as(token, &ask("hi")).error(401, "unauthenticated");
    }
    usher.say("hi").ok();
}
