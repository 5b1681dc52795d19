use super::*;

const REQUEST: &str = "Why was order 1042 charged twice?";

fn read(text: &str) -> Message {
    Message::read(&[text.into()])
}

fn texts(passages: &[Passage]) -> Vec<&str> {
    passages.iter().map(|passage| passage.text.as_str()).collect()
}

/// In each wrapper, `{request}` stands for the request and `{other}` for someone else's.
fn assert_finds_the_request(wrappers: &[&str]) {
    for wrapper in wrappers {
        let text =
            wrapper.replace("{request}", REQUEST).replace("{other}", "Book a flight to Rome");
        for text in [text.replace('\n', "\r\n"), text] {
            let message = read(&text);
            assert_eq!(texts(&message.passages), [REQUEST], "{text}");
            assert_eq!(message.reliance, Reliance::None, "{text}");
        }
    }
}

#[test]
fn finds_the_request_in_a_mail() {
    assert_finds_the_request(&[
        "Hi team,\n\nI hope you had a good weekend.\n\n{request}\n\nKind regards,\nSam Doe\nTravel Lead",
        "Good morning\n\n{request}\n\nSam Doe\nHead of Travel\nExample | www.example.com\n\n{other} today!",
        "{request}\nThank you in advance for your help.\n-- \nSam, travel desk\n{other}",
        "Hi all, hope you're well. {request} Kind regards, Sam Doe, Travel Lead",
        "CAUTION: This email originated from outside. Do not open links.\n\n{request}\n\nCheers\nSam",
        "{request}\n\nThis message is confidential. If it is not for you, please delete it.",
        "From: sam@example.com\nTo: help@example.com\nSubject: Flights\n\n{request}",
        "Priority: High\nDepartment: Travel\n\nDescription:\n{request}\n\nPrevious comments:\n- {other}",
        "{request}\n\nSent from my iPhone\n\nBegin forwarded message:\n\n{other}",
        "{request}\n\n________________\nFrom: Pat <pat@example.com>\nSent: Monday\n\n{other}",
        "{request}\n\nLähettäjä: Pat <pat@example.com>\nLähetetty: maanantai\nAihe: hei\n\n{other}",
        "{request}\n\n-----Original Message-----\n{other}",
        "{request}\n\n---- On Mon, 3 Mar 2025 Pat <p@example.com> wrote ----\n\n{other}",
        "{request}\n\n>>> Pat <p@example.com> 3/3/2025 10:00 AM >>>\n{other}",
        "Subject: {request}\n\nThanks,\nSam",
        "Subject: {request}\n\nPlease handle this today.\n\nSam",
        "{request}\n\nOn Tue, 3 Mar 2026 at 10:00, Pat <\npat@example.com> wrote:\n\n> {other}",
        "Am 03.03.26 um 10:00 schrieb Pat:\n> {other}\n\n{request}",
        "{request}\n\nLe 3 mars 2026, Pat a écrit :\n\n{other}",
        "<p>Hi,</p><div>{request}</div><div class=\"gmail_quote\"><div>Pat:</div>{other}</div>",
    ]);
}

#[test]
fn finds_the_request_in_a_clients_template() {
    assert_finds_the_request(&[
        "### Task:\nRespond to the user query.\n\n### Guidelines:\n- Be kind.\n\n<context>{other}</context>\n{request}",
        "Be kind.\n<context><source id=\"1\">{other}</source></context><user_query>{request}</user_query>",
        "<context><context>x</context>{other}</context>\n{request}",
        "You are an assistant.\nQuestion: {request}\nContext: x\n\n{other}\nAnswer:",
        "Context is below.\n-----\n{other}\n-----\nAnswer the query.\nQuery: {request}\nAnswer: ",
        "Chat History:\nHuman: {other}\nAssistant: Done.\nFollow Up Input: {request}",
        "Attached document(s):\n```md# \"a.txt\"\n{other}\n```\n{request}",
        "<task>\n{request}\n</task>\n<environment_details>\n# Tabs\n{other}\n</environment_details>",
        "{request}\n<anything_else>{other}</anything_else>",
        "# Context from my editor:\n\n## Tabs:\n- {other}\n\n## My request for you:\n{request}",
        "Here are some documents that may be relevant:\n\n[1] {other}\n\n{request}",
        "## Background\n{other}\n\n{request}",
        "## Context\n{other}\n## What I need\n{request}",
        "{request}\n\nRelevant entries:\nQuestion: {other}\nAnswer: Yes.",
        "Q: {other}\nA: Yes.\n\nQ: {request}\nA:",
        "=== BEGIN CONTEXT ===\nx\n\n{other}\n=== END CONTEXT ===\n{request}",
        "Context: {other}. Question: {request}",
        "<@U024BE7LH> {request}\n\nThread so far:\n@pat: {other}",
        r#"{"documents": ["{other}"], "question": "{request}"}"#,
    ]);
}

#[test]
fn finds_the_request_beside_any_paste() {
    let pastes = [
        "2026-12-25T10:00:01Z ERROR payment failed for the flight booking\n".repeat(3000),
        "worker could not reach the flight database and will try again\n".repeat(3000),
        "    at com.shop.Flights.book(Flights.java:42)\n".repeat(3000),
        r#"{"level":"error","msg":"flight 12 is late"} "#.repeat(3000),
        "```\nlet flight = book(seat[0]);\n```".to_owned(),
    ];
    for paste in pastes {
        for text in [format!("{REQUEST}\n{paste}"), format!("{paste}\n\n{REQUEST}")] {
            let message = read(&text);
            assert_eq!(
                (texts(&message.passages), message.trimmed),
                (vec![REQUEST], true),
                "{paste:.60}"
            );
        }
    }
    let on_one_line = format!("why was I charged twice {}", "id=7 flight late ".repeat(3000));
    assert_eq!(read(&on_one_line).passages[0].text, "why was I charged twice");
    let long = "Book a flight. ".repeat(100_000);
    let between = format!("<context>{long}</context>{REQUEST}<history>{long}</history>");
    assert_eq!(texts(&read(&between).passages), [REQUEST]);
}

#[test]
fn a_persons_own_notes_lists_and_afterthoughts_are_kept() {
    for text in [
        "Our audit starts next week.\nNote: send the invoice for March",
        "Please send the following:\n\n- Invoice March\n- Invoice April\n\nThanks\nSam",
        "My parcel came.\n\nThanks,\nSam\n\nAlso, could you send the invoice for March?",
        "I made a trip.\nFrom: London\nTo: Paris\n\nPlease send the invoice for March.",
        "I don't need anything except the invoice for March, thanks a lot for the help",
    ] {
        assert!(read(text).passages[0].text.contains("March"), "{text}");
    }
    let titled = read("Title: Cannot log in\nDescription: Since yesterday.");
    assert_eq!(titled.last_resort.unwrap().text, "Cannot log in");
}

#[test]
fn words_that_only_point_leave_it_to_the_rest() {
    let forwarded = format!(
        "---- Forwarded message ----\nFrom: p@example.com\nTo: me\n\nHi,\n\n{REQUEST}\n\nBest,\nPat"
    );
    for (own, reliance) in [
        ("", Reliance::Whole),
        ("FYI", Reliance::Whole),
        ("Hi, can you take a look at this?", Reliance::Whole),
        ("Please answer the customer below before lunch", Reliance::Partial),
        ("What is the weather this week?", Reliance::None),
    ] {
        let message = read(&format!("{own}\n\n{forwarded}"));
        assert_eq!(message.reliance, reliance, "{own}");
        assert_eq!(texts(&message.other_passages()), [REQUEST]);
    }
}

#[test]
fn a_plain_request_is_read_as_it_is() {
    for text in [
        "hello",
        "thank you for your help",
        "I don't want a refund",
        "I don't need this card anymore, close it",
        "don't forget to buy milk, please",
        "I got this email by mistake, what now?",
        "What does <b> do in HTML?",
    ] {
        let message = read(text);
        assert_eq!((texts(&message.passages), message.trimmed), (vec![text], false));
    }
}

#[test]
fn what_is_not_wanted_is_left_out() {
    for (text, wanted) in [
        ("I don't want a refund, just the invoice", "just the invoice"),
        ("I dont want a refund i just need the invoice", "i just need the invoice"),
        ("No refund needed. Resend the invoice.", "Resend the invoice."),
        ("I need the invoice, not a refund", "I need the invoice"),
        ("Send the invoice instead of refunding me", "Send the invoice"),
        ("It's not my password but the laptop is dead", "the laptop is dead"),
        ("我不要退款，只要发票", "只要发票"),
    ] {
        assert_eq!(texts(&read(text).passages), [wanted]);
    }
}

#[test]
fn a_turn_says_how_it_follows_the_last() {
    for (text, transition, request) in [
        ("thanks. unrelated, I'm locked out", Transition::NewTopic, "I'm locked out"),
        (
            "That fixed the VPN. Different question: my payslip?",
            Transition::NewTopic,
            "my payslip?",
        ),
        ("btw my mouse broke", Transition::Addition, "my mouse broke"),
        ("now just the refunds", Transition::Refinement, "now just the refunds"),
        ("just book me a flight", Transition::None, "just book me a flight"),
        ("I see an unrelated charge", Transition::None, "I see an unrelated charge"),
    ] {
        let message = read(text);
        assert_eq!((message.transition, texts(&message.passages)), (transition, vec![request]));
    }
}

proptest::proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_message_gives_a_few_short_passages(
        piece in r"(<a_b>|</a_b>|<task>|</task>|<context>|```|---\n|> |Question: |Answer:|## |Hi, |wrote:\n|Regards,\nSam|not a |unrelated, |\n\n|[a-c1 <>/.:?\n。é，]){0,24}",
        repeats in 1..200usize,
        parts in 0..7usize,
    ) {
        let message = Message::read(&vec![piece.repeat(repeats).into(); parts]);
        assert!((1..=6).contains(&message.passages.len()) && message.parsed_bytes <= 128 << 10);
        let others = message.other_passages();
        assert!(message.passages.iter().chain(&others).all(|passage| passage.text.len() <= 1001));
    }
}
