//! What a team's callers may use, and what its operators may see.

use crate::support::*;

const LEAD_KEY: &str = "lead-key-0123456789";

#[test]
fn callers_inherit_their_teams_agents_and_tools_and_can_only_narrow_them() {
    let (agent, server) = (Agent::ok(), Agent::mcp(&["read", "write"]));
    let usher = Usher::start(&format!(
        "teams: {{shop: {{agents: [one, docs], tools: [docs/read]}}, bank: {{agents: [two]}}}}
callers:
  app: {{key: {KEY}}}
  member: {{key: member-key, team: shop}}
  narrow: {{key: narrow-key, team: shop, agents: [one]}}
agents:
  one: {{openai: {{url: '{0}'}}}}
  two: {{openai: {{url: '{0}'}}}}
  docs: {{mcp: {{url: '{1}'}}}}
{2}",
        agent.url(),
        server.url(),
        issuers(&["https://a.test claims: {team: kubernetes.io.namespace}, teams: {/bank: bank}"])
    ));
    let token =
        token_of("https://a.test", json!({"sub": "ann", "kubernetes.io": {"namespace": "/bank"}}));
    let allowed = |key: &str| ["one", "two"].map(|name| usher.chat_as(key, &to(name, "hi")).status);

    assert_eq!([KEY, "member-key", &token].map(allowed), [[200, 200], [200, 403], [403, 200]]);
    assert_eq!(usher.tool_names("member-key", "/mcp/docs"), json!(["read"]));
    assert_eq!(usher.tool_names("narrow-key", "/mcp"), json!(["ask"]));
}

#[test]
fn a_teams_operator_sees_only_that_teams_costs_and_requests() {
    let agent = Agent::ok();
    let project = Project::new(&format!(
        "teams: {{shop: {{budget: {{usd: 5, per: day}}}}, bank: {{budget: {{usd: 7, per: day}}}}}}
callers: {{app: {{key: {KEY}, team: shop}}, banker: {{key: {OTHER_KEY}, team: bank, budget: {{usd: 6, per: day}}}}}}
agents: {{echo: {{openai: {{url: '{}'}}, price: {{per_call: 1}}, cache: {{ttl: 1h}}}}}}
routing: {{fallback: echo}}
guards: [{{name: mail, detect: email}}]{RECORDING}",
        agent.url()
    ));
    let lead = format!("operators: {{lead: {{key: {LEAD_KEY}, role: read_only, teams: shop}}, ");
    project.write("usher.yaml", project.policy_on_disk().replace("operators: {", &lead));
    let usher = Usher::serve(project);
    let own = usher.listed(&usher.say("the shop's text"))["id"].as_str().unwrap().to_owned();
    usher.chat_as(OTHER_KEY, &ask("a@b.org"));
    let foreign =
        usher.listed(&usher.chat_as(OTHER_KEY, &ask("a@b.org")))["id"].as_str().unwrap().to_owned();
    let get = |path: &str| usher.admin_get(&format!("/api/{path}"), LEAD_KEY);

    assert_eq!(get("usage?by=caller").json()["total"]["cost_usd"], "1");
    assert_eq!(each(&get("budgets").json()["budgets"], "name"), json!(["shop"]));
    assert_eq!(each(&get("requests").json()["requests"], "id"), json!([own]));
    let paths = [
        "usage?by=team,caller",
        "usage?format=csv&by=caller",
        "usage?team=shop&team=bank",
        "series?split=caller",
        "calls",
        "failures",
        "usage?by=user,model,key",
        "names",
        "guards",
        "cache",
    ];
    for path in paths
        .map(str::to_owned)
        .into_iter()
        .chain([format!("requests?q={foreign}"), format!("requests/{own}")])
    {
        let text = get(&path).ok().text;
        assert!(
            !text.contains("bank") && !text.contains("shop's text") && !text.contains("hits"),
            "{path}: {text}"
        );
    }
    get(&format!("requests/{foreign}")).error(404, "not_found");
    get("usage?team=bank").error(403, "forbidden");
    get("usage?te%61m=").error(403, "forbidden");

    let described = usher.read("openapi.json");
    let paths =
        described["paths"].as_object().unwrap().iter().filter(|(_, item)| item["get"].is_object());
    let open =
        paths.map(|(path, _)| path).filter(|path| usher.admin_get(path, LEAD_KEY).status != 403);
    let mut open: Vec<_> = open.map(|path| path.trim_start_matches("/api/")).collect();
    open.sort_unstable();
    assert_eq!(
        open,
        [
            "budgets",
            "cache",
            "calls",
            "failures",
            "guards",
            "names",
            "requests",
            "requests/{id}",
            "series",
            "session",
            "sign-in",
            "usage"
        ]
    );
    usher.api_as(LEAD_KEY, "POST route", json!({"text": "hi"})).error(403, "forbidden");
}
