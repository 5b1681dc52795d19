//! What a foreign web page can do through its visitor's browser.

use crate::support::*;

fn start(agent: &Agent, more: &str) -> Usher {
    Usher::start(&(simple(agent, "anonymous: true", "") + more))
}

#[test]
fn a_foreign_origin_is_refused_on_every_route() {
    let agent = Agent::ok();
    let usher = start(&agent, "allowed_origins: ['https://app.example']");
    let post = |path: &str, origin: &str| {
        let request =
            usher.post(path).header("origin", origin).header("content-type", "text/plain");
        Reply::from(request.body(ask("hi").to_string()))
    };
    for origin in ["https://evil.example", "http://app.example", "null"] {
        for path in ["/v1/chat/completions", "/v1/route", "/v1/tasks/1/cancel", "/v1/tasks/1/input"]
        {
            post(path, origin).error(403, "forbidden");
        }
        for path in ["/a2a", "/mcp", "/mcp/echo"] {
            assert_eq!(post(path, origin).codes(), (403, -31403));
        }
        for path in ["/v1/models", "/v1/usage", "/v1/tasks", "/.well-known/agent-card.json"] {
            let request = Usher::client().get(format!("http://{}{path}", usher.address));
            Reply::from(request.header("origin", origin)).error(403, "forbidden");
        }
    }
    assert!(agent.calls().is_empty());
    let allowed = post("/v1/chat/completions", "https://app.example").ok();
    assert_eq!(allowed.header("access-control-allow-origin"), "https://app.example");
}

#[test]
fn a_page_that_rebinds_its_name_can_neither_post_nor_read() {
    let agent = Agent::ok();
    let usher = start(&agent, "public_url: https://ai.example");
    let post = usher.post("/v1/chat/completions").header("host", "evil.example:8080");
    let post = post.header("origin", "http://evil.example:8080").json(&ask("hi"));
    Reply::from(post).error(403, "forbidden");

    let get = |path: &str, host: &str| {
        Usher::client().get(format!("http://{}{path}", usher.address)).header("host", host)
    };
    for path in ["/v1/models", "/v1/usage", "/v1/tasks"] {
        for host in ["evil.example:8080", "localhost.evil.example", "evil.example."] {
            Reply::from(get(path, host)).error(403, "forbidden");
            Reply::from(get(path, host).bearer_auth(KEY)).ok();
        }
        for host in ["ai.example", "localhost:8080", "usher:8080", "[::1]:80", "usher.shop.svc"] {
            Reply::from(get(path, host)).ok();
        }
    }
    Reply::from(get("/readyz", "probe.example")).ok();
}
