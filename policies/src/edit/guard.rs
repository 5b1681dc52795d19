//! What an editor may not do, judged on the masked text before and after.

use std::collections::{HashMap, HashSet};

use url::Url;

use super::fields;
use super::mask::TOKEN;
use crate::Problem;
use crate::yaml::{Leaf, has_reference};

const ON_DISK: &str = "edit the file on disk to do that";

/// What a value says, and in which place.
pub(super) fn placed(leaf: &Leaf) -> (&[String], &str) {
    (fields::place(&leaf.path), &leaf.value)
}

/// Returns a warning for each irreversible removal, or else every reason to refuse the edit.
pub(super) fn check(before: &[Leaf], after: &[Leaf]) -> Result<Vec<Problem>, Vec<Problem>> {
    let [had, has] =
        [before, after].map(|leaves| leaves.iter().map(placed).collect::<HashSet<_>>());
    let added = after.iter().filter(|leaf| !had.contains(&placed(leaf)));
    let mut problems: Vec<Problem> = added
        .filter_map(|leaf| {
            Some(leaf.problem(format!(
                "{} cannot be added, moved or changed here; {ON_DISK}",
                reach(leaf)?
            )))
        })
        .chain(changed_fixed_field(before, after))
        .chain(redirections(before, after))
        .chain(weakened_tls(before, after))
        .collect();
    if !problems.is_empty() {
        problems.sort_by_key(|problem| (problem.line, problem.column));
        return Err(problems);
    }
    let warn = |leaf: &Leaf| {
        let message =
            format!("this removes {}, which only an edit on disk can bring back", reach(leaf)?);
        Some(Problem { line: 0, column: 0, ..leaf.problem(message) })
    };
    Ok(before.iter().filter(|leaf| !has.contains(&placed(leaf))).filter_map(warn).collect())
}

/// What a value reaches that its editor cannot see, if anything.
fn reach(leaf: &Leaf) -> Option<&'static str> {
    let kinds = [
        (TOKEN.is_match(&leaf.value), "a masked secret"),
        (has_reference(&leaf.value), "a reference to a variable"),
        (fields::names_a_file(&leaf.keys(), &leaf.value), "a reference to a file"),
    ];
    kinds.into_iter().find_map(|(applies, kind)| applies.then_some(kind))
}

/// Order counts too, since it does in a command's arguments.
fn changed_fixed_field(before: &[Leaf], after: &[Leaf]) -> Option<Problem> {
    let [before, after] = [before, after].map(|leaves| {
        let mut fixed: Vec<_> =
            leaves.iter().filter(|leaf| fields::is_fixed(&leaf.keys())).collect();
        fixed.sort_by_key(|leaf| &leaf.path);
        fixed
    });
    let same =
        before.iter().zip(&after).take_while(|(old, new)| old.content() == new.content()).count();
    match (before.get(same), after.get(same)) {
        (old, Some(new)) if old.is_none_or(|old| new.path <= old.path) => {
            Some(new.problem(format!("this cannot be changed here; {ON_DISK}")))
        }
        (old, _) => old.copied().map(irremovable),
    }
}

/// An agent's `tls` can be removed only with the agent. Dropping `ca_file`, say, would widen trust.
fn weakened_tls(before: &[Leaf], after: &[Leaf]) -> Vec<Problem> {
    let paths: HashSet<_> = after.iter().map(|leaf| &leaf.path).collect();
    let sections: HashSet<_> = after.iter().filter_map(|leaf| leaf.path.get(..2)).collect();
    let is_removed = |leaf: &&Leaf| {
        matches!(leaf.keys()[..], ["agents", _, "tls", _])
            && leaf.path.get(..2).is_some_and(|agent| sections.contains(agent))
            && !paths.contains(&leaf.path)
    };
    before.iter().filter(is_removed).map(irremovable).collect()
}

/// It has no place in the new text.
fn irremovable(leaf: &Leaf) -> Problem {
    let problem = leaf.problem(format!("this cannot be removed here; {ON_DISK}"));
    Problem { line: 0, column: 0, ..problem }
}

/// URLs that would take a secret, a variable or a file's text to another origin.
fn redirections(before: &[Leaf], after: &[Leaf]) -> Vec<Problem> {
    let known = origins(before);
    let urls = origins(after);
    let carried = after.iter().filter(|leaf| reach(leaf).is_some());
    let carrying: HashSet<_> = carried.filter_map(|leaf| fields::destination(&leaf.path)).collect();
    let sections: HashSet<_> = known.keys().map(|(section, _)| *section).collect();
    let has_moved = |(place, _): &((&[String], String), &Leaf)| {
        carrying.contains(place.0) && sections.contains(place.0) && !known.contains_key(place)
    };
    let message = format!(
        "a secret, variable or file is sent here, so this cannot move to another origin; {ON_DISK}"
    );
    urls.into_iter().filter(has_moved).map(|(_, url)| url.problem(&message)).collect()
}

/// Each section's origins. A URL that cannot be parsed here is compared as text.
fn origins(leaves: &[Leaf]) -> HashMap<(&[String], String), &Leaf> {
    let is_own_url = |leaf: &&Leaf| {
        matches!(
            leaf.keys()[..],
            ["agents", _, _, "url" | "card_url"] | ["routing", "remote", "url"] | ["alerts", "url"]
        )
    };
    let origin = |url: &str| {
        let parsed = Url::parse(url).ok().filter(|_| !has_reference(url));
        parsed.map_or_else(|| url.to_owned(), |url| url.origin().ascii_serialization())
    };
    let urls = leaves.iter().filter(is_own_url);
    urls.filter_map(|url| Some(((fields::destination(&url.path)?, origin(&url.value)), url)))
        .collect()
}
