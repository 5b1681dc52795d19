//! Tags: the names and values by which cost is charged back, such as `project=atlas`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

const MAX_NAME_BYTES: usize = 64;
const MAX_VALUE_BYTES: usize = 128;

/// A call's tags, in the order of their names. It is cheap to clone, and stored as a JSON object.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Tags(Option<Arc<BTreeMap<String, String>>>);

impl Tags {
    /// The most that one call has, besides the mark of its overflow.
    pub const MAX: usize = 16;
    /// Stands for the values past a limit, and for the names too.
    pub const OTHER: &str = "(other)";

    /// Says what is wrong with a tag's name, if anything is.
    pub fn check_name(name: &str) -> Result<(), String> {
        let is_plain = !name.contains(|c: char| c.is_control() || ",=".contains(c));
        match is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()) {
            true => Ok(()),
            false => {
                Err(format!("a tag's name has 1 to {MAX_NAME_BYTES} bytes, and no `,` or `=`"))
            }
        }
    }

    /// The same for its value.
    pub fn check_value(value: &str) -> Result<(), String> {
        match !value.contains(char::is_control) && (1..=MAX_VALUE_BYTES).contains(&value.len()) {
            true => Ok(()),
            false => Err(format!("a tag's value has 1 to {MAX_VALUE_BYTES} bytes, on one line")),
        }
    }

    /// The value of the tag `name`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.as_ref()?.get(name).map(String::as_str)
    }

    /// Each name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().flat_map(|tags| tags.iter()).map(|(name, value)| (&**name, &**value))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// These, and those of `weaker` that have other names.
    pub fn or(&self, weaker: &Self) -> Self {
        match (self.is_empty(), weaker.is_empty()) {
            (_, true) => self.clone(),
            (true, _) => weaker.clone(),
            _ => self.iter().chain(weaker.iter()).collect(),
        }
    }

    /// These, less those whose names `others` have.
    pub fn without(&self, others: &Self) -> Self {
        self.iter().filter(|(name, _)| others.get(name).is_none()).collect()
    }

    fn of(tags: BTreeMap<String, String>) -> Self {
        Self((!tags.is_empty()).then(|| Arc::new(tags)))
    }
}

/// A name keeps its first value. What is past a limit becomes [`Tags::OTHER`], and is never dropped unseen.
impl<'a> FromIterator<(&'a str, &'a str)> for Tags {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        let mut tags = BTreeMap::new();
        let mut has_overflow = false;
        for (name, value) in pairs {
            if tags.contains_key(name) {
                continue;
            }
            if name == Self::OTHER || tags.len() == Self::MAX || Self::check_name(name).is_err() {
                has_overflow = true;
                continue;
            }
            let value = Self::check_value(value).map_or(Self::OTHER, |()| value);
            tags.insert(name.to_owned(), value.to_owned());
        }
        tags.extend(has_overflow.then(|| (Self::OTHER.to_owned(), Self::OTHER.to_owned())));
        Self::of(tags)
    }
}

/// `name=value,name=value`, as the header has them.
impl fmt::Display for Tags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = self.iter().map(|(name, value)| format!("{name}={value}"));
        let pairs = pairs.map(|pair| pair.replace('%', "%25").replace(',', "%2C"));
        f.write_str(&pairs.collect::<Vec<_>>().join(","))
    }
}

impl Serialize for Tags {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Tags {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BTreeMap::deserialize(deserializer).map(Self::of)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stronger_value_wins_and_overflow_is_marked() {
        let long = "x".repeat(MAX_VALUE_BYTES + 1);
        let own = Tags::from_iter([("env", "prod"), ("note", &*long)]);
        let merged = own.or(&Tags::from_iter([("env", "test"), ("app", "shop")]));
        assert_eq!(merged.to_string(), "app=shop,env=prod,note=(other)");
        assert_eq!(Tags::from_iter([("p", "5%,team=x")]).to_string(), "p=5%25%2Cteam=x");

        let names: Vec<_> = (0..100).map(|number| format!("n{number}")).collect();
        let many = own.or(&names.iter().map(|name| (&**name, "1")).collect());
        assert_eq!(many.iter().count(), Tags::MAX + 1);
        assert_eq!((many.get("env"), many.get(Tags::OTHER)), (Some("prod"), Some(Tags::OTHER)));
    }
}
