//! The router's answer, with its reasons.

use std::fmt;
use std::sync::Arc;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::Target;

/// The step of routing that decided.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// The request named its agent.
    Explicit,
    /// A rule matched.
    Rule,
    /// The text is close to a trigger.
    Similarity,
    /// Nothing else decided, and there is a fallback agent.
    Fallback,
    /// Nothing decided.
    NoRoute,
}

impl Stage {
    /// The name in replies, logs and the ledger.
    pub fn name(self) -> &'static str {
        match self {
            Self::Explicit => "explicit",
            Self::Rule => "rule",
            Self::Similarity => "similarity",
            Self::Fallback => "fallback",
            Self::NoRoute => "no_route",
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A place that the request could go.
#[derive(Debug, Clone, PartialEq)]
pub struct Candidate {
    /// The agent and skill.
    pub target: Target,
    /// How well it fits, from 0 to 1.
    pub score: f32,
    /// The skill's trigger that is nearest to the text, unless no text was compared.
    pub nearest_trigger: Option<Arc<str>>,
}

/// Where a request goes, and why.
#[derive(Debug, Clone, PartialEq)]
pub struct Decision {
    /// The choice, or `None` for [`Stage::NoRoute`].
    pub target: Option<Target>,
    /// The stage that decided.
    pub stage: Stage,
    /// 1 for a named agent or a rule, and otherwise the best candidate's score.
    pub score: f32,
    /// The rule that matched.
    pub rule: Option<Arc<str>>,
    /// The best few places among the allowed agents, best first.
    pub candidates: Vec<Candidate>,
    /// Whether the text was too long to be read whole, so that only its ends were.
    pub trimmed: bool,
}

impl Decision {
    /// A decision that needed no comparison of texts.
    pub(crate) fn certain(stage: Stage, target: Target, rule: Option<Arc<str>>) -> Self {
        let candidates =
            vec![Candidate { target: target.clone(), score: 1.0, nearest_trigger: None }];
        Self { target: Some(target), stage, score: 1.0, rule, candidates, trimmed: false }
    }
}

/// Four places are more than the encoder can vouch for, and read better than seven.
fn rounded(score: f32) -> f64 {
    (f64::from(score) * 1e4).round() / 1e4
}

fn write_target<M: SerializeMap>(map: &mut M, target: Option<&Target>) -> Result<(), M::Error> {
    map.serialize_entry("agent", &target.map(|target| &target.agent))?;
    map.serialize_entry("skill", &target.and_then(|target| target.skill.as_ref()))
}

impl Serialize for Candidate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        write_target(&mut map, Some(&self.target))?;
        map.serialize_entry("score", &rounded(self.score))?;
        if let Some(trigger) = &self.nearest_trigger {
            map.serialize_entry("nearest_trigger", trigger)?;
        }
        map.end()
    }
}

impl Serialize for Decision {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        write_target(&mut map, self.target.as_ref())?;
        map.serialize_entry("stage", self.stage.name())?;
        map.serialize_entry("score", &rounded(self.score))?;
        if let Some(rule) = &self.rule {
            map.serialize_entry("rule", rule)?;
        }
        if self.trimmed {
            map.serialize_entry("trimmed", &true)?;
        }
        map.serialize_entry("candidates", &self.candidates)?;
        map.end()
    }
}
