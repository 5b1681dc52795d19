//! What the router learns from: a request's vectors, and where it should have gone.

use std::collections::HashSet;
use std::sync::Arc;

use crate::vectors::{byte_dot, quantise};

/// A request as one model read it: vectors of one byte a value, and none of its text.
#[derive(Debug, Clone, PartialEq)]
pub struct Sample {
    model: Arc<str>,
    /// The meaning, and then the detail.
    values: Arc<[i8]>,
    meaning_length: usize,
    /// What brings each of the two to length 1.
    scales: [f32; 2],
}

impl Sample {
    pub(crate) fn new(model: &Arc<str>, meaning: &[f32], detail: &[f32]) -> Self {
        let values = quantise::<i8>(meaning).chain(quantise(detail)).collect();
        Self::of_values(Arc::clone(model), values, meaning.len())
    }

    fn of_values(model: Arc<str>, values: Arc<[i8]>, meaning_length: usize) -> Self {
        let (meaning, detail) = values.split_at(meaning_length);
        let scales = [meaning, detail].map(|part| 1.0 / byte_dot(part, part).max(1.0).sqrt());
        Self { model, values, meaning_length, scales }
    }

    /// Reads what [`Sample::to_bytes`] wrote. `None` if the bytes are damaged.
    pub fn from_bytes(model: &str, bytes: &[u8]) -> Option<Self> {
        let (length, values) = bytes.split_first_chunk()?;
        let meaning_length = u32::from_le_bytes(*length) as usize;
        let values: Arc<[i8]> = values.iter().map(|byte| byte.cast_signed()).collect();
        let is_whole = (1..=values.len()).contains(&meaning_length);
        is_whole.then(|| Self::of_values(model.into(), values, meaning_length))
    }

    /// The stored form: the meaning's length in four little-endian bytes, and then the values.
    pub fn to_bytes(&self) -> Vec<u8> {
        let length = (self.meaning_length as u32).to_le_bytes();
        length.into_iter().chain(self.values.iter().map(|value| value.cast_unsigned())).collect()
    }

    /// The model's name, as the policy gives it.
    pub fn model(&self) -> &str {
        &self.model
    }

    /// Equal for two samples of one text.
    pub fn values(&self) -> &[i8] {
        &self.values
    }

    /// Whether the two can be compared.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.model == other.model
            && self.meaning_length == other.meaning_length
            && self.values.len() == other.values.len()
    }

    /// The meaning's values, and the scale that brings them to length 1.
    pub(crate) fn meaning(&self) -> (&[i8], f32) {
        (&self.values[..self.meaning_length], self.scales[0])
    }

    pub(crate) fn detail(&self) -> (&[i8], f32) {
        (&self.values[self.meaning_length..], self.scales[1])
    }

    /// The cosine of the two meanings, or 0 if they are of different models.
    pub fn similarity(&self, other: &Self) -> f32 {
        if self.is_like(other) { self.cosine(other) } else { 0.0 }
    }

    /// The same for two that are known to be of one model.
    pub(crate) fn cosine(&self, other: &Self) -> f32 {
        scaled_dot(self.meaning(), other.meaning())
    }

    /// The cosine of the two details, if the model gives any.
    pub(crate) fn detail_cosine(&self, other: &Self) -> Option<f32> {
        (self.values.len() > self.meaning_length).then(|| scaled_dot(self.detail(), other.detail()))
    }
}

fn scaled_dot((a, a_scale): (&[i8], f32), (b, b_scale): (&[i8], f32)) -> f32 {
    byte_dot(a, b) * a_scale * b_scale
}

/// Where one request should have gone.
#[derive(Debug, Clone)]
pub struct Verdict {
    /// The request.
    pub sample: Sample,
    /// `agent` or `agent/skill`. `None` means out of scope.
    pub label: Option<Arc<str>>,
    /// Set if it applies only to queries with this [`verdict_scope`](crate::Query::verdict_scope).
    pub scope: Option<Arc<str>>,
    /// Whether the judge gave it. A person's verdict outranks the judge's.
    pub is_judges: bool,
}

/// The verdicts in force, oldest first.
#[derive(Default)]
pub(crate) struct VerdictSet {
    /// Grows with each change, so that what was derived from an earlier set is known to be stale.
    pub(crate) generation: u64,
    pub(crate) verdicts: Vec<Verdict>,
    scopes: HashSet<Arc<str>>,
}

impl VerdictSet {
    pub(crate) fn new(generation: u64, verdicts: Vec<Verdict>) -> Self {
        let scopes = verdicts.iter().filter_map(|verdict| verdict.scope.clone()).collect();
        Self { generation, verdicts, scopes }
    }

    /// `scope`, if it has verdicts of its own.
    pub(crate) fn known_scope(&self, scope: Option<&str>) -> Option<Arc<str>> {
        self.scopes.get(scope?).cloned()
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::vectors::{dot, normalize};

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_stored_sample_reads_back_and_keeps_its_cosines(
            mut a in vec(-1.0_f32..1.0, 384),
            mut b in vec(-1.0_f32..1.0, 384),
        ) {
            normalize(&mut a);
            normalize(&mut b);
            let [one, other] = [&a, &b].map(|meaning| Sample::new(&"m".into(), meaning, &b));
            prop_assert_eq!(Sample::from_bytes("m", &one.to_bytes()), Some(one.clone()));
            prop_assert!((one.cosine(&other) - dot(&a, &b)).abs() < 0.002);
        }

        #[test]
        fn any_bytes_are_a_usable_sample_or_none(length in 0_u32..40, values in vec(any::<u8>(), 0..32)) {
            let bytes = [&length.to_le_bytes()[..], &values].concat();
            let sample = Sample::from_bytes("m", &bytes);
            prop_assert_eq!(sample.is_some(), length > 0 && length as usize <= values.len());
            prop_assert!(sample.is_none_or(|sample| sample.cosine(&sample).is_finite()));
        }
    }
}
