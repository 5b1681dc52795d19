//! Reads all that a server offers, within bounds.

use std::collections::HashSet;

use http::HeaderMap;
use serde_json::{Value, json};
use tokio::time::Instant;
use usher_policies::backend::Timeouts;
use usher_protocol::mcp::Patterns;
use usher_protocol::value::Edit;
use usher_protocol::{AgentError, DeclaredSkill, Manifest};

use super::Session;
use crate::http::CallOptions;

const MAX_PAGES: usize = 200;
const MAX_ITEMS: usize = 10_000;
const MAX_LIST_BYTES: usize = 32 << 20;

/// Its `skills` are left to [`skills`], since some tools may yet be dropped.
pub(super) async fn read(
    session: &Session,
    allowed: &Patterns,
    options: CallOptions<'_>,
) -> Result<Manifest, AgentError> {
    let (server, deadline) = (session.server(), Instant::now() + options.timeouts.total);
    let capabilities = json!(server.as_ref().map(|server| &server.capabilities));
    let list = async |capability: &str, method, key, id| {
        // The list of tools is also the probe, so it is always asked for.
        if capability != "tools" && capabilities[capability].is_null() {
            return Ok(Vec::new());
        }
        match pages(session, method, key, id, options, deadline).await {
            Err(AgentError::Rpc(error))
                if error.is_about_the_request() || capability != "tools" =>
            {
                Ok(Vec::new())
            }
            Err(AgentError::Refused(_)) if capability != "tools" => Ok(Vec::new()),
            items => items,
        }
    };
    let mut tools = list("tools", "tools/list", "tools", "name").await?;
    tools.retain(|tool| tool.text("name").is_some_and(|name| allowed.allows(name)));
    Ok(Manifest {
        problems: Vec::new(),
        version: session.version(),
        asks_in_mid_call: !session.is_modern(),
        skills: Vec::new(),
        instructions: server.and_then(|server| server.instructions.clone()),
        tools,
        prompts: list("prompts", "prompts/list", "prompts", "name").await?,
        resources: list("resources", "resources/list", "resources", "uri").await?,
        templates: list(
            "resources",
            "resources/templates/list",
            "resourceTemplates",
            "uriTemplate",
        )
        .await?,
    })
}

pub(super) fn skills(tools: &[Value]) -> Vec<DeclaredSkill> {
    let skill =
        |tool: &Value| Some(DeclaredSkill::new(tool.text("name")?, tool.text("description"), []));
    tools.iter().filter_map(skill).collect()
}

/// The items under `key`, each `id` once. A list that never ends is cut where it repeats itself.
async fn pages(
    session: &Session,
    method: &str,
    key: &str,
    id: &str,
    options: CallOptions<'_>,
    deadline: Instant,
) -> Result<Vec<Value>, AgentError> {
    let (mut items, mut ids, mut cursors) = (Vec::new(), HashSet::new(), HashSet::new());
    let (mut params, mut bytes) = (json!({}), 0);
    loop {
        let timeouts = Timeouts::all(deadline.saturating_duration_since(Instant::now()));
        let page = session
            .request("", method, params, HeaderMap::new(), CallOptions { timeouts, ..options })
            .await?
            .result()
            .await?;
        let is_new = |item: &&Value| item.text(id).is_some_and(|id| ids.insert(id.to_owned()));
        items.extend(page.each(key).iter().filter(is_new).cloned());
        bytes += page.to_string().len();
        let Some(cursor) = page["nextCursor"].as_str() else { break };
        let has_room =
            cursors.len() + 1 < MAX_PAGES && items.len() < MAX_ITEMS && bytes < MAX_LIST_BYTES;
        if !has_room || !cursors.insert(cursor.to_owned()) {
            tracing::warn!(
                method,
                items = items.len(),
                "an MCP server's list does not end, and is cut"
            );
            break;
        }
        params = json!({"cursor": cursor});
    }
    items.truncate(MAX_ITEMS);
    Ok(items)
}
