//! Answers a question about end users, keys, models or tags, which only the charges have.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, ensure};
use foldhash::HashMap;
use indexmap::IndexSet;
use usher_store::driver::Db;

use super::dimension::passes;
use super::question::{StepFinder, TooManyRows};
use super::{Answer, Dimension, Question, from_sums};
use crate::charges::labels::{self, LabelIds};
use crate::charges::{self, Cell, backfill};
use crate::totals::Totals;

pub(super) fn totals(db: Db<'_>, question: &Question) -> Result<Answer> {
    let mut answer = labelled(db, question)?;
    add_unlabelled(db, question, &mut answer)?;
    Ok(answer)
}

/// Which of a call's label sets has the dimension.
fn set_of(dimension: &Dimension) -> usize {
    match dimension {
        Dimension::Caller | Dimension::Team | Dimension::User | Dimension::Key => 0,
        Dimension::Tag(_) => 2,
        _ => 1,
    }
}

/// Turns the ids of one kind of label set into the numbers of a question's groups.
struct Grouping<'a> {
    set: usize,
    by: Vec<&'a Dimension>,
    filters: Vec<&'a (Dimension, String)>,
    groups: IndexSet<Vec<String>>,
    /// `None` for a set that fails a filter.
    by_id: HashMap<u32, Option<u32>>,
}

impl<'a> Grouping<'a> {
    fn new(question: &'a Question, set: usize) -> Self {
        Self {
            set,
            by: question.by.iter().filter(|dimension| set_of(dimension) == set).collect(),
            filters: question.filters.iter().filter(|(by, _)| set_of(by) == set).collect(),
            groups: IndexSet::new(),
            by_id: HashMap::default(),
        }
    }

    fn is_unused(&self) -> bool {
        self.by.is_empty() && self.filters.is_empty()
    }

    /// Looks up the sets that `cells` are the first to have.
    fn learn(&mut self, db: Db<'_>, cells: &[Cell]) -> Result<()> {
        let ids = cells.iter().map(|(ids, _)| ids[self.set]);
        let new: BTreeSet<_> = ids.filter(|id| !self.by_id.contains_key(id)).collect();
        labels::visit(db, &Vec::from_iter(new), |id, labels| {
            let name = |by: &Dimension| labels.get(by.label()).map_or("", String::as_str);
            let group = self.filters.iter().all(|(by, wanted)| name(by) == wanted).then(|| {
                let names = self.by.iter().map(|by| name(by).to_owned()).collect();
                self.groups.insert_full(names).0 as u32
            });
            self.by_id.insert(id, group);
        })
    }
}

fn labelled(db: Db<'_>, question: &Question) -> Result<Answer> {
    let mut groupings = [0, 1, 2].map(|set| Grouping::new(question, set));
    let mut steps = StepFinder::new(question);
    let mut sums = HashMap::<(LabelIds, i64), Totals>::default();
    let mut wanted = HashMap::<LabelIds, bool>::default();
    charges::scan(db, question.range_ms(), |bucket, cells| {
        let step = steps.step_of(bucket)?;
        for grouping in groupings.iter_mut().filter(|grouping| !grouping.is_unused()) {
            grouping.learn(db, cells)?;
        }
        for (ids, totals) in cells {
            let Some(group) = group_of(&groupings, *ids) else { continue };
            let is_wanted = || question.wants(&names_of(question, &groupings, group));
            if question.only.is_none() || *wanted.entry(group).or_insert_with(is_wanted) {
                sums.entry((group, step)).or_default().add(totals);
            }
        }
        ensure!(sums.len() <= question.max_rows, TooManyRows(question.max_rows));
        Ok(())
    })?;

    let mut answer = Answer::new();
    for ((group, step), totals) in sums {
        answer.entry(names_of(question, &groupings, group)).or_default().insert(step, totals);
    }
    add_pending_rows(db, question, &mut answer)?;
    Ok(answer)
}

fn group_of(groupings: &[Grouping<'_>; 3], mut ids: LabelIds) -> Option<LabelIds> {
    for (id, grouping) in ids.iter_mut().zip(groupings) {
        *id = if grouping.is_unused() { 0 } else { (*grouping.by_id.get(id)?)? };
    }
    Some(ids)
}

/// In the order of the question's `by`.
fn names_of(question: &Question, groupings: &[Grouping<'_>; 3], group: LabelIds) -> Vec<String> {
    let mut names = [0, 1, 2]
        .map(|set| groupings[set].groups.get_index(group[set] as usize).into_iter().flatten());
    question.by.iter().filter_map(|by| names[set_of(by)].next().cloned()).collect()
}

/// Adds the ledger's rows that the backfill has not reached.
fn add_pending_rows(db: Db<'_>, question: &Question, answer: &mut Answer) -> Result<()> {
    let mut steps = StepFinder::new(question);
    let mut through = backfill::pending_through(db)?;
    while !through.is_empty() {
        let (records, next) = backfill::page(db, &through)?;
        for record in records.iter().filter(|record| question.range_ms().contains(&record.at_ms)) {
            let names = Vec::from_iter(question.by.iter().map(|by| by.of(record).to_owned()));
            if passes(record, &question.filters) && question.wants(&names) {
                let sum = answer.entry(names).or_default().entry(steps.step_of(record.at_ms)?);
                sum.or_default().add(&Totals::of(record));
            }
        }
        through = next;
    }
    Ok(())
}

/// Calls whose rows were deleted before there were charges are in the sums alone. They count as
/// having no user, key, model or tag, so that every report has the same total.
fn add_unlabelled(db: Db<'_>, question: &Question, answer: &mut Answer) -> Result<()> {
    let is_summed = |dimension: &Dimension| dimension.position_in_sums().is_some();
    let lacks_labels = |names: &Vec<String>| {
        question.by.iter().zip(names).all(|(by, name)| is_summed(by) || name.is_empty())
    };
    let (filters, label_filters): (Vec<_>, Vec<_>) =
        question.filters.iter().cloned().partition(|(by, _)| is_summed(by));
    let is_excluded = |only: &HashSet<_>| !only.iter().any(lacks_labels);
    if label_filters.iter().any(|(_, name)| !name.is_empty())
        || question.only.as_ref().is_some_and(is_excluded)
    {
        return Ok(());
    }

    let by = question.by.iter().filter(|by| is_summed(by)).cloned().collect();
    let coarse = Question { by, filters, only: None, ..question.clone() };
    let mut rest = from_sums::totals(db, &coarse)?;
    let is_whole = label_filters.is_empty() && question.only.is_none();
    let rescanned = (!is_whole).then(|| labelled(db, &coarse)).transpose()?;
    let (known_by, known) =
        rescanned.as_ref().map_or((&question.by, &*answer), |all| (&coarse.by, all));
    for (names, steps) in known {
        let summed = known_by.iter().zip(names).filter(|(by, _)| is_summed(by));
        let sums = rest.entry(summed.map(|(_, name)| name.clone()).collect()).or_default();
        steps.iter().for_each(|(step, totals)| sums.entry(*step).or_default().subtract(totals));
    }

    for (summed, steps) in rest {
        let mut summed = summed.into_iter();
        let name = |by| is_summed(by).then(|| summed.next()).flatten().unwrap_or_default();
        let names = Vec::from_iter(question.by.iter().map(name));
        let has_any = |totals: &Totals| totals.attempts != 0 || totals.cost_nanos != 0;
        for (step, totals) in
            steps.iter().filter(|(_, rest)| has_any(rest) && question.wants(&names))
        {
            answer.entry(names.clone()).or_default().entry(*step).or_default().add(totals);
        }
    }
    Ok(())
}
