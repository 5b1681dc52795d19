//! The `rule` stage: the first rule, in file order, whose conditions all hold.

use std::cell::LazyCell;
use std::sync::Arc;

use http::{HeaderMap, HeaderName};
use regex::{Regex, RegexSet, RegexSetBuilder};

mod lint;

pub use self::lint::unreachable_rules;
use crate::catalog::Catalog;
use crate::keywords::Keywords;
use crate::{AgentSet, Mistake, RuleConfig, Target};

/// One automaton for thousands of patterns would outgrow its cache, and fall back to a slow search.
const PATTERNS_PER_SET: usize = 100;
const MAX_SET_BYTES: usize = 64 << 20;

/// What rules are matched against, apart from the text.
pub struct RuleInput<'a> {
    /// Who sent the request.
    pub caller: Option<&'a str>,
    /// The request's headers.
    pub headers: Option<&'a HeaderMap>,
    /// The agents that could take the request. A rule that points to any other is skipped.
    pub eligible: &'a AgentSet,
    /// Whether only rules with `sticky: false` apply.
    pub skips_sticky_rules: bool,
}

/// One compiled rule.
#[derive(Debug)]
pub struct Rule {
    /// Its configured name, or else its number, such as `#1`.
    pub name: Arc<str>,
    /// Where it sends a request.
    pub target: Target,
    /// Whether later weak turns stay with that target.
    pub is_sticky: bool,
    has_keywords: bool,
    /// The position of its pattern among all patterns.
    regex: Option<usize>,
    callers: Option<Vec<String>>,
    headers: Vec<(HeaderName, String)>,
}

/// A policy's rules, with their keywords and patterns compiled together.
#[derive(Debug)]
pub struct Rules {
    rules: Vec<Rule>,
    keywords: Keywords,
    regexes: Vec<RegexSet>,
}

impl Rules {
    pub(crate) fn new(configs: &[RuleConfig], catalog: &Catalog) -> Result<Self, Vec<Mistake>> {
        let mut rules = Vec::new();
        let mut mistakes = Vec::new();
        let mut keywords = Vec::new();
        let mut patterns = Vec::new();
        for (position, config) in configs.iter().enumerate() {
            match Rule::new(
                position,
                config,
                catalog,
                config.regex.as_ref().map(|_| patterns.len()),
            ) {
                Ok(rule) => rules.push(rule),
                Err(mistake) => mistakes.push(mistake),
            }
            let words = config.keywords.iter().flat_map(|words| &words.0);
            keywords.extend(words.map(|word| (position, word.as_str())));
            patterns.extend(&config.regex);
        }
        if !mistakes.is_empty() {
            return Err(mistakes);
        }
        let too_large =
            |error: &dyn std::error::Error| vec![Mistake::new(&["routing", "rules"], error)];
        let compile = |patterns| RegexSetBuilder::new(patterns).size_limit(MAX_SET_BYTES).build();
        let regexes: Result<_, _> = patterns.chunks(PATTERNS_PER_SET).map(compile).collect();
        Ok(Self {
            rules,
            keywords: Keywords::new(&keywords).map_err(|error| too_large(&error))?,
            regexes: regexes.map_err(|error| too_large(&error))?,
        })
    }

    /// The first rule whose conditions all hold.
    ///
    /// `text` is called, and each kind of scan runs, only if a rule gets as far as needing it.
    /// Neither scan runs more than once.
    pub fn first_match<'t>(
        &self,
        input: &RuleInput<'_>,
        text: impl Fn() -> &'t str,
    ) -> Option<&Rule> {
        let with_keyword = LazyCell::new(|| self.keywords.rules_matching(text()));
        let mut scanned = None;
        let mut has_pattern = |pattern: usize| {
            let set = pattern / PATTERNS_PER_SET;
            scanned.take_if(|(known, _)| *known != set);
            let (_, matches) =
                scanned.get_or_insert_with(|| (set, self.regexes[set].matches(text())));
            matches.matched(pattern % PATTERNS_PER_SET)
        };
        let found = self.rules.iter().enumerate().find(|(position, rule)| {
            input.eligible.contains(rule.target.agent_index)
                && !(input.skips_sticky_rules && rule.is_sticky)
                && rule.applies_to(input)
                && (!rule.has_keywords || with_keyword.binary_search(position).is_ok())
                && rule.regex.is_none_or(&mut has_pattern)
        });
        found.map(|(_, rule)| rule)
    }
}

impl Rule {
    fn new(
        position: usize,
        config: &RuleConfig,
        catalog: &Catalog,
        regex: Option<usize>,
    ) -> Result<Self, Mistake> {
        let index = position.to_string();
        let mistake =
            |key: &str, cause: &str| Mistake::new(&["routing", "rules", &index, key], cause);
        let lists = [("keywords", &config.keywords), ("caller", &config.caller)];
        if lists.iter().all(|(_, list)| list.is_none())
            && regex.is_none()
            && config.header.is_empty()
        {
            let cause = "a rule needs `keywords`, `regex`, `caller` or `header`; \
                         to catch everything else, set `routing.fallback`";
            return Err(Mistake::new(&["routing", "rules", &index], cause));
        }
        for (key, list) in lists {
            if let Some(list) = list
                && (list.0.is_empty() || list.0.iter().any(|item| item.trim().is_empty()))
            {
                return Err(mistake(key, "this cannot be empty, or hold a blank item"));
            }
        }
        if let Some(Err(error)) = config.regex.as_deref().map(Regex::new) {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            return Err(mistake("regex", &format!("this is not a valid pattern: {cause}")));
        }
        let header = |(name, value): (&String, &String)| match HeaderName::try_from(name) {
            Ok(name) => Ok((name, value.clone())),
            Err(_) => Err(mistake("header", "this is not a header name")),
        };
        Ok(Self {
            name: config.name.clone().unwrap_or_else(|| format!("#{}", position + 1)).into(),
            target: catalog.reference(&config.to, &["routing", "rules", &index, "to"])?,
            is_sticky: config.sticky.unwrap_or(true),
            has_keywords: config.keywords.is_some(),
            regex,
            callers: config.caller.clone().map(|callers| callers.0),
            headers: config.header.iter().map(header).collect::<Result<_, _>>()?,
        })
    }

    /// Checks the conditions that do not depend on the text.
    fn applies_to(&self, input: &RuleInput<'_>) -> bool {
        let has_header = |(name, wanted): &(HeaderName, String)| {
            let mut values = input.headers.into_iter().flat_map(|headers| headers.get_all(name));
            values.any(|value| wanted == "*" || value == wanted)
        };
        let has_caller =
            |callers: &Vec<String>| callers.iter().any(|name| Some(&**name) == input.caller);
        self.callers.as_ref().is_none_or(has_caller) && self.headers.iter().all(has_header)
    }
}
