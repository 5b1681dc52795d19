//! A number is kept as it was written, so `1e-05` and `0.00001` are unequal until they are normalised.

use serde_json::{Number, Value};

/// One text for equal JSON, whatever the order of its keys and the spelling of its numbers.
pub fn canonical(mut value: Value) -> String {
    value.sort_all_objects();
    normalize_numbers(&mut value);
    value.to_string()
}

/// Writes each fraction or exponent in a double's shortest form, unless that would lose a digit.
pub fn normalize_numbers(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            let double = number.as_f64().and_then(Number::from_f64);
            if let Some(short) = double.filter(|short| digits(short) == digits(number)) {
                *number = short;
            }
        }
        Value::Array(items) => items.iter_mut().for_each(normalize_numbers),
        Value::Object(fields) => fields.values_mut().for_each(normalize_numbers),
        _ => {}
    }
}

/// The significant digits.
fn digits(number: &Number) -> String {
    let mantissa = number.as_str().split(['e', 'E']).next().unwrap_or_default();
    mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn normalized(json: &str) -> String {
        let mut value = serde_json::from_str(json).unwrap();
        normalize_numbers(&mut value);
        value.to_string()
    }

    #[test]
    fn what_a_double_cannot_hold_stays_as_it_is() {
        let json = "[18446744073709551617,0.10000000000000000001,1e+400,1e-400]";
        assert_eq!(normalized(json), json);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_spelling_of_a_decimal_has_one_form(digits in -999_999_999_i64..999_999_999, shift in 1..30_usize) {
            let sign = if digits < 0 { "-" } else { "" };
            let padded = format!("{:0>1$}", digits.abs(), shift + 1);
            let (whole, fraction) = padded.split_at(padded.len() - shift);
            let form = normalized(&format!("{digits}e-{shift}"));
            prop_assert_eq!(&normalized(&format!("{sign}{whole}.{fraction}00")), &form);
            prop_assert_eq!(&normalized(&format!("{digits}.0E-0{shift}")), &form);
            prop_assert_ne!(&normalized(&format!("{}e-{shift}", digits + 1)), &form);
        }
    }
}
