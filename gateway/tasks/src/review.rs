//! Reads a reviewer's verdict on a step's answers.

use serde_json::Value;
use usher_protocol::{Answer, text_of};

/// Models often quote their numbers.
pub(crate) fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|n: &f64| n.is_finite())
}

/// The position of the answer that a reviewer picked. Its first line must name only one, since a
/// wrong guess at its meaning would pass for a review.
pub(crate) fn choice(verdict: &Answer, count: usize) -> Result<usize, String> {
    let text = text_of(&verdict.parts);
    let in_data = verdict.read_data().and_then(|data| number(&data["choice"]));
    let in_text = || {
        let line = text.lines().find(|line| !line.trim().is_empty())?;
        let mut numbers =
            line.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse::<f64>().ok());
        numbers.next().filter(|first| numbers.all(|other| other == *first))
    };
    // A code fence below that line may only quote one of the answers.
    let is_all_data = verdict.given_data().is_some() || text.trim_start().starts_with('{');
    let picked = match (in_data, in_text()) {
        (Some(one), Some(other)) if one != other && !is_all_data => None,
        (in_data, in_text) => in_data.or(in_text),
    };
    let index = (0..count).find(|index| picked == Some((index + 1) as f64));
    index.ok_or_else(|| {
        format!("did not pick one answer from 1 to {count} on its first line: {text:.200}")
    })
}

#[cfg(test)]
mod tests {
    use usher_protocol::Part;

    use super::*;

    #[test]
    fn a_reviewer_must_name_one_answer() {
        let read = |text: &str| choice(&Answer::of(vec![Part::Text(text.to_owned())]), 2).ok();
        for clear in ["2", "\nAnswer 2.\nAnswer 1 has 3 bugs.", "```json\n{\"choice\": \"2\"}\n```"]
        {
            assert_eq!(read(clear), Some(1), "{clear}");
        }
        for unclear in [
            "",
            "neither",
            "3",
            "0",
            "Answer 1 is worse than 2",
            "1.5",
            "{\"choice\": 1.5}",
            "1\n```json\n{\"choice\": 2}\n```",
        ] {
            assert_eq!(read(unclear), None, "{unclear}");
        }
    }
}
