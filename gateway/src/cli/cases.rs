//! Reads labelled cases for `usher eval`, from JSON lines or CSV.

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use usher_pipeline::routing::{UserTurns, decode_query};
use usher_router::eval::Case;
use usher_router::{Conversation, Router, Target, suggestion};

const TEXT_COLUMNS: [&str; 6] = ["text", "request", "query", "utterance", "prompt", "message"];
const SKILL_COLUMNS: [&str; 4] = ["skill", "expected", "label", "intent"];
/// How a spreadsheet says "out of scope", unless a skill has that very name.
const NO_LABEL: [&str; 6] = ["", "none", "null", "-", "n/a", "oos"];

pub(super) fn parse(text: &str, router: &Router) -> anyhow::Result<Vec<Case>> {
    // Cases are often pasted from a chat, fence and all.
    let text = text.trim_start_matches('\u{feff}').trim_end().trim_end_matches("```");
    let text = text
        .strip_prefix("```")
        .map_or(text, |fenced| fenced.trim_start_matches(char::is_alphabetic));
    let cases = if text.trim_start().starts_with('{') {
        from_json_lines(text, router)?
    } else {
        from_csv(text, router)?
    };
    ensure!(!cases.is_empty(), "it has no cases");
    Ok(cases)
}

fn from_json_lines(text: &str, router: &Router) -> anyhow::Result<Vec<Case>> {
    let mut cases = Vec::new();
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        cases.extend(from_json(line, router).with_context(|| format!("line {number}"))?);
    }
    Ok(cases)
}

/// One case, or one for each turn of a conversation.
fn from_json(line: &str, router: &Router) -> anyhow::Result<Vec<Case>> {
    let expected = |labelled: &Value| {
        let [agent, skill] =
            ["agent", "skill"].map(|key| labelled.get(key).map(Option::<&str>::deserialize));
        ensure!(
            agent.is_some() || skill.is_some(),
            "a case needs `skill` or `agent`, which is null if it is out of scope"
        );
        let [agent, skill] = [agent, skill]
            .map(|name| name.transpose().map(|name| name.flatten().unwrap_or_default()));
        targets(agent?, skill?, router)
    };
    let case: Value = serde_json::from_str(line)?;
    let kind = case["kind"].as_str().map(str::to_owned);
    let Some(turns) = case["turns"].as_array() else {
        let request = decode_query(line.to_owned().into())?;
        let turns = (0..UserTurns(&request).turns())
            .rev()
            .map(|back| UserTurns(&request).user_turn(back).join("\n"))
            .collect();
        return Ok(vec![Case { turns, expected: expected(&case)?, kind }]);
    };
    let mut said = Vec::new();
    let case_of = |turn: &Value| {
        said.push(turn["user"].as_str().context("each turn needs `user`")?.to_owned());
        Ok(Case { turns: said.clone(), expected: expected(turn)?, kind: kind.clone() })
    };
    turns.iter().map(case_of).collect()
}

fn from_csv(text: &str, router: &Router) -> anyhow::Result<Vec<Case>> {
    // The right separator is the one under which some row is a header. A title may come before it.
    for separator in *b",;\t|" {
        let mut format = csv::ReaderBuilder::new();
        format.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
        let mut rows = format.from_reader(text.as_bytes()).into_records().map_while(Result::ok);
        let header = rows.find_map(|row| {
            let column = |names: &[&str]| {
                names
                    .iter()
                    .find_map(|name| row.iter().position(|cell| cell.eq_ignore_ascii_case(name)))
            };
            let (text, labels) =
                (column(&TEXT_COLUMNS)?, [column(&["agent"]), column(&SKILL_COLUMNS)]);
            (labels != [None, None]).then_some((text, labels, column(&["kind"]), row.len()))
        });
        let Some((text_column, labels, kind_column, width)) = header else { continue };
        let case = |row: csv::StringRecord| {
            let line = row.position().map_or(0, csv::Position::line);
            let [text, agent, skill, kind] = [Some(text_column), labels[0], labels[1], kind_column]
                .map(|column| column.and_then(|c| row.get(c)).unwrap_or_default());
            ensure!(
                row.iter().skip(width).all(str::is_empty),
                "line {line} has more cells than the header; put quotes around its text"
            );
            ensure!(!text.is_empty(), "line {line} has no text");
            Ok(Case {
                turns: vec![text.to_owned()],
                kind: (!kind.is_empty()).then(|| kind.to_owned()),
                expected: targets(agent, skill, router).with_context(|| format!("line {line}"))?,
            })
        };
        return rows.filter(|row| !row.iter().all(str::is_empty)).map(case).collect();
    }
    bail!("expected JSON lines, or CSV with a header that has `text`, and `skill` or `agent`")
}

/// `skill` may be a skill's name, `agent/skill`, or an agent's name.
fn targets(agent: &str, skill: &str, router: &Router) -> anyhow::Result<Vec<Target>> {
    let (agent, skill) = (agent.trim(), skill.trim());
    let label = match (agent, skill) {
        (name, "") | ("", name) => name.to_owned(),
        _ if skill.contains('/') => skill.to_owned(),
        _ => format!("{agent}/{skill}"),
    };
    let skills_called = |is_same: fn(&str, &str) -> bool| {
        let is_called = |target: &&Target| {
            !skill.is_empty()
                && (target.skill.as_deref().is_some_and(|name| is_same(name, &label))
                    || is_same(&target.to_string(), &label))
        };
        Some(router.skills().filter(is_called).cloned().collect::<Vec<_>>())
            .filter(|found| !found.is_empty())
    };
    let found = skills_called(str::eq)
        .or_else(|| Some(vec![router.find(&label)?]))
        .or_else(|| skills_called(str::eq_ignore_ascii_case))
        .or_else(|| {
            Some(vec![
                router.find(router.agents().find(|agent| agent.eq_ignore_ascii_case(&label))?)?,
            ])
        });
    let is_no_label = |name: &str| NO_LABEL.iter().any(|none| none.eq_ignore_ascii_case(name));
    found.or_else(|| (is_no_label(agent) && is_no_label(skill)).then(Vec::new)).with_context(|| {
        let hint = suggestion(
            &label,
            router
                .targets()
                .flat_map(|target| [target.skill.as_deref().unwrap_or_default(), &target.agent]),
        );
        format!("the policy has no skill or agent `{label}`{hint}")
    })
}
