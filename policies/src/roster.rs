//! Who each caller is, from one version of the policy to the next.
//!
//! A name can change, or pass to someone else. So a caller's spend, keys and tasks are stored under
//! an id, and the roster gives each caller of a new policy its id by the credentials that it holds.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Account, Caller, Policy, Scope, ScopeKind};

/// The callers of one policy, by name, each with a fingerprint of every credential that it holds.
pub type Credentials = BTreeMap<String, BTreeSet<String>>;

/// Every caller, past and present. The store keeps it as JSON.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// Oldest first.
    callers: Vec<Entry>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
struct Entry {
    /// Its first name, with a number if another caller had that id.
    id: String,
    name: String,
    former_names: BTreeSet<String>,
    credentials: BTreeSet<String>,
    /// The ids of the other callers whose past spend is counted in its own.
    inherited: BTreeSet<String>,
    is_removed: bool,
}

/// A caller's id, and its name at the time.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CallerRef {
    /// What it is stored under.
    pub id: String,
    /// What the policy calls it.
    pub name: String,
}

/// What a new policy does to a caller.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CallerChange {
    /// It is the same caller, and keeps all that it has.
    Renamed {
        /// With its old name.
        from: CallerRef,
        /// Its new name.
        to: String,
    },
    /// The policy no longer has it.
    Removed(CallerRef),
    /// A credential or a name has passed to another caller, which must not get a fresh budget by it.
    Inherited {
        /// Whose past spend is copied. It keeps its own.
        from: CallerRef,
        /// The caller that inherits that spend.
        to: CallerRef,
        /// Whether the two have some spend in common already, so that a sum would count it twice.
        overlaps: bool,
    },
}

impl Entry {
    fn reference(&self) -> CallerRef {
        CallerRef { id: self.id.clone(), name: self.name.clone() }
    }

    fn spenders(&self) -> BTreeSet<String> {
        self.inherited.iter().chain([&self.id]).cloned().collect()
    }
}

/// The position of the entry that each of a policy's callers continues.
type Matches<'a> = BTreeMap<&'a str, usize>;

impl Roster {
    /// The id of each present caller, by name.
    pub fn ids(&self) -> HashMap<&str, &str> {
        let present = self.callers.iter().filter(|entry| !entry.is_removed);
        present.map(|entry| (entry.name.as_str(), entry.id.as_str())).collect()
    }

    /// Updates the roster for a policy with these callers. It is idempotent.
    pub fn follow(&mut self, callers: &Credentials) -> Vec<CallerChange> {
        let mut donors = self.previous_holders(callers);
        let mut matches = self.match_callers(callers, &donors);
        let kept: HashSet<usize> = matches.values().copied().collect();
        let mut changes = Vec::new();
        let mut vacated = HashMap::new();
        for (position, entry) in self.callers.iter_mut().enumerate() {
            if !kept.contains(&position) {
                if !std::mem::replace(&mut entry.is_removed, true) {
                    changes.push(CallerChange::Removed(entry.reference()));
                }
                for name in entry.former_names.iter().chain([&entry.name]) {
                    vacated.entry(name.clone()).or_insert_with(Vec::new).push(position);
                }
            }
        }

        let mut ids: HashSet<String> = self.callers.iter().map(|entry| entry.id.clone()).collect();
        for (name, credentials) in callers {
            let position = *matches.entry(name).or_insert_with(|| {
                donors.entry(name).or_default().extend(vacated.remove(name).unwrap_or_default());
                let id = unused_id(name, &mut ids);
                self.callers.push(Entry { id, name: name.clone(), ..Entry::default() });
                self.callers.len() - 1
            });
            let entry = &mut self.callers[position];
            if entry.name != *name {
                if !entry.is_removed {
                    changes
                        .push(CallerChange::Renamed { from: entry.reference(), to: name.clone() });
                }
                entry.former_names.insert(std::mem::replace(&mut entry.name, name.clone()));
            }
            entry.is_removed = false;
            entry.credentials.clone_from(credentials);
        }

        for (name, heir) in matches {
            let others = donors.get(name).into_iter().flatten().filter(|donor| **donor != heir);
            changes.extend(others.map(|donor| self.inherit(heir, *donor)));
        }
        let held: HashSet<&String> = callers.values().flatten().collect();
        for entry in self.callers.iter_mut().filter(|entry| entry.is_removed) {
            entry.credentials.retain(|credential| !held.contains(credential));
        }
        changes
    }

    /// For each caller, the entries that held any of its credentials.
    fn previous_holders<'a>(&self, callers: &'a Credentials) -> HashMap<&'a str, BTreeSet<usize>> {
        let mut holders = HashMap::new();
        for (position, entry) in self.callers.iter().enumerate() {
            holders.extend(entry.credentials.iter().map(|credential| (credential, position)));
        }
        let of = |credentials: &BTreeSet<String>| {
            credentials.iter().filter_map(|credential| holders.get(credential).copied()).collect()
        };
        callers.iter().map(|(name, credentials)| (name.as_str(), of(credentials))).collect()
    }

    /// A caller continues the entry that had its name and one of its credentials; or else one that
    /// it was renamed from; or else the one that had its name.
    fn match_callers<'a>(
        &self,
        callers: &'a Credentials,
        holders: &HashMap<&str, BTreeSet<usize>>,
    ) -> Matches<'a> {
        let present = self.callers.iter().enumerate().filter(|(_, entry)| !entry.is_removed);
        let by_name: HashMap<&str, usize> =
            present.map(|(position, entry)| (entry.name.as_str(), position)).collect();
        let namesakes = || {
            callers.keys().filter_map(|name| Some((name.as_str(), *by_name.get(name.as_str())?)))
        };
        // A name that is left with no credential still serves its run-time keys and tokens.
        let is_unchanged = |(name, position): &(&str, usize)| {
            holders[name].contains(position) || callers[*name].is_empty()
        };
        let mut matches: Matches<'_> = namesakes().filter(is_unchanged).collect();

        let mut taken: HashSet<usize> = matches.values().copied().collect();
        let mut renames = Matches::new();
        for name in callers.keys().map(String::as_str).filter(|name| !matches.contains_key(name)) {
            let free = holders[name].iter().copied().filter(|position| !taken.contains(position));
            if let Some(position) = free.min_by_key(|position| self.callers[*position].is_removed) {
                taken.insert(position);
                renames.insert(name, position);
            }
        }
        // A rename can take a name in use only if that name's caller is renamed too, as in a swap.
        loop {
            let leaving: HashSet<usize> = renames.values().copied().collect();
            renames.retain(|name, _| by_name.get(name).is_none_or(|old| leaving.contains(old)));
            if renames.len() == leaving.len() {
                matches.extend(renames);
                matches.extend(namesakes().filter(|(_, position)| !leaving.contains(position)));
                return matches;
            }
        }
    }

    fn inherit(&mut self, heir: usize, donor: usize) -> CallerChange {
        let from = self.callers[donor].reference();
        let spenders = self.callers[donor].spenders();
        let heir = &mut self.callers[heir];
        let overlaps = !heir.spenders().is_disjoint(&spenders);
        heir.inherited.extend(spenders);
        CallerChange::Inherited { from, to: heir.reference(), overlaps }
    }
}

fn unused_id(name: &str, ids: &mut HashSet<String>) -> String {
    let mut id = name.to_owned();
    let mut number = 1;
    while !ids.insert(id.clone()) {
        number += 1;
        id = format!("{name}#{number}");
    }
    id
}

impl Policy {
    /// Each caller's credentials. `fingerprint` must be a keyed hash, since an API key may be guessable.
    pub fn credentials(&self, fingerprint: impl Fn(&str) -> String) -> Credentials {
        let keys = self
            .keys
            .iter()
            .map(|(hash, caller)| (&**caller.name(), format!("key {}", hex::encode(hash.0))));
        let certificates = (self.certificates.iter())
            .map(|(name, caller)| (&**caller.name(), format!("certificate {name}")));
        let anonymous = self.anonymous.iter().map(|caller| (&**caller.name(), "anonymous".into()));
        let issuers = self.issuers.iter().filter_map(|issuer| {
            let caller = issuer.caller.as_deref()?;
            Some((caller, format!("jwt {} {:?}", issuer.name(), issuer.audiences)))
        });
        let held = keys.chain(certificates).chain(anonymous).chain(issuers);
        let held = held.map(|(caller, credential)| (caller, fingerprint(&credential)));
        group(self.callers.keys().map(String::as_str), held)
    }

    /// The same policy, whose callers have the ids that `ids` gives for their names.
    pub fn with_caller_ids(mut self, ids: &HashMap<&str, &str>) -> Self {
        for (name, caller) in &mut self.callers {
            if let Some(id) = ids.get(name.as_str()).filter(|id| **id != &**caller.id()) {
                let scope = Scope::new(ScopeKind::Caller, *id)
                    .labelled((id != name).then(|| name.as_str().into()));
                let account = Account { scope, ..caller.account.clone() };
                *caller = Arc::new(Caller { account, ..Caller::clone(caller) });
            }
        }
        let others = self.keys.values_mut().chain(self.certificates.values_mut());
        for caller in others.chain(&mut self.anonymous) {
            if let Some(identified) = self.callers.get(&**caller.name()) {
                *caller = Arc::clone(identified);
            }
        }
        self
    }

    /// The id of each caller, by name.
    pub fn caller_ids(&self) -> HashMap<&str, &str> {
        self.callers.iter().map(|(name, caller)| (name.as_str(), &**caller.id())).collect()
    }

    /// The caller with this id, which was last known to be called `name`.
    pub fn caller_by_id(&self, id: &str, name: &str) -> Option<&Arc<Caller>> {
        self.callers.get(name).into_iter().chain(self.callers.values()).find(|c| **c.id() == *id)
    }
}

/// Gives each caller the credentials that it holds. One that several callers hold, as an issuer
/// can be, tells none of them from the others, and is left out.
pub(crate) fn group<'a>(
    names: impl Iterator<Item = &'a str>,
    held: impl Iterator<Item = (&'a str, String)>,
) -> Credentials {
    let mut holders = HashMap::<String, Option<&str>>::new();
    for (caller, credential) in held {
        holders.entry(credential).or_insert(Some(caller)).take_if(|other| *other != caller);
    }
    let mut callers: Credentials = names.map(|name| (name.to_owned(), BTreeSet::new())).collect();
    for (credential, holder) in holders {
        if let Some(credentials) = holder.and_then(|name| callers.get_mut(name)) {
            credentials.insert(credential);
        }
    }
    callers
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `a:12 b:` is the caller `a` with the credentials 1 and 2, and `b` with none.
    fn callers(text: &str) -> Credentials {
        let pairs = text.split_whitespace().map(|caller| caller.split_once(':').unwrap());
        pairs.map(|(name, keys)| (name.into(), keys.chars().map(String::from).collect())).collect()
    }

    /// The ids after these versions, and what the last of them changed.
    fn after(versions: &[&str]) -> String {
        let mut roster = Roster::default();
        let mut changes = Vec::new();
        versions.iter().for_each(|version| changes = roster.follow(&callers(version)));
        let ids: BTreeMap<_, _> = roster.ids().into_iter().collect();
        let ids = ids.iter().map(|(name, id)| format!("{name}={id}"));
        let changes = changes.iter().map(|change| match change {
            CallerChange::Renamed { from, to } => format!("{}>{to}", from.name),
            CallerChange::Removed(caller) => format!("-{}", caller.id),
            CallerChange::Inherited { from, to, overlaps } => {
                format!("{}{}{}", to.id, if *overlaps { '|' } else { '+' }, from.id)
            }
        });
        ids.chain(changes).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_caller_is_known_by_its_credentials_and_then_by_its_name() {
        for (versions, expected) in [
            (&["a:1", "a:2"][..], "a=a"),
            (&["a:1", "b:12"], "b=a a>b"),
            (&["a:1", "b:1", "c:1", "a:1"], "a=a c>a"),
            (&["a:1 b:2", "a:2 b:1"], "a=b b=a b>a a>b"),
            (&["a:1 b:2", "b:1 c:2"], "b=a c=b a>b b>c"),
            (&["a:1", "a:2 b:1"], "a=a#2 b=a a>b"),
            (&["a:1", "", "b:1"], "b=a"),
            (&["a:", "b:"], "b=b -a"),
            (&["a:1", "", "a:2"], "a=a#2 a#2+a"),
            (&["a:1", "b:1", "a:2"], "a=a#2 -a a#2+a"),
            (&["a:1", "", "a:2", "a:1"], "a=a#2 a#2|a"),
            (&["a:12", "a:1 b:2"], "a=a b=b b+a"),
            (&["a:1", "a: b:1"], "a=a b=b b+a"),
            (&["a:1 b:", "a:2 b:1"], "a=a b=b b+a"),
            (&["a:1 b:2", "b:12"], "b=b -a b+a"),
            (&["a:12 b:3", "a:1 b:23", "a:12 b:3"], "a=a b=b a|b"),
        ] {
            assert_eq!(after(versions), expected, "{versions:?}");
        }
    }

    /// Each of five credentials is held by one of four callers, some of which are absent.
    fn version() -> impl Strategy<Value = Credentials> {
        (any::<[bool; 4]>(), [0..4usize, 0..4, 0..4, 0..4, 0..4]).prop_map(
            |(is_present, holders)| {
                let names = ["a", "b", "c", "a#2"];
                let present = names.into_iter().zip(is_present).filter(|(_, is)| *is);
                let held =
                    holders.into_iter().enumerate().map(|(key, at)| (names[at], key.to_string()));
                group(present.map(|(name, _)| name), held)
            },
        )
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_credential_escapes_its_spend(versions in prop::collection::vec(version(), 1..8)) {
            let mut roster = Roster::default();
            let mut spenders = HashMap::<String, String>::new();
            for version in &versions {
                roster.follow(version);
                let settled = roster.clone();
                prop_assert_eq!(roster.follow(version), []);
                prop_assert_eq!(&roster, &settled);
                prop_assert_eq!(roster.ids().values().collect::<HashSet<_>>().len(), version.len());

                let before = std::mem::take(&mut spenders);
                for entry in roster.callers.iter().filter(|entry| !entry.is_removed) {
                    for credential in &entry.credentials {
                        prop_assert!(before.get(credential).is_none_or(|id| entry.spenders().contains(id)));
                        spenders.insert(credential.clone(), entry.id.clone());
                    }
                }
            }
        }
    }
}
