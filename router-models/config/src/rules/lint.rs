//! Finds rules that can never match.

use std::collections::HashMap;

use crate::keywords::Keywords;
use crate::{Mistake, OneOrMany, RuleConfig};

/// A warning for each rule that can never match.
pub fn unreachable_rules(rules: &[RuleConfig]) -> Vec<Mistake> {
    let index = RuleIndex::new(rules);
    let cause = |position: usize, rule: &RuleConfig| {
        rule.regex.as_deref().and_then(why_unmatchable).map(str::to_owned).or_else(|| {
            let is_cover = |earlier: &usize| *earlier < position && covers(&rules[*earlier], rule);
            let earlier = index.as_ref()?.matching_texts_of(rule).filter(is_cover).min()?;
            let cover = &rules[earlier];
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

/// Finds the rules that could cover another, so that not every pair is compared.
struct RuleIndex<'a> {
    keywords: Keywords,
    /// The positions of the rules that have no keywords, by their pattern.
    others: HashMap<Option<&'a str>, Vec<usize>>,
}

impl<'a> RuleIndex<'a> {
    fn new(rules: &'a [RuleConfig]) -> Option<Self> {
        let mut keywords = Vec::new();
        let mut others = HashMap::<_, Vec<_>>::new();
        for (position, rule) in rules.iter().enumerate() {
            match &rule.keywords {
                Some(words) => keywords.extend(words.0.iter().map(|word| (position, &**word))),
                None => others.entry(rule.regex.as_deref()).or_default().push(position),
            }
        }
        Some(Self { keywords: Keywords::new(&keywords).ok()?, others })
    }

    /// The rules whose keywords, if they have any, match whenever those of `rule` do.
    fn matching_texts_of(&self, rule: &'a RuleConfig) -> impl Iterator<Item = usize> {
        let phrases = rule.keywords.iter().flat_map(|words| &words.0);
        let in_all = phrases.map(|phrase| self.keywords.rules_matching(phrase)).reduce(
            |mut common, next| {
                common.retain(|position| next.binary_search(position).is_ok());
                common
            },
        );
        let patterns = [None].into_iter().chain(rule.regex.as_deref().map(Some));
        let others = patterns.filter_map(|pattern| self.others.get(&pattern)).flatten().copied();
        in_all.into_iter().flatten().chain(others)
    }
}

/// Whether every condition of `earlier`, apart from its keywords, follows from those of `later`.
fn covers(earlier: &RuleConfig, later: &RuleConfig) -> bool {
    let has_callers = |wide: &OneOrMany<String>| {
        let narrow = later.caller.as_ref();
        narrow.is_some_and(|narrow| narrow.0.iter().all(|caller| wide.0.contains(caller)))
    };
    let has_header = |(name, value): (&String, &String)| {
        later.header.iter().any(|(other, given)| {
            other.eq_ignore_ascii_case(name) && (value == "*" || value == given)
        })
    };
    (earlier.regex.is_none() || earlier.regex == later.regex)
        && earlier.caller.as_ref().is_none_or(has_callers)
        && earlier.header.iter().all(has_header)
}
