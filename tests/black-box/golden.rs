//! What crosses the wire on both sides of the gateway, for each pair of a frontend and a backend.
//!
//! The transcripts are in `tests/golden`. `UPDATE_GOLDEN=1` writes them anew.

use std::fmt::Write;
use std::path::Path;

use regex::Regex;

use crate::support::*;

const TEXT: &str = "Two seats to Paris";
const FRONTENDS: [&str; 5] = ["openai", "responses", "anthropic", "a2a", "mcp"];
const SHOWN_HEADERS: [&str; 5] =
    ["content-type", "x-usher-agent", "x-usher-skill", "x-usher-cost-usd", "x-usher-estimated"];

/// The path and the body of a request.
fn request(frontend: &str, backend: &str, streams: bool) -> (&'static str, Value) {
    let rpc =
        |method, params| json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params});
    match frontend {
        "openai" => {
            let fields = json!({"model": "agent", "stream": streams});
            ("/v1/chat/completions", ask_with(TEXT, fields))
        }
        "responses" => {
            ("/v1/responses", json!({"model": "agent", "input": TEXT, "stream": streams}))
        }
        "anthropic" => {
            let fields = json!({"model": "agent", "max_tokens": 100, "stream": streams});
            ("/v1/messages", ask_with(TEXT, fields))
        }
        "a2a" => {
            let method = if streams { "SendStreamingMessage" } else { "SendMessage" };
            ("/a2a/agent", rpc(method, message(TEXT, json!({}))))
        }
        _ => {
            let mut params = match backend {
                "mcp" | "openapi" => json!({"name": "book", "arguments": {"text": TEXT}}),
                _ => json!({"name": "ask", "arguments": {"message": TEXT}}),
            };
            if streams {
                params["_meta"] = json!({"progressToken": "p"});
            }
            ("/mcp/agent", rpc("tools/call", params))
        }
    }
}

fn transcript(frontend: &str, protocol: &str, agent: &Agent, usher: &Usher) -> String {
    let mut text = String::new();
    for streams in [false, true] {
        let (path, body) = request(frontend, protocol, streams);
        let post = usher.post(path).header("accept", "application/json, text/event-stream");
        let reply = Reply::from(post.bearer_auth(KEY).json(&body));
        let sent = agent.calls().into_iter().rfind(|call| call.text().contains("Paris")).unwrap();

        writeln!(text, "# caller to Usher: POST {path}\n{body}\n").unwrap();
        writeln!(text, "# Usher to agent: {} {}\n{}\n", sent.method, sent.path, sent.body).unwrap();
        writeln!(text, "# Usher to caller: {}", reply.status).unwrap();
        for name in SHOWN_HEADERS.into_iter().filter(|name| !reply.header(name).is_empty()) {
            writeln!(text, "{name}: {}", reply.header(name)).unwrap();
        }
        writeln!(text, "\n{}\n", reply.text.trim_end()).unwrap();
    }
    without_ids_and_times(text.trim_end()) + "\n"
}

fn without_ids_and_times(text: &str) -> String {
    let replacements = [
        (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "<id>"),
        (r"[0-9a-f]{32}", "<id>"),
        (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "<time>"),
        (r#""(created|created_at)":\d+"#, r#""$1":<time>"#),
    ];
    replacements.into_iter().fold(text.to_owned(), |text, (pattern, label)| {
        Regex::new(pattern).unwrap().replace_all(&text, label).into_owned()
    })
}

#[test]
fn every_pair_of_a_frontend_and_a_backend_matches_its_transcript() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/golden");
    for protocol in BACKENDS {
        let (agent, usher) = backend(protocol);
        for frontend in FRONTENDS {
            let path = folder.join(format!("{frontend}-to-{protocol}.txt"));
            let actual = transcript(frontend, protocol, &agent, &usher);
            if std::env::var_os("UPDATE_GOLDEN").is_some() {
                std::fs::write(&path, &actual).unwrap();
            }
            let expected = std::fs::read_to_string(&path).unwrap();
            assert!(actual == expected, "{} is now:\n{actual}", path.display());
        }
        assert_eq!(usher.calls().len(), 2 * FRONTENDS.len(), "each call has one charge");
    }
}
