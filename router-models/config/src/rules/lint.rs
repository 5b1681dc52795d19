//! Finds rules that can never match.

use crate::keywords::Keywords;
use crate::{Mistake, OneOrMany, RuleConfig};

/// A warning for each rule that can never match.
pub fn unreachable_rules(rules: &[RuleConfig]) -> Vec<Mistake> {
    let cause = |position: usize, rule: &RuleConfig| {
        rule.regex.as_deref().and_then(why_unmatchable).map(str::to_owned).or_else(|| {
            let (earlier, cover) =
                rules[..position].iter().enumerate().find(|(_, earlier)| covers(earlier, rule))?;
            let name = cover.name.clone().unwrap_or_else(|| format!("#{}", earlier + 1));
            Some(format!(
                "rule `{name}` comes first and matches all that it does, unless `{}` is ruled out",
                cover.to
            ))
        })
    };
    let warning = |(position, rule): (usize, &RuleConfig)| {
        let message = format!("this rule can never match: {}", cause(position, rule)?);
        Some(Mistake::new(&["routing", "rules", &position.to_string()], message))
    };
    rules.iter().enumerate().filter_map(warning).collect()
}

fn why_unmatchable(pattern: &str) -> Option<&'static str> {
    if pattern.contains('\u{8}') {
        return Some("in double quotes, YAML reads \\b as a backspace; use single quotes");
    }
    regex_syntax::parse(pattern)
        .ok()?
        .properties()
        .minimum_len()
        .is_none()
        .then_some("no text fits its pattern")
}

/// Whether every condition of `earlier` follows from those of `later`.
fn covers(earlier: &RuleConfig, later: &RuleConfig) -> bool {
    let implied = |wide: &Option<OneOrMany<String>>,
                   narrow: &Option<OneOrMany<String>>,
                   within: fn(&[String], &str) -> bool| {
        wide.as_ref().is_none_or(|wide| {
            narrow.as_ref().is_some_and(|narrow| narrow.0.iter().all(|item| within(&wide.0, item)))
        })
    };
    let has_header = |(name, value): (&String, &String)| {
        later.header.iter().any(|(other, given)| {
            other.eq_ignore_ascii_case(name) && (value == "*" || value == given)
        })
    };
    (earlier.regex.is_none() || earlier.regex == later.regex)
        && earlier.header.iter().all(has_header)
        && implied(&earlier.caller, &later.caller, |callers, caller| {
            callers.iter().any(|other| other == caller)
        })
        && implied(&earlier.keywords, &later.keywords, |keywords, phrase| {
            let keywords: Vec<_> = keywords.iter().map(|keyword| (0, keyword.as_str())).collect();
            Keywords::new(&keywords)
                .is_ok_and(|keywords| !keywords.rules_matching(phrase).is_empty())
        })
}
