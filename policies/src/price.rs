//! What an agent charges.

use std::fmt;

use usher_protocol::Usage;

use crate::Usd;

const MILLION: u128 = 1_000_000;

/// An agent's prices. The default is free.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Price {
    /// For a million tokens of input that no cache was involved in.
    pub input_per_million: Usd,
    /// For a million tokens read from the agent's cache.
    pub cached_input_per_million: Usd,
    /// For a million tokens written to the agent's cache.
    pub cache_write_per_million: Usd,
    /// For a million tokens written to its cache of an hour.
    pub long_cache_write_per_million: Usd,
    /// For a million tokens of output.
    pub output_per_million: Usd,
    /// For each call that the agent works on.
    pub per_call: Usd,
}

/// A model that callers may ask an agent for. Unset fields fall back to the agent's.
#[derive(Debug, Default)]
pub struct Model {
    /// What it charges.
    pub price: Option<Price>,
    /// The request's fields whose cost that price covers.
    pub price_includes: Vec<String>,
    /// Its name in the price catalogue, if that is another.
    pub priced_as: Option<String>,
    /// Its largest answer.
    pub max_output_tokens: Option<u64>,
}

fn times(tokens: u64, price: Usd) -> u128 {
    u128::from(tokens) * u128::from(price.nanos().unsigned_abs())
}

impl Price {
    /// The cost of one call, rounded up once to a whole nano-dollar.
    pub fn cost(&self, usage: &Usage) -> Usd {
        self.cost_with_long_cache(usage, 0)
    }

    /// The same, where `long` of the tokens that were written to a cache are kept for an hour.
    pub fn cost_with_long_cache(&self, usage: &Usage, long: u64) -> Usd {
        let long = long.min(usage.cache_write);
        let buckets = [
            times(usage.fresh_input, self.input_per_million),
            times(usage.cached_input, self.cached_input_per_million),
            times(usage.cache_write - long, self.cache_write_per_million),
            times(long, self.long_cache_write_per_million),
            times(usage.output, self.output_per_million),
        ];
        let nanos = buckets.into_iter().fold(0, u128::saturating_add).div_ceil(MILLION);
        Usd::from_nanos(i64::try_from(nanos).unwrap_or(i64::MAX)) + self.per_call
    }

    /// What to hold for a request that may write to the cache of an hour.
    pub fn for_long_cache(self) -> Self {
        let dearest = self.cache_write_per_million.max(self.long_cache_write_per_million);
        Self { cache_write_per_million: dearest, ..self }
    }

    pub(crate) fn max_of_each(self, other: Self) -> Self {
        Self {
            input_per_million: self.input_per_million.max(other.input_per_million),
            cached_input_per_million: self
                .cached_input_per_million
                .max(other.cached_input_per_million),
            cache_write_per_million: self
                .cache_write_per_million
                .max(other.cache_write_per_million),
            long_cache_write_per_million: self
                .long_cache_write_per_million
                .max(other.long_cache_write_per_million),
            output_per_million: self.output_per_million.max(other.output_per_million),
            per_call: self.per_call.max(other.per_call),
        }
    }

    /// Whether tokens cost anything.
    pub fn is_by_the_token(&self) -> bool {
        *self != Self { per_call: self.per_call, ..Self::default() }
    }

    /// The most that a call of this size can cost, whichever way its input is cached.
    pub fn worst_cost(&self, input: u64, output: u64) -> Usd {
        let cached = self.cached_input_per_million.max(self.cache_write_per_million);
        let dearest = Self { input_per_million: self.input_per_million.max(cached), ..*self };
        dearest.cost(&Usage::new(input, output))
    }

    /// How many output tokens `money` buys after the call and its `input` are paid for.
    pub fn affordable_output(&self, input: u64, money: Usd) -> u64 {
        let Ok(left) = u64::try_from((money - self.worst_cost(input, 0)).nanos()) else { return 0 };
        let tokens = (u128::from(left) * MILLION).checked_div(times(1, self.output_per_million));
        tokens.and_then(|tokens| u64::try_from(tokens).ok()).unwrap_or(u64::MAX)
    }
}

/// The form that the ledger keeps beside each charge.
impl fmt::Display for Price {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "input={} cached={} write={} output={} call={}",
            self.input_per_million,
            self.cached_input_per_million,
            self.cache_write_per_million,
            self.output_per_million,
            self.per_call
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn any_price() -> impl Strategy<Value = Price> {
        prop::array::uniform5((0..1_000_000_000_000_i64).prop_map(Usd::from_nanos)).prop_map(|p| {
            Price {
                input_per_million: p[0],
                cached_input_per_million: p[1],
                cache_write_per_million: p[2],
                long_cache_write_per_million: p[0] + p[0],
                output_per_million: p[3],
                per_call: Usd::from_nanos(p[4].nanos() / 1000),
            }
        })
    }

    #[test]
    fn each_bucket_has_its_own_price() {
        let usd = |text: &str| text.parse::<Usd>().unwrap();
        let price = Price {
            input_per_million: usd("2.50"),
            cached_input_per_million: usd("0.25"),
            cache_write_per_million: usd("3"),
            long_cache_write_per_million: usd("5"),
            output_per_million: usd("10"),
            per_call: usd("0.02"),
        };
        let usage = Usage { fresh_input: 1000, cached_input: 9000, cache_write: 100, output: 50 };
        assert_eq!(price.cost(&usage).to_string(), "0.02555");
        assert_eq!(price.cost_with_long_cache(&usage, 50).to_string(), "0.02565");
        assert_eq!(price.cost(&Usage::new(u64::MAX, u64::MAX)), Usd::from_nanos(i64::MAX));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_split_of_the_input_costs_more_than_was_held(price in any_price(), tokens: [u32; 4]) {
            let [fresh_input, cached_input, cache_write, output] = tokens.map(u64::from);
            let usage = Usage { fresh_input, cached_input, cache_write, output };
            prop_assert!(price.cost(&usage) <= price.worst_cost(usage.input(), output));
            let held = price.for_long_cache().worst_cost(usage.input(), output);
            prop_assert!(price.cost_with_long_cache(&usage, cache_write / 2) <= held);
        }

        #[test]
        fn the_affordable_output_fits_and_is_nearly_the_most_that_does(
            price in any_price(),
            input in 0..100_000u64,
            money in (0..1_000_000_000_000_i64).prop_map(Usd::from_nanos),
        ) {
            let output = price.affordable_output(input, money);
            prop_assert!(output == 0 || price.worst_cost(input, output) <= money);
            prop_assert!(price.worst_cost(input, output.saturating_add(1)) >= money);
        }
    }
}
