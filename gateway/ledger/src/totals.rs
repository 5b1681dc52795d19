//! Sums of records. Any two can be added, so a range is the sum of its rollups.

use serde::{Deserialize, Serialize};

use crate::record::{Kind, Outcome, Record};

/// Rollups are this long. Every time zone's midnight falls on one of their edges.
pub(crate) const BUCKET_MS: i64 = 15 * 60 * 1000;

/// The start of the bucket that holds `at_ms`.
pub fn bucket_of(at_ms: i64) -> i64 {
    at_ms - at_ms.rem_euclid(BUCKET_MS)
}

/// The store keeps these in postcard's format, so the fields' order and types are fixed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub requests: i64,
    pub attempts: i64,
    pub errors: i64,
    pub estimated: i64,
    pub unpriced: i64,
    /// All input, of which the next two are parts.
    pub input_tokens: i64,
    pub cached_input_tokens: i64,
    pub cache_write_tokens: i64,
    pub output_tokens: i64,
    pub cost_nanos: i64,
    pub(crate) latency: Histogram,
}

impl Totals {
    pub fn add(&mut self, other: &Self) {
        self.combine(other, i64::saturating_add);
        self.latency.add(&other.latency);
    }

    /// `part` must be among the calls that this has.
    pub(crate) fn subtract(&mut self, part: &Self) {
        self.combine(part, i64::saturating_sub);
        self.latency.subtract(&part.latency);
    }

    fn combine(&mut self, other: &Self, operation: impl Fn(i64, i64) -> i64) {
        for (sum, count) in [
            (&mut self.requests, other.requests),
            (&mut self.attempts, other.attempts),
            (&mut self.errors, other.errors),
            (&mut self.estimated, other.estimated),
            (&mut self.unpriced, other.unpriced),
            (&mut self.input_tokens, other.input_tokens),
            (&mut self.cached_input_tokens, other.cached_input_tokens),
            (&mut self.cache_write_tokens, other.cache_write_tokens),
            (&mut self.output_tokens, other.output_tokens),
            (&mut self.cost_nanos, other.cost_nanos),
        ] {
            *sum = operation(*sum, count);
        }
    }

    pub fn sum<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        parts.into_iter().for_each(|part| sum.add(part));
        sum
    }

    pub fn of(record: &Record) -> Self {
        let cost_nanos = record.cost_nanos.unwrap_or(0);
        if record.kind.is_correction() {
            return Self {
                cost_nanos,
                unpriced: -i64::from(record.kind == Kind::Pricing),
                input_tokens: signed(record.usage.input()),
                output_tokens: signed(record.usage.output),
                ..Self::default()
            };
        }
        // Neither an embedding nor a failed call says how long an answer takes.
        let is_answer = record.outcome == Outcome::Ok && record.kind != Kind::Embedding;
        Self {
            requests: (record.kind == Kind::Call && record.attempt == 1).into(),
            attempts: 1,
            errors: record.outcome.is_error().into(),
            estimated: record.estimated.into(),
            unpriced: record.cost_nanos.is_none().into(),
            input_tokens: signed(record.usage.input()),
            cached_input_tokens: signed(record.usage.cached_input),
            cache_write_tokens: signed(record.usage.cache_write),
            output_tokens: signed(record.usage.output),
            cost_nanos,
            latency: Histogram::of(is_answer.then_some(record.latency_us)),
        }
    }
}

/// Databases have no unsigned integers.
pub fn signed(count: u64) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}

/// Latencies in buckets that each span 9%, so a percentile is within 5% of the truth.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Histogram {
    /// The bucket that `counts` starts at.
    first: u16,
    counts: Vec<u64>,
}

const BUCKETS_PER_DOUBLING: f64 = 8.0;

impl Histogram {
    fn of(microseconds: Option<u64>) -> Self {
        let bucket =
            |microseconds: u64| ((microseconds.max(1) as f64).log2() * BUCKETS_PER_DOUBLING) as u16;
        microseconds
            .map_or_else(Self::default, |time| Self { first: bucket(time), counts: vec![1] })
    }

    fn add(&mut self, other: &Self) {
        if self.counts.is_empty() {
            return self.clone_from(other);
        }
        if other.counts.is_empty() {
            return;
        }
        if other.first < self.first {
            self.counts.splice(..0, (other.first..self.first).map(|_| 0));
            self.first = other.first;
        }
        let offset = usize::from(other.first - self.first);
        self.counts.resize(self.counts.len().max(offset + other.counts.len()), 0);
        self.counts[offset..].iter_mut().zip(&other.counts).for_each(|(sum, count)| *sum += count);
    }

    fn subtract(&mut self, part: &Self) {
        let own = self.counts.iter_mut().skip(part.first.saturating_sub(self.first).into());
        let parts = part.counts.iter().skip(self.first.saturating_sub(part.first).into());
        own.zip(parts).for_each(|(sum, count)| *sum = sum.saturating_sub(*count));
        if self.counts.iter().all(|count| *count == 0) {
            *self = Self::default();
        }
    }

    /// The latency, in milliseconds, that `percent` of calls were within.
    pub(crate) fn percentile_ms(&self, percent: u64) -> Option<f64> {
        let mut wanted = (self.counts.iter().sum::<u64>() * percent).div_ceil(100);
        let offset = self.counts.iter().position(|count| {
            wanted = wanted.saturating_sub(*count);
            wanted == 0
        })?;
        let middle = f64::from(self.first) + offset as f64 + 0.5;
        Some(((middle / BUCKETS_PER_DOUBLING).exp2() / 100.0).round() / 10.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_histograms_give_percentiles_within_five_percent() {
        let mut merged = Histogram::default();
        for step in 0..1000 {
            let millisecond = 1 + (500 + step * 7) % 1000;
            merged.add(&Histogram::of(Some(millisecond * 1000)));
            merged.add(&Histogram::of(None));
        }
        for percent in [50, 95, 99] {
            let ratio = merged.percentile_ms(percent).unwrap() / (percent as f64 * 10.0);
            assert!((0.95..1.05).contains(&ratio), "p{percent} is off by {ratio}");
        }
        assert_eq!(Histogram::default().percentile_ms(50), None);
    }

    #[test]
    fn the_stored_form_does_not_change() {
        let latency = Histogram::of(Some(1024));
        let totals =
            Totals { requests: 1, unpriced: -1, cost_nanos: 64, latency, ..Totals::default() };
        assert_eq!(
            postcard::to_stdvec(&totals).unwrap(),
            [2, 0, 0, 0, 1, 0, 0, 0, 0, 128, 1, 80, 1, 1]
        );
    }
}
