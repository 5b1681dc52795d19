//! A row of a report, as JSON and CSV show it.

use std::borrow::Cow;

use serde::{Serialize, Serializer};
use usher_policies::Usd;
use utoipa::openapi::RefOr;
use utoipa::openapi::schema::{ObjectBuilder, Schema, SchemaType, Type};
use utoipa::{PartialSchema, ToSchema};

use super::Dimension;
use crate::totals::Totals;

/// What some calls came to.
#[derive(Serialize, ToSchema)]
pub struct Figures {
    /// Callers' requests that were admitted.
    requests: i64,
    input_tokens: i64,
    output_tokens: i64,
    /// An exact decimal, or null if the only calls that may have cost anything had no price.
    #[schema(value_type = Option<String>)]
    cost_usd: Option<Usd>,
    cached_input_tokens: i64,
    cache_write_tokens: i64,
    /// Calls to agents, the judge included.
    attempts: i64,
    errors: i64,
    /// Calls whose usage is an estimate.
    estimated: i64,
    /// Calls to an agent with no price.
    unpriced: i64,
    p50_ms: Option<f64>,
    p95_ms: Option<f64>,
    p99_ms: Option<f64>,
}

impl From<&Totals> for Figures {
    fn from(totals: &Totals) -> Self {
        Self {
            requests: totals.requests,
            input_tokens: totals.input_tokens,
            output_tokens: totals.output_tokens,
            cost_usd: cost(totals),
            cached_input_tokens: totals.cached_input_tokens,
            cache_write_tokens: totals.cache_write_tokens,
            attempts: totals.attempts,
            errors: totals.errors,
            estimated: totals.estimated,
            unpriced: totals.unpriced,
            p50_ms: totals.latency.percentile_ms(50),
            p95_ms: totals.latency.percentile_ms(95),
            p99_ms: totals.latency.percentile_ms(99),
        }
    }
}

/// The cost of a group. Beside an unpriced call, a sum of zero is unknown: a workflow's run is itself
/// a free call, and must not make its unpriced steps read as free.
pub fn cost(totals: &Totals) -> Option<Usd> {
    (totals.unpriced == 0 || totals.cost_nanos != 0).then_some(Usd::from_nanos(totals.cost_nanos))
}

/// A group's name in each dimension that was asked for.
pub struct Group(Vec<(Dimension, String)>);

impl Group {
    pub(crate) fn new(by: &[Dimension], names: &[String]) -> Self {
        Self(by.iter().cloned().zip(names.iter().cloned()).collect())
    }
}

impl Serialize for Group {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let names = self.0.iter();
        serializer.collect_map(
            names.map(|(by, name)| (by.to_string(), Some(name).filter(|name| !name.is_empty()))),
        )
    }
}

impl PartialSchema for Group {
    fn schema() -> RefOr<Schema> {
        let name =
            || ObjectBuilder::new().schema_type(SchemaType::from_iter([Type::String, Type::Null]));
        let property = |group: ObjectBuilder, by: &Dimension| group.property(by.label(), name());
        // Each tag is a property too.
        Dimension::FIXED.iter().fold(ObjectBuilder::new(), property).into()
    }
}

impl ToSchema for Group {
    fn name() -> Cow<'static, str> {
        "Group".into()
    }
}
