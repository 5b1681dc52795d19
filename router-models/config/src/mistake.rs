//! Mistakes in a policy, and hints for correcting them.

use std::fmt::Display;

/// A mistake in a policy, and where it is.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}: {message}", path.join("."))]
pub struct Mistake {
    /// The keys and list positions that lead to the value at fault.
    pub path: Vec<String>,
    /// What is wrong.
    pub message: String,
}

impl Mistake {
    /// A mistake at `path`.
    pub fn new(path: &[&str], message: impl Display) -> Self {
        Self {
            path: path.iter().map(|&key| key.to_owned()).collect(),
            message: message.to_string(),
        }
    }
}

/// `"; did you mean `x`?"` for the known name that is nearest to `name`, if one is near.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let name = name.to_lowercase();
    let likeness = |other: &'a str| (strsim::jaro_winkler(&name, &other.to_lowercase()), other);
    match known.into_iter().map(likeness).max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, nearest)) if likeness >= 0.7 => format!("; did you mean `{nearest}`?"),
        _ => String::new(),
    }
}

/// The one of `known` that `name` misspells by a letter or two. Names that differ in a digit are
/// versions of a model, and no mistakes.
pub fn misspelt<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let digits = |text: &str| text.replace(|c: char| !c.is_ascii_digit(), "");
    known.into_iter().find(|other| {
        let slips = match other.chars().count() {
            ..5 => 0,
            5..10 => 1,
            _ => 2,
        };
        name.len().abs_diff(other.len()) <= 4 * slips
            && strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase()) <= slips
            && digits(name) == digits(other)
    })
}
