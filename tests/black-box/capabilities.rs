//! The manual's table of what each kind of agent takes is true.

use crate::support::*;

const MANUAL: &str = include_str!("../../docs/reference/protocols.md");
/// It is valid in names, in URLs and in base64.
const MARK: &str = "marked00";

/// A request with what the row names, and what the agent's request has if that was sent.
fn probe(row: &str) -> (&'static str, Value, &'static str) {
    let chat = |fields: Value, mark| ("/v1/chat/completions", ask_with("hi", fields), mark);
    let turns = |first: Value| {
        chat(
            json!({"messages": [first, {"role": "assistant", "content": "Yes"}, {"role": "user", "content": "hi"}]}),
            MARK,
        )
    };
    let with_part = |part: Value| {
        let content = json!([{"type": "text", "text": "hi"}, part]);
        chat(json!({"messages": [{"role": "user", "content": content}]}), MARK)
    };
    let function = json!({"name": MARK, "parameters": {"type": "object"}});
    let schema = json!({"name": "s", "schema": {"type": "object", "properties": {MARK: {"type": "string"}}}});
    match row {
        "Function tools" => {
            chat(json!({"tools": [{"type": "function", "function": function}]}), MARK)
        }
        "A hosted tool of the Responses API" => (
            "/v1/responses",
            json!({"input": "hi", "tools": [{"type": "web_search"}]}),
            "web_search",
        ),
        "A JSON Schema for the answer" => {
            chat(json!({"response_format": {"type": "json_schema", "json_schema": schema}}), MARK)
        }
        "A picture" => with_part(
            json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{MARK}")}}),
        ),
        "A PDF" => {
            let file = json!({"filename": "a.pdf", "file_data": format!("data:application/pdf;base64,{MARK}")});
            with_part(json!({"type": "file", "file": file}))
        }
        "Chat's `n` above 1" => chat(json!({"n": 2}), r#""n":2"#),
        "Earlier turns" => turns(json!({"role": "user", "content": MARK})),
        "A system message" => chat(
            json!({"messages": [{"role": "system", "content": MARK}, {"role": "user", "content": "hi"}]}),
            MARK,
        ),
        "Sampling settings" => chat(json!({"temperature": 0.125}), "0.125"),
        "A request for embeddings" => ("/v1/embeddings", json!({"input": MARK}), MARK),
        _ => panic!("no request for the row {row}"),
    }
}

#[test]
fn the_table_of_what_each_agent_takes_is_what_happens() {
    let section = MANUAL.split_once("## What each agent takes").unwrap().1;
    let lines = section.lines().skip_while(|line| !line.starts_with('|'));
    let cells = |line: &'static str| line.trim_matches('|').split('|').map(str::trim).collect();
    let table: Vec<Vec<&str>> = lines.take_while(|line| line.starts_with('|')).map(cells).collect();
    assert_eq!(table[0][1..], BACKENDS.map(|kind| format!("`{kind}`")));
    let rows = &table[2..];

    let mut found: Vec<Vec<&str>> = rows.iter().map(|row| vec![row[0]]).collect();
    for kind in BACKENDS {
        let (agent, usher) = backend(kind);
        for row in &mut found {
            let (path, mut request, mark) = probe(row[0]);
            request["model"] = "agent".into();
            let before = agent.calls().len();
            let reply = usher.send(path, &request);
            let is_sent = agent.calls()[before..].iter().any(|call| call.text().contains(mark));
            row.push(match reply.status {
                _ if is_sent => "Sent",
                200 => "Dropped",
                400 => "Refused",
                _ => panic!("{kind}, {}: {}", row[0], reply.text),
            });
        }
    }
    assert_eq!(found, rows);
}
