//! A sample agent for arithmetic and units, on the fend calculator.

use std::time::{Duration, Instant};

const MAX_QUESTION_BYTES: usize = 200;

/// Stops a sum such as `9^9^9^9`.
struct Deadline(Instant);

impl fend_core::Interrupt for Deadline {
    fn should_interrupt(&self) -> bool {
        Instant::now() > self.0
    }
}

pub(super) fn answer(question: &str) -> String {
    let expression = expression(&question[..question.floor_char_boundary(MAX_QUESTION_BYTES)]);
    let deadline = Deadline(Instant::now() + Duration::from_millis(500));
    match fend_core::evaluate_with_interrupt(&expression, &mut fend_core::Context::new(), &deadline)
    {
        Ok(result) if !result.get_main_result().is_empty() => {
            format!("{expression} = {}", result.get_main_result())
        }
        _ => "I could not work that out. Try \"12 * 34\" or \"convert 5 miles to km\".".to_owned(),
    }
}

/// The sum within a sentence, in the calculator's own words.
fn expression(question: &str) -> String {
    let mut text = question.trim().trim_end_matches(['?', '.', '!', '=']).to_lowercase();
    for (words, symbol) in [
        ("square root of", "sqrt"),
        ("to the power of", "^"),
        ("multiplied by", "*"),
        ("divided by", "/"),
        (" percent", "%"),
        (" times ", " * "),
        (" plus ", " + "),
        (" minus ", " - "),
        (" into ", " to "),
        (" degrees ", " "),
    ] {
        text = text.replace(words, symbol);
    }
    let start = [text.find(|c: char| c.is_ascii_digit() || "(-".contains(c)), text.find("sqrt")];
    let (lead, sum) = text.split_at(start.into_iter().flatten().min().unwrap_or(0));
    match lead.split_once("how many ").and_then(|(_, rest)| rest.split(' ').next()) {
        Some(unit) => format!("{sum} to {unit}"),
        None => sum.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::answer;

    #[test]
    fn does_sums_and_conversions() {
        assert_eq!(answer("What is 15% of 200?"), "15% of 200 = 30");
        assert_eq!(answer("What is the square root of 81?"), "sqrt 81 = 9");
        assert_eq!(answer("How many inches are in 2 feet?"), "2 feet to inches = 24 inches");
        assert!(answer("9^9^9^9").starts_with("I could not"));
    }
}
