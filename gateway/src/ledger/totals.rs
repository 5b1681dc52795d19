//! Sums of records. Any two can be added, so a range is the sum of its rollups.

use std::collections::BTreeMap;

use super::{Kind, Outcome, Record};

/// Rollups are this long. Every time zone's midnight falls on one of their edges.
pub(crate) const BUCKET_MS: i64 = 15 * 60 * 1000;

/// The start of the bucket that holds `at_ms`.
pub(crate) fn bucket_of(at_ms: i64) -> i64 {
    at_ms - at_ms.rem_euclid(BUCKET_MS)
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Totals {
    pub(crate) requests: i64,
    pub(crate) attempts: i64,
    pub(crate) errors: i64,
    pub(crate) estimated: i64,
    pub(crate) unpriced: i64,
    /// All input, of which the next two are parts.
    pub(crate) input_tokens: i64,
    pub(crate) cached_input_tokens: i64,
    pub(crate) cache_write_tokens: i64,
    pub(crate) output_tokens: i64,
    pub(crate) cost_nanos: i64,
    pub(crate) latency: Histogram,
}

impl Totals {
    /// The counts, in the order of the store's columns.
    pub(crate) fn counts_mut(&mut self) -> [&mut i64; 10] {
        [
            &mut self.requests,
            &mut self.attempts,
            &mut self.errors,
            &mut self.estimated,
            &mut self.unpriced,
            &mut self.input_tokens,
            &mut self.cached_input_tokens,
            &mut self.cache_write_tokens,
            &mut self.output_tokens,
            &mut self.cost_nanos,
        ]
    }

    pub(crate) fn add(&mut self, mut other: Self) {
        for (sum, count) in self.counts_mut().into_iter().zip(other.counts_mut()) {
            *sum = sum.saturating_add(*count);
        }
        for (bucket, count) in other.latency.0 {
            *self.latency.0.entry(bucket).or_default() += count;
        }
    }

    pub(crate) fn of(record: &Record) -> Self {
        let cost_nanos = record.cost_nanos.unwrap_or(0);
        if record.kind.is_correction() {
            return Self {
                cost_nanos,
                unpriced: -i64::from(record.kind == Kind::Pricing),
                ..Self::default()
            };
        }
        Self {
            requests: (record.kind == Kind::Call && record.attempt == 1).into(),
            attempts: 1,
            errors: (!matches!(record.outcome, Outcome::Ok | Outcome::Aborted)).into(),
            estimated: record.estimated.into(),
            unpriced: record.cost_nanos.is_none().into(),
            input_tokens: signed(record.usage.input()),
            cached_input_tokens: signed(record.usage.cached_input),
            cache_write_tokens: signed(record.usage.cache_write),
            output_tokens: signed(record.usage.output),
            cost_nanos,
            // How quickly a call failed says nothing of how long an answer takes.
            latency: Histogram::of((record.outcome == Outcome::Ok).then_some(record.latency_us)),
        }
    }
}

/// Databases have no unsigned integers.
pub(crate) fn signed(count: u64) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}

/// Latencies in buckets that each span 9%, so a percentile is within 5% of the truth.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Histogram(BTreeMap<u16, u64>);

const BUCKETS_PER_DOUBLING: f64 = 8.0;

impl Histogram {
    fn of(microseconds: Option<u64>) -> Self {
        let bucket =
            |microseconds: u64| ((microseconds.max(1) as f64).log2() * BUCKETS_PER_DOUBLING) as u16;
        Self(microseconds.map(|microseconds| (bucket(microseconds), 1)).into_iter().collect())
    }

    /// The latency, in milliseconds, that `percent` of calls were within.
    pub(crate) fn percentile_ms(&self, percent: u64) -> Option<f64> {
        let mut wanted = (self.0.values().sum::<u64>() * percent).div_ceil(100);
        let (&bucket, _) = self.0.iter().find(|(_, count)| {
            wanted = wanted.saturating_sub(**count);
            wanted == 0
        })?;
        let microseconds = ((f64::from(bucket) + 0.5) / BUCKETS_PER_DOUBLING).exp2();
        Some((microseconds / 100.0).round() / 10.0)
    }

    /// Each used bucket as two little-endian bytes, then its count as four.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let entry = |(bucket, count): (&u16, &u64)| {
            let count = u32::try_from(*count).unwrap_or(u32::MAX);
            bucket.to_le_bytes().into_iter().chain(count.to_le_bytes())
        };
        self.0.iter().flat_map(entry).collect()
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Self {
        let entry = |&[low, high, ref count @ ..]: &[u8; 6]| {
            (u16::from_le_bytes([low, high]), u64::from(u32::from_le_bytes(*count)))
        };
        Self(bytes.as_chunks().0.iter().map(entry).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_histograms_give_percentiles_within_five_percent() {
        let mut totals = Totals::default();
        for millisecond in 1..=1000 {
            let latency =
                Histogram::from_bytes(&Histogram::of(Some(millisecond * 1000)).to_bytes());
            totals.add(Totals { latency, ..Totals::default() });
        }
        for percent in [50, 95, 99] {
            let ratio = totals.latency.percentile_ms(percent).unwrap() / (percent as f64 * 10.0);
            assert!((0.95..1.05).contains(&ratio), "p{percent} is off by {ratio}");
        }
        assert_eq!(Histogram::default().percentile_ms(50), None);
    }
}
