//! The `label_sets` table, which gives a number to each sender, target and set of tags.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use serde::Serialize;
use sha2::{Digest, Sha256};
use usher_policies::Tags;
use usher_store::driver::{Db, values};

use crate::record::Record;

/// The numbers of a call's sender, target and tags.
pub(crate) type LabelIds = [u32; 3];

/// A stored set, read back. A name that a call lacks is empty or absent.
pub(crate) type Labels = BTreeMap<String, String>;

/// The three vary apart from each other, so there are far fewer of each than there are combinations.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub(crate) enum LabelSet<'a> {
    Sender { caller: &'a str, team: &'a str, user: &'a str, key: &'a str },
    Target { agent: &'a str, model: &'a str, skill: &'a str, stage: &'a str },
    Tags(&'a Tags),
}

impl<'a> LabelSet<'a> {
    pub(crate) fn all_of(record: &'a Record) -> [Self; 3] {
        let [team, key, model, skill] = [&record.team, &record.key, &record.model, &record.skill]
            .map(|name| name.as_deref().unwrap_or_default());
        let user = record.end_user().map_or("", |user| user);
        [
            Self::Sender { caller: &record.caller, team, user, key },
            Self::Target { agent: &record.agent, model, skill, stage: &record.stage },
            Self::Tags(&record.tags),
        ]
    }
}

/// The number of each set, which is given one if it is new.
pub(super) fn ids<'a>(
    db: Db<'_>,
    sets: impl Iterator<Item = LabelSet<'a>>,
) -> Result<HashMap<LabelSet<'a>, u32>> {
    let stored_form = |set| {
        let json = serde_json::to_string(&set)?;
        Ok((set, Sha256::digest(&json)[..16].to_vec(), json))
    };
    let distinct = HashSet::<_>::from_iter(sets).into_iter();
    let sets: Vec<_> = distinct.map(stored_form).collect::<Result<_>>()?;

    let mut by_hash = HashMap::new();
    let hashes = sets.iter().map(|(_, hash, _)| values![&hash[..]]);
    db.visit_each("SELECT id FROM label_sets WHERE hash = ?", hashes, |at, row| {
        row.get(0).map(|id: u32| _ = by_hash.insert(&sets[at].1, id))
    })?;

    let (mut last,): (u32,) = db.only("SELECT coalesce(max(id), 0) FROM label_sets", values![])?;
    let mut new = Vec::new();
    let mut ids = HashMap::new();
    for (set, hash, json) in &sets {
        let id = by_hash.entry(hash).or_insert_with(|| {
            last += 1;
            new.push(values![last, &hash[..], json]);
            last
        });
        ids.insert(*set, *id);
    }
    db.execute_each("INSERT INTO label_sets VALUES (?, ?, ?)", new)?;
    Ok(ids)
}

pub(crate) fn visit(db: Db<'_>, ids: &[u32], mut visit: impl FnMut(u32, Labels)) -> Result<()> {
    let keys = ids.iter().map(|id| values![*id]);
    db.visit_each("SELECT labels FROM label_sets WHERE id = ?", keys, |at, row| {
        visit(ids[at], serde_json::from_str(row.value(0)?.as_str()?)?);
        Ok(())
    })
}
