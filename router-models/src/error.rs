//! What can go wrong in building a router, and in asking it.

use usher_router_config::Mistake;

use crate::encoder::EncoderError;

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
