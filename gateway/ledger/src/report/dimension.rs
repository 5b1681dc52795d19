//! What a report can be grouped and filtered by.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use usher_policies::Tags;

use crate::record::Record;

pub(super) const TAG_PREFIX: &str = "tag:";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Dimension {
    Agent,
    Model,
    Skill,
    Stage,
    Caller,
    Team,
    User,
    Key,
    Tag(Arc<str>),
    Day,
    Month,
}

/// An empty name stands for none, such as no team.
pub type Filters = Vec<(Dimension, String)>;

impl Dimension {
    /// All but the tags.
    pub(super) const FIXED: [Self; 10] = [
        Self::Agent,
        Self::Model,
        Self::Skill,
        Self::Stage,
        Self::Caller,
        Self::Team,
        Self::User,
        Self::Key,
        Self::Day,
        Self::Month,
    ];

    /// Its name among a call's labels.
    pub(crate) fn label(&self) -> &str {
        match self {
            Self::Agent => "agent",
            Self::Model => "model",
            Self::Skill => "skill",
            Self::Stage => "stage",
            Self::Caller => "caller",
            Self::Team => "team",
            Self::User => "user",
            Self::Key => "key",
            Self::Tag(name) => name,
            Self::Day => "day",
            Self::Month => "month",
        }
    }

    pub fn is_time(&self) -> bool {
        matches!(self, Self::Day | Self::Month)
    }

    /// Its position among the names that sums and counts of failures have, if it is one of them.
    pub(crate) fn position_in_sums(&self) -> Option<usize> {
        let summed = [Self::Caller, Self::Team, Self::Agent, Self::Skill, Self::Stage];
        summed.iter().position(|one| one == self)
    }

    /// A call's name in this dimension.
    pub(crate) fn of<'a>(&self, record: &'a Record) -> &'a str {
        let name = match self {
            Self::Agent => Some(&record.agent),
            Self::Model => record.model.as_ref(),
            Self::Skill => record.skill.as_ref(),
            Self::Stage => return &record.stage,
            Self::Caller => Some(&record.caller),
            Self::Team => record.team.as_ref(),
            Self::User => record.end_user(),
            Self::Key => record.key.as_ref(),
            Self::Tag(name) => return record.tags.get(name).unwrap_or_default(),
            Self::Day | Self::Month => None,
        };
        name.map_or("", |name| name)
    }

    /// Each once, with the agent before a skill, since skills of different agents may share a name.
    pub(crate) fn qualified(asked: &[Self]) -> Vec<Self> {
        let mut by = Vec::new();
        for dimension in asked {
            let agent = (*dimension == Self::Skill).then_some(Self::Agent);
            for dimension in agent.into_iter().chain([dimension.clone()]) {
                if !by.contains(&dimension) {
                    by.push(dimension);
                }
            }
        }
        by
    }
}

pub(crate) fn passes(record: &Record, filters: &Filters) -> bool {
    filters.iter().all(|(dimension, name)| dimension.of(record) == name)
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if matches!(self, Self::Tag(_)) { TAG_PREFIX } else { "" };
        write!(f, "{prefix}{}", self.label())
    }
}

impl FromStr for Dimension {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Some(name) = text.strip_prefix(TAG_PREFIX) {
            return Tags::check_name(name).map(|()| Self::Tag(name.into()));
        }
        Self::FIXED.into_iter().find(|one| one.label().eq_ignore_ascii_case(text)).ok_or_else(
            || {
                let names = Self::FIXED.map(|one| one.to_string()).join(", ");
                format!("expected {names} or {TAG_PREFIX}NAME")
            },
        )
    }
}

/// Reads a list such as `agent,day`.
pub fn dimensions(list: Option<&str>) -> Result<Vec<Dimension>, String> {
    let by: Result<_, String> = list.unwrap_or("agent").split(',').map(str::parse).collect();
    by.map_err(|cause| format!("`by`: {cause}"))
}
