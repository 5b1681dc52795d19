//! The `routing` section of the policy, and an agent's `skills`.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

pub(crate) const DEFAULT_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
pub(crate) const DEFAULT_THRESHOLD: f32 = 0.75;

/// How requests find their agent.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct RoutingConfig {
    /// Tried in order, before any embedding is computed.
    pub rules: Vec<RuleConfig>,
    /// What computes embeddings.
    pub engine: Engine,
    /// A Hugging Face model name, or a folder. The default is
    /// `sentence-transformers/all-MiniLM-L6-v2`.
    pub model: Option<String>,
    /// The cosine to a trigger at which a skill is chosen. The default is 0.75.
    #[schemars(range(min = 0, max = 1))]
    pub threshold: Option<f32>,
    /// The agent, or `agent/skill`, that takes what nothing else does.
    pub fallback: Option<String>,
}

/// What computes embeddings.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    /// Usher's own int8 BERT encoder, which needs no native library.
    #[default]
    Builtin,
}

/// Sends a request to `to` when every condition that it states holds.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RuleConfig {
    /// Shown in explanations and logs.
    pub name: Option<String>,
    /// Any one of these words or phrases is in the latest user message.
    pub keywords: Option<OneOrMany<String>>,
    /// This pattern is found in the latest user message.
    pub regex: Option<String>,
    /// The request comes from one of these callers.
    pub caller: Option<OneOrMany<String>>,
    /// The request has each of these headers, with this value, or with any value for `*`.
    #[serde(default)]
    pub header: IndexMap<String, String>,
    /// An agent, or `agent/skill`.
    pub to: String,
}

/// Something that an agent can do. It needs a description, triggers or both.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SkillConfig {
    /// What the skill does, in a sentence.
    pub description: Option<String>,
    /// Requests that should reach the skill, worded as users word them.
    pub triggers: Vec<String>,
}

/// A list that may be written as its only item.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OneOrMany<T>(pub Vec<T>);

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

// An untagged enum would replace the item's own error with "did not match any variant".
impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Items(PhantomData)).map(Self)
    }
}

struct Items<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an item or a list of them")
    }

    fn visit_unit<E>(self) -> Result<Vec<T>, E> {
        Ok(Vec::new())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
        T::deserialize(text.into_deserializer()).map(|item| vec![item])
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Vec<T>, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(|item| vec![item])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list))
    }
}

impl<T: JsonSchema> JsonSchema for OneOrMany<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("OneOrMany{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let item = generator.subschema_for::<T>();
        json_schema!({"anyOf": [item, {"type": "array", "items": item}]})
    }
}
