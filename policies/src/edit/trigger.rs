//! Adds one trigger, counter-example or caller to a policy's text, in whichever style that is written,
//! or hides all triggers.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::mask::pattern;
use crate::yaml::{Document, Leaf};

static EMPTY_VALUE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[ \t]*:(?:[ \t]*(?:\[\s*\]|\{\s*\}|null|~))?"));

/// `None` if the trigger cannot go in without changing anything else, as under a shared anchor.
pub fn add_trigger(policy: &str, agent: &str, skill: &str, trigger: &str) -> Option<String> {
    add_item(policy, ["agents", agent, "skills", skill, "triggers"], trigger)
}

/// The same for a counter-example.
pub fn add_counter_example(policy: &str, agent: &str, skill: &str, text: &str) -> Option<String> {
    add_item(policy, ["agents", agent, "skills", skill, "counter_examples"], text)
}

/// The same for a caller that has no settings.
pub fn add_caller(policy: &str, name: &str) -> Option<String> {
    let document = Document::parse(policy).ok()?;
    let path = ["callers", name];
    let is_right = |text: &String| {
        let Ok(after) = Document::parse(text) else { return false };
        let is_old = |leaf: &Leaf| !leaf.keys().starts_with(&path) && leaf.keys() != path[..1];
        let [kept, others] =
            [&document, &after].map(|one| Vec::from_iter(one.leaves().into_iter().filter(is_old)));
        after.follow(&path).0 == path.len()
            && kept.iter().map(Leaf::content).eq(others.iter().map(Leaf::content))
    };
    applied(policy, as_new_key(policy, &document, &path, json!({}))).find(is_right)
}

fn applied(policy: &str, edits: Vec<Replacement>) -> impl Iterator<Item = String> {
    edits
        .into_iter()
        .map(|(range, text)| [&policy[..range.start], &text, &policy[range.end..]].concat())
}

fn add_item(policy: &str, path: [&str; 5], trigger: &str) -> Option<String> {
    let document = Document::parse(policy).ok()?;
    let trigger = trigger.replace("${", "$${");
    let before = document.leaves();
    let is_sibling = |leaf: &Leaf| leaf.keys() == path;
    let edits = match before.iter().rfind(|leaf| is_sibling(leaf)) {
        Some(last) if before.iter().any(|leaf| is_sibling(leaf) && leaf.value == trigger) => {
            vec![(last.span.clone(), policy[last.span.clone()].to_owned())]
        }
        Some(last) => after_item(policy, last.span.clone(), &json!(trigger).to_string()),
        None => as_new_key(policy, &document, &path, json!([trigger])),
    };

    // Each style is tried, and the parser says which one the text is in.
    let is_right = |text: &String| {
        let after = Document::parse(text).map(|document| document.leaves()).unwrap_or_default();
        let is_new = |leaf: &&Leaf| is_sibling(leaf) && leaf.value == trigger;
        let [kept, others] = [&before, &after]
            .map(|leaves| leaves.iter().filter(|leaf| !is_new(leaf)).map(Leaf::content));
        after.iter().any(|leaf| is_new(&leaf)) && kept.eq(others)
    };
    applied(policy, edits).find(is_right)
}

/// The text with `"(hidden)"` in place of each trigger and counter-example, and every other line
/// where it was. It is empty if they cannot all be found.
pub fn hide_triggers(policy: &str) -> String {
    let Ok(document) = Document::parse(policy) else { return String::new() };
    let is_hidden = |leaf: &Leaf| {
        matches!(leaf.keys()[..], ["agents", _, "skills", _, "triggers" | "counter_examples"])
    };
    let mut spans: Vec<_> =
        document.leaves().into_iter().filter(is_hidden).map(|leaf| leaf.span).collect();
    // An alias has the span of its anchor.
    spans.sort_by_key(|span| span.start);
    spans.dedup();
    let mut text = String::new();
    let mut copied = 0;
    for span in spans {
        let Some(before) = policy.get(copied..span.start) else { return String::new() };
        let line_ends = policy[span.clone()].matches('\n');
        text.extend([before, "\"(hidden)\""].into_iter().chain(line_ends));
        copied = span.end;
    }
    text + &policy[copied..]
}

type Replacement = (Range<usize>, String);

fn after_item(policy: &str, item: Range<usize>, quoted: &str) -> Vec<Replacement> {
    let line_end = policy[item.end..].find('\n').map_or(policy.len(), |offset| item.end + offset);
    let indent = indent_at(policy, item.start);
    vec![
        (line_end..line_end, format!("\n{indent}- {quoted}")),
        (item.end..item.end, format!(", {quoted}")),
        (item.clone(), format!("[{}, {quoted}]", json!(policy[item].trim_matches(['"', '\''])))),
    ]
}

/// Gives `path` its value, and adds whichever of its keys are missing.
fn as_new_key(policy: &str, document: &Document, path: &[&str], value: Value) -> Vec<Replacement> {
    let (depth, key, first_child) = document.follow(path);
    let under =
        |depth: usize| path[depth..].iter().rfold(value.clone(), |inner, key| json!({*key: inner}));
    match (first_child, path.get(depth)) {
        (Some(Range { start, .. }), Some(missing)) => {
            let value = under(depth + 1);
            let indent = indent_at(policy, start);
            vec![
                (start..start, format!("{}: {value}\n{indent}", plain_key(missing))),
                (start..start, format!("{}: {value}, ", json!(missing))),
            ]
        }
        _ => {
            let empty = EMPTY_VALUE.find(&policy[key.end..]).map_or(0, |found| found.end());
            vec![(key.end..key.end + empty, format!(": {}", under(depth)))]
        }
    }
}

fn plain_key(key: &str) -> String {
    let is_plain = key.chars().all(|c| c.is_alphabetic() || c == '_');
    if is_plain { key.to_owned() } else { json!(key).to_string() }
}

fn indent_at(policy: &str, offset: usize) -> &str {
    let line = policy[..offset].rsplit('\n').next().unwrap_or_default();
    &line[..line.len() - line.trim_start().len()]
}
