//! Mends or drops each item that is not valid MCP. A client refuses a whole list for one such item,
//! and Usher's lists hold every server's.

use rmcp::model::{Prompt, Resource, ResourceTemplate, Tool};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use usher_protocol::Manifest;
use usher_protocol::value::{Edit, convert};

/// Without the rest, an item can still be used.
const ESSENTIAL_KEYS: [&str; 5] = ["name", "uri", "uriTemplate", "inputSchema", "arguments"];

/// Returns what was wrong.
pub(super) fn repair(manifest: &mut Manifest) -> Vec<String> {
    let named_by = |key: &'static str| {
        move |item: &mut Value| {
            if !item["name"].is_string() {
                item.set("name", item[key].clone());
            }
        }
    };
    [
        repair_all::<Tool>(&mut manifest.tools, "tool", mend_tool),
        repair_all::<Prompt>(&mut manifest.prompts, "prompt", |_| {}),
        repair_all::<Resource>(&mut manifest.resources, "resource", named_by("uri")),
        repair_all::<ResourceTemplate>(
            &mut manifest.templates,
            "template",
            named_by("uriTemplate"),
        ),
    ]
    .concat()
}

fn repair_all<T: DeserializeOwned>(
    items: &mut Vec<Value>,
    kind: &str,
    mend: impl Fn(&mut Value),
) -> Vec<String> {
    let is_valid = |item: &Value| convert::<T>(item).is_ok();
    let mut problems = Vec::new();
    items.retain_mut(|item| {
        drop_nulls(item);
        let given = item.clone();
        mend(item);
        if !is_valid(item)
            && let Some(fields) = item.as_object_mut()
        {
            fields.retain(|key, value| ESSENTIAL_KEYS.contains(&key.as_str()) || value.is_string());
        }
        let is_kept = is_valid(item);
        if !is_kept || *item != given {
            let fate = if is_kept { "mended" } else { "left out" };
            problems.push(format!(
                "the {kind} `{:.128}` is {fate}",
                item.text("name").unwrap_or_default()
            ));
        }
        is_kept
    });
    problems
}

/// The TypeScript client takes an absent field, but not a `null` one.
fn drop_nulls(object: &mut Value) {
    object
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|_, value| !value.is_null()));
}

fn mend_tool(tool: &mut Value) {
    if !tool["inputSchema"].is_object() {
        tool.set("inputSchema", json!({}));
    }
    let schema = &mut tool["inputSchema"];
    drop_nulls(schema);
    schema.set("type", "object");
    if !schema["required"].is_array() {
        schema.remove("required");
    }
    // PHP and Lua write an empty object as a list.
    if !schema["properties"].is_object() {
        schema.remove("properties");
    }
    // Clients before 2026-07-28 take no other type.
    if tool["outputSchema"]["type"] != "object" {
        tool.remove("outputSchema");
    }
}
