//! Bounds the tags that each caller has in a month. Those that come later count as `(other)`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use usher_policies::{Calendar, Period, Tags};
use usher_store::driver::{Db, values};

use crate::record::Record;

const MAX_NAMES: i64 = 128;
/// Clients fill `metadata` with keys of their own, which must leave room for the deliberate tags.
const MAX_NAMES_FOR_METADATA: i64 = 64;
const MAX_VALUES: i64 = 1000;
/// The name under which `tag_values` lists the names.
const NAMES: &str = "";

/// A month's start, a caller, and the name of a tag.
type List = (i64, Arc<str>, String);

/// Merges each record's tags with those of its `metadata`, and replaces the ones that are past
/// their caller's limits.
pub(crate) fn apply(db: Db<'_>, records: &mut [&mut Record]) -> Result<()> {
    let months = Calendar { period: Period::Month, zone: TimeZone::UTC };
    let mut tagged = Vec::new();
    for record in records {
        let all = record.tags.or(&std::mem::take(&mut record.metadata_tags));
        if all.is_empty() {
            continue;
        }
        let month = months.window(Timestamp::from_millisecond(record.at_ms)?).start;
        // A tree's tags are its root's, and must not use up the limits of the agents that it calls.
        let caller = Arc::clone(record.payer.as_ref().map_or(&record.caller, |root| &root.caller));
        tagged.push((month.as_millisecond(), caller, all, &mut record.tags));
    }
    let mut lists = Lists { db, known: HashMap::new(), lengths: HashMap::new() };
    let pairs = tagged.iter().flat_map(|(month, caller, all, _)| {
        let members = all.iter().flat_map(|(name, value)| [(NAMES, name), (name, value)]);
        members.map(|(list, member)| {
            ((*month, Arc::clone(caller), list.to_owned()), member.to_owned())
        })
    });
    lists.load(pairs)?;

    for (month, caller, all, tags) in tagged {
        let list = |name: &str| (month, Arc::clone(&caller), name.to_owned());
        let mut bounded = Vec::new();
        for (name, value) in all.iter() {
            let most = if tags.get(name).is_some() { MAX_NAMES } else { MAX_NAMES_FOR_METADATA };
            let has_name = lists.admit(list(NAMES), name, most)?;
            let has_value = has_name && lists.admit(list(name), value, MAX_VALUES)?;
            let or_other = |is_kept, text| if is_kept { text } else { Tags::OTHER };
            bounded.push((or_other(has_name, name), or_other(has_value, value)));
        }
        *tags = bounded.into_iter().collect();
    }
    Ok(())
}

struct Lists<'a> {
    db: Db<'a>,
    /// Whether each member is on its list.
    known: HashMap<(List, String), bool>,
    lengths: HashMap<List, i64>,
}

impl Lists<'_> {
    /// Looks them all up in one round trip.
    fn load(&mut self, members: impl Iterator<Item = (List, String)>) -> Result<()> {
        self.known.extend(members.map(|member| (member, false)));
        let members = Vec::from_iter(self.known.keys().cloned());
        self.db.visit_each(
            "SELECT 1 FROM tag_values WHERE (month_ms, caller, name, value) = (?, ?, ?, ?)",
            members
                .iter()
                .map(|((month, caller, name), value)| values![*month, caller, name, value]),
            |at, _| Ok(_ = self.known.insert(members[at].clone(), true)),
        )
    }

    /// Whether `member` is on `list`, to which it is added if there is room.
    fn admit(&mut self, list: List, member: &str, most: i64) -> Result<bool> {
        let is_known = self.known.entry((list.clone(), member.to_owned())).or_default();
        if *is_known || member == Tags::OTHER {
            return Ok(true);
        }
        let (month, caller, name) = &list;
        let count = "SELECT count(*) FROM tag_values WHERE (month_ms, caller, name) = (?, ?, ?)";
        let length = match self.lengths.entry(list.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(self.db.only::<(i64,)>(count, values![*month, caller, name])?.0)
            }
        };
        if *length < most {
            let insert = "INSERT INTO tag_values VALUES (?, ?, ?, ?)";
            self.db.execute(insert, values![*month, caller, name, member])?;
            *length += 1;
            *is_known = true;
        }
        Ok(*is_known)
    }
}
