use proptest::prelude::*;

use super::*;

const POLICY: &str = r#"version: 1  # keep me
admin: {key: SECRET-admin-0123456789}
callers:
  app: {key: [&shared SECRET-one, "SECRET-\u0074wo"]}
agents:
  billing:
    openai:
      url: https://billing.example/v1
      key: ${BILLING_KEY}
      # key: SECRET-last-year
    skills:
      refund:
        description: Refunds
  azure:
    openai:
      url: https://azure.example/v1?code=SECRET-query
      headers:
        api-key: 'SECRET #with a hash'  # a comment
        x-block: >-
          SECRET over
          two lines
  local:
    openai: {url: "http://127.0.0.1:1/v1"}
"#;

fn edited(source: &str, change: impl FnOnce(&str) -> String) -> Result<Edit, String> {
    let editable = Editable::new(source, b"salt").unwrap();
    let problems = |problems: Vec<Problem>| format!("{problems:?}");
    editable.accept(&change(editable.masked())).map_err(problems)
}

fn token_after(masked: &str, label: &str) -> String {
    TOKEN.find(masked.split_once(label).unwrap().1).unwrap().as_str().to_owned()
}

#[test]
fn secrets_are_hidden_and_come_back_byte_for_byte() {
    for source in [POLICY.to_owned(), format!("{BOM}{}", POLICY.replace('\n', "\r\n"))] {
        let edit = edited(&source, |masked| {
            assert!(!masked.contains("SECRET") && !masked.contains("two lines"), "{masked}");
            assert!(masked.contains("${BILLING_KEY}") && masked.contains("# keep me"));
            masked.replace("Refunds", "Money back")
        });
        assert_eq!(edit.unwrap().text, source.replace("Refunds", "Money back"));
    }
}

#[test]
fn an_editor_cannot_move_a_secret_or_reach_outside_the_file() {
    let masked = Editable::new(POLICY, b"salt").unwrap().masked().to_owned();
    let [key, header, old] = ["app:", "api-key", "# key"].map(|label| token_after(&masked, label));
    for (from, to, cause) in [
        ("Refunds", key.as_str(), "a masked secret"),
        ("Refunds", "*shared", "a masked secret"),
        ("Refunds", "${HOME}", "a variable"),
        ("Refunds", r#""\x24{HOME}""#, "a variable"),
        ("keep me", &key, "would show"),
        ("refund:", &format!("{key}:"), "would show"),
        ("  local:", "  *shared : {}\n  local:", "would show"),
        (&format!("# key: {old}"), &format!("\"a # key: {old}\": {{}}"), "would show"),
        (&format!("'{header}'"), &header, "would show"),
        ("key: ${BILLING_KEY}", &format!("key: {old}"), "a masked secret"),
        ("key: ${BILLING_KEY}", "model: ${BILLING_KEY}", "a variable"),
        ("api-key:", "x-echo:", "a masked secret"),
        ("billing.example", "billing.example.other", "another origin"),
        ("https://billing", "http://billing", "another origin"),
        ("azure.example", "other.example", "another origin"),
        ("  billing:", "  renamed:", "a variable"),
        ("  local:", "  local:\n    skills_from: /etc", "a file"),
        ("  local:", "  local:\n    mcp: {command: [sh]}", "cannot be changed"),
        ("callers:", "env_file: /etc/passwd\ncallers:", "cannot be changed"),
        ("callers:", "routing: {model: /models}\ncallers:", "cannot be changed"),
        ("admin: {", "# admin: {", "cannot be removed"),
    ] {
        let refusal = edited(POLICY, |masked| masked.replace(from, to)).err().unwrap_or_default();
        assert!(refusal.contains(cause) && !refusal.contains("SECRET"), "{to}: {refusal}");
    }
}

#[test]
fn ordinary_edits_pass() {
    for (from, to, warnings) in [
        ("billing.example/v1", "billing.example:443/v2", 0),
        ("127.0.0.1:1", "elsewhere.example", 0),
        ("Refunds", "Costs $${PRICE}", 0),
        ("callers:", "callers:\n  new: {key: typed-by-the-editor}", 0),
        ("      key: ${BILLING_KEY}\n", "", 1),
    ] {
        let edit = edited(POLICY, |masked| masked.replace(from, to)).unwrap();
        assert_eq!((edit.text, edit.warnings.len()), (POLICY.replace(from, to), warnings));
    }
}

#[test]
fn an_old_version_keeps_todays_secret() {
    let old = Editable::new(POLICY, b"salt").unwrap().masked().to_owned();
    let rotated = POLICY.replace("SECRET-query", "SECRET-rotated");
    assert_eq!(edited(&rotated.replace("Refunds", "Other"), |_| old).unwrap().text, rotated);
}

#[test]
fn an_old_version_brings_back_no_retired_key_and_no_token() {
    for (old, today, applied) in [
        ("key: [SECRET-a, SECRET-b]", "key: [SECRET-b]", "key: [SECRET-b]"),
        ("key: [SECRET-a, 'SECRET-b']", "key: SECRET-a", "key: [SECRET-a]"),
        ("key: [SECRET-a, SECRET-b]", "key: [SECRET-b, SECRET-c]", "key: [SECRET-c, SECRET-b]"),
        ("key:\n    - SECRET-a  # old\n    - SECRET-b", "key: SECRET-b", "key:\n    - SECRET-b"),
        ("key: SECRET-a  # key: SECRET-older", "key: SECRET-a", "key: SECRET-a  # key: ..."),
        (
            "url: http://a?api-version=1",
            "url: http://a?api-version=2",
            "url: http://a?api-version=1",
        ),
    ] {
        let [old, today, applied] =
            [old, today, applied].map(|keys| format!("callers:\n  app:\n    {keys}\n"));
        let old = Editable::new(&old, b"salt").unwrap().masked().to_owned();
        assert_eq!(edited(&today, |_| old).map(|edit| edit.text), Ok(applied));
    }
}

#[test]
fn any_one_slip_in_a_token_is_an_error_at_its_line() {
    let editable = Editable::new(POLICY, b"salt").unwrap();
    let masked = editable.masked();
    for token in TOKEN.find_iter(masked) {
        let line = 1 + masked[..token.start()].matches('\n').count() as u64;
        let mut slips = Vec::new();
        for at in token.range() {
            slips.extend(["", "0", "f", "X", " ", "."].map(|typed| (at..at + 1, typed)));
            slips.extend(["0", "X"].map(|typed| (at + 1..at + 1, typed)));
        }
        slips.extend((token.start() + 1..token.end()).map(|at| (at..at, " ")));
        slips.push((token.start()..token.start() + 7, ""));
        for (range, typed) in slips {
            let mut text = masked.to_owned();
            text.replace_range(range, typed);
            let problems = editable.accept(&text).err().unwrap_or_default();
            let is_reported = problems.iter().any(|problem| problem.line == line);
            assert!(is_reported || text == masked, "{problems:?} for {text}");
        }
    }
}

#[test]
fn an_edit_says_which_secrets_it_loses() {
    let masked = Editable::new(POLICY, b"salt").unwrap().masked().to_owned();
    let [key, old] = ["app:", "# key"].map(|label| token_after(&masked, label));
    for (from, to, lost) in [
        (key.as_str(), "typed-by-the-editor", vec!["`callers.app.key`"]),
        (&key, "SECRET-one", vec![]),
        (&format!("# key: {old}"), "", vec!["the comment at line 10"]),
        ("  app:", "  renamed:", vec![]),
    ] {
        let edit = edited(POLICY, |masked| masked.replace(from, to)).unwrap();
        assert_eq!(edit.lost_secrets, lost, "{to}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_pasted_token_ever_shows_its_secret(at in 0..POLICY.len(), which in 0..6usize, around in "[ #:\"'\n!&*-]{0,3}") {
        let edit = edited(POLICY, |masked| {
            let token = TOKEN.find_iter(masked).nth(which).unwrap().as_str();
            let at = at % masked.len();
            [&masked[..at], &around, token, &around, &masked[at..]].concat()
        });
        let shown = edit.map(|edit| Editable::new(&edit.text, b"salt").unwrap().masked().to_owned());
        prop_assert!(!format!("{shown:?}").contains("SECRET"), "{shown:?}");
    }

    #[test]
    fn any_text_becomes_one_trigger_in_any_style(trigger in "[a-z \"'#:,\\[{}$\\\\\né退-]{1,20}") {
        for skills in [
            "skills:\n      s:\n        triggers:\n        - one  # first\n        - two\n",
            "skills: {s: {triggers: [one, 'two',]}}",
            "skills: {s: {triggers: one}}",
            "skills:\n      s:\n        triggers: one",
            "skills:\n      s:\n        triggers:  # none yet\n",
            "skills: {s: {triggers: []}}",
            "skills: {s: {description: d}}",
            "skills:\n      s:\n        description: d",
            "skills_from: folder",
        ] {
            let policy = format!("version: 1  # keep me\nagents:\n  a:\n    {skills}");
            let added = add_trigger(&policy, "a", "s", &trigger);
            prop_assert!(added.is_some(), "{skills}");
            let added = added.unwrap();
            prop_assert!(added.matches("  # ").count() >= policy.matches("  # ").count());
            let leaves = Document::parse(&added).unwrap().leaves();
            prop_assert!(leaves.iter().any(|leaf| crate::yaml::without_references(&leaf.value) == trigger));
        }
    }
}
