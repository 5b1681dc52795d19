//! What can go wrong in building a router, and in asking it.

use std::fmt::Display;

use crate::encoder::EncoderError;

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

/// Why a router could not be built.
#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    /// The rules or skills are wrong.
    #[error("{}", .0.iter().map(Mistake::to_string).collect::<Vec<_>>().join("\n"))]
    Mistakes(Vec<Mistake>),
    /// The model could not be loaded or run.
    #[error(transparent)]
    Encoder(#[from] EncoderError),
}

/// Why a request has no decision.
#[derive(Debug, thiserror::Error)]
pub enum RouteError {
    /// The request names an agent that is not in its allowed set.
    #[error("this caller may not use agent `{0}`")]
    Forbidden(String),
    /// The request names a skill that its agent lacks.
    #[error("{0}")]
    UnknownSkill(String),
    /// The request names an agent that does not accept what it holds.
    #[error("agent `{0}` does not accept {1}")]
    NotAccepted(String, &'static str),
    /// Too many requests are waiting for the encoder.
    #[error("the encoder is overloaded")]
    Overloaded,
    /// The encoder failed.
    #[error(transparent)]
    Encoder(#[from] EncoderError),
}
