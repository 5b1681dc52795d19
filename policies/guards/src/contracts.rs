//! Compares what an agent offers with what it was pinned at.

use serde::Serialize;
use serde_json::{Value, json};
use usher_protocol::Manifest;
use usher_protocol::number::normalize_numbers;
use usher_protocol::value::Edit;

use crate::schemas::{Flow, incompatibility};

/// One difference.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Change {
    /// `tool`, `skill`, `prompt` or `instructions`.
    pub kind: &'static str,
    /// The item's name, which is empty for `instructions`.
    pub name: String,
    /// The item as it was pinned, or `null` if it is new.
    pub pinned: Value,
    /// The item now, or `null` if it is gone.
    pub live: Value,
    /// Why a caller that worked before may now fail, if it may.
    pub incompatibility: Option<String>,
}

impl Change {
    /// What happened, without any of the agent's text but the item's name.
    pub fn summary(&self) -> String {
        let what = match (&self.pinned, &self.live) {
            (Value::Null, _) => "added",
            (_, Value::Null) => "removed",
            _ => "changed",
        };
        match self.name.as_str() {
            "" => format!("{} {what}", self.kind),
            name => format!("{} `{:.128}` {what}", self.kind, name.escape_debug().to_string()),
        }
    }
}

/// The differences in all that a model or the router reads of an agent. Of its pinned tools, only those
/// that are still `allowed` count.
pub fn changes(pinned: &Manifest, live: &Manifest, allowed: impl Fn(&str) -> bool) -> Vec<Change> {
    let mut changes = Vec::new();
    let (before, after) = (items(pinned), items(live));
    let find = |items: &[Item], wanted: &Item| {
        items
            .iter()
            .find(|(kind, name, _)| (*kind, name) == (wanted.0, &wanted.1))
            .map(|(.., own)| own.clone())
    };
    let added = after.iter().filter(|item| find(&before, item).is_none());
    for item @ (kind, name, _) in
        before.iter().filter(|(kind, name, _)| *kind != "tool" || allowed(name)).chain(added)
    {
        let [pinned, live] = [&before, &after].map(|items| find(items, item).unwrap_or_default());
        if pinned != live {
            let incompatibility = breakage(kind, &pinned, &live);
            changes.push(Change { kind, name: name.clone(), pinned, live, incompatibility });
        }
    }
    changes
}

type Item = (&'static str, String, Value);

fn items(manifest: &Manifest) -> Vec<Item> {
    let named = |kind, item: &Value| {
        let mut item = item.clone();
        normalize_numbers(&mut item);
        (kind, item.text("name").unwrap_or_default().to_owned(), item)
    };
    // A server's skills only repeat its tools.
    let skills = manifest.skills.iter().filter(|_| manifest.tools.is_empty());
    (manifest.tools.iter().map(|tool| named("tool", tool)))
        .chain(skills.map(|skill| named("skill", &json!(skill))))
        .chain(manifest.prompts.iter().map(|prompt| named("prompt", prompt)))
        .chain(
            manifest.instructions.iter().map(|text| ("instructions", String::new(), json!(text))),
        )
        .collect()
}

fn breakage(kind: &str, pinned: &Value, live: &Value) -> Option<String> {
    match (kind, pinned, live) {
        ("instructions", ..) | (_, Value::Null, _) => None,
        (_, _, Value::Null) => Some("it is gone".to_owned()),
        _ => incompatibility(&pinned["inputSchema"], &live["inputSchema"], Flow::Input).or_else(
            || incompatibility(&pinned["outputSchema"], &live["outputSchema"], Flow::Output),
        ),
    }
}
