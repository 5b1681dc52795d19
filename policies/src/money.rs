//! Dollars, as a whole number of nano-dollars.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, Sub};
use std::str::FromStr;

use rust_decimal::Decimal;
use serde::{Serialize, Serializer};

use crate::units::written_as_text;

const PLACES: u32 = 9;

/// An amount of US dollars. Sums saturate, at about nine billion, and never wrap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Usd(i64);

impl Usd {
    /// No money.
    pub const ZERO: Self = Self(0);

    /// So many billionths of a dollar.
    pub const fn from_nanos(nanos: i64) -> Self {
        Self(nanos)
    }

    /// So many whole dollars.
    pub const fn dollars(dollars: i32) -> Self {
        Self(dollars as i64 * 10_i64.pow(PLACES))
    }

    /// This amount, so many times.
    pub fn times(self, count: u64) -> Self {
        Self(self.0.saturating_mul(count.try_into().unwrap_or(i64::MAX)))
    }

    /// The amount in billionths of a dollar.
    pub const fn nanos(self) -> i64 {
        self.0
    }
}

impl Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Usd {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Usd {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

/// Reads the digits as written, so that `0.1` is never a float on the way.
impl FromStr for Usd {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.strip_prefix('$').unwrap_or(text);
        let amount = Decimal::from_str(text).or_else(|_| Decimal::from_scientific(text));
        let amount =
            amount.map_err(|_| "expected an amount of dollars such as 2.50, with no commas")?;
        if amount < Decimal::ZERO {
            return Err("an amount cannot be negative");
        }
        let nanos = amount.checked_mul(Decimal::from(10_i64.pow(PLACES)));
        match nanos.and_then(|nanos| i64::try_from(nanos.round()).ok()) {
            Some(0) if !amount.is_zero() => Err("the smallest amount is 0.000000001"),
            Some(nanos) => Ok(Self(nanos)),
            None => Err("the largest amount is 9000000000"),
        }
    }
}

/// Exact, with no exponent and no trailing zeros.
impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Decimal::new(self.0, PLACES).normalize().fmt(f)
    }
}

/// As a decimal string, which JSON readers cannot round.
impl Serialize for Usd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

written_as_text!(Usd, {"type": ["number", "string"], "minimum": 0});

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_amounts_exactly() {
        for (text, nanos) in [
            ("0.1", 100_000_000),
            ("$2.50", 2_500_000_000),
            ("1e-05", 10_000),
            ("1_000", 1_000_000_000_000),
            ("0.30000000000000004", 300_000_000),
            ("0", 0),
        ] {
            assert_eq!(text.parse(), Ok(Usd(nanos)), "{text}");
        }
        for text in ["", "2,50", "1,000", "-1", "nan", ".inf", "1e-12", "1e10", "free"] {
            assert!(text.parse::<Usd>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_amount_survives_printing(nanos in 0..=i64::MAX) {
            prop_assert_eq!(Usd(nanos).to_string().parse(), Ok(Usd(nanos)));
        }

        #[test]
        fn no_text_gives_a_negative_amount(text in "[-+$0-9._eE]{0,40}") {
            prop_assert!(text.parse::<Usd>().unwrap_or_default() >= Usd::ZERO);
        }
    }
}
