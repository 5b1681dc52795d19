//! Verifies JWTs, and reads their claims.

mod crypto;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::Value;

pub use self::crypto::install_crypto_provider;
use crate::backend::AgentUrl;
use crate::file::ClaimNames;

/// How far an issuer's clock may be from ours.
const LEEWAY_SECONDS: u64 = 30;
const MAX_USER_BYTES: usize = 256;

/// Why a token is not accepted.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    /// It does not prove who is calling.
    #[error("the token {0}")]
    Invalid(String),
    /// It is genuine, but names someone whom the policy does not know.
    #[error("the token names no {0} of this gateway")]
    Unknown(&'static str),
}

fn invalid(cause: &str) -> TokenError {
    TokenError::Invalid(cause.to_owned())
}

/// What a token says of itself, before any of it is checked.
#[derive(Debug)]
pub struct Unverified<'a> {
    text: &'a str,
    algorithm: Algorithm,
    issuer: Option<String>,
    /// The key that it claims to be signed with.
    pub key_id: Option<String>,
}

impl<'a> Unverified<'a> {
    /// `None` if `text` is not a signed JWT.
    pub fn read(text: &'a str) -> Option<Self> {
        #[derive(Clone, serde::Deserialize)]
        struct Claims {
            iss: Option<String>,
        }
        let token = jsonwebtoken::dangerous::insecure_decode::<Claims>(text).ok()?;
        Some(Self {
            text,
            algorithm: token.header.alg,
            issuer: token.claims.iss,
            key_id: token.header.kid,
        })
    }
}

/// Where an issuer's keys come from.
#[derive(Clone)]
pub enum KeySource {
    /// The policy holds the key.
    Fixed(Arc<DecodingKey>),
    /// The issuer publishes a key set here.
    Published(AgentUrl),
}

impl fmt::Debug for KeySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KeySource(..)")
    }
}

/// An issuer that the policy trusts.
#[derive(Debug)]
pub struct Issuer {
    /// Where its keys come from.
    pub keys: KeySource,
    pub(crate) name: String,
    pub(crate) audiences: Vec<String>,
    pub(crate) algorithms: Vec<Algorithm>,
    pub(crate) caller: Option<String>,
    pub(crate) claims: ClaimNames,
}

impl Issuer {
    /// What its tokens have in `iss`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether `token` claims to be from this issuer.
    pub fn is_named_by(&self, token: &Unverified<'_>) -> bool {
        token.issuer.as_ref() == Some(&self.name)
    }

    /// Checks the algorithm, signature, issuer, audience and times, and returns the claims.
    pub fn verify(&self, token: &Unverified<'_>, key: &DecodingKey) -> Result<Value, TokenError> {
        const WRONG_ALGORITHM: &str = "is signed with an algorithm that is not accepted";
        if !self.algorithms.contains(&token.algorithm) {
            return Err(invalid(WRONG_ALGORITHM));
        }
        install_crypto_provider();
        let mut validation = Validation::new(token.algorithm);
        validation.set_issuer(&[&self.name]);
        validation.set_audience(&self.audiences);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.validate_nbf = true;
        validation.leeway = LEEWAY_SECONDS;
        match jsonwebtoken::decode::<Value>(token.text, key, &validation) {
            Ok(token) => Ok(token.claims),
            Err(error) => Err(match error.kind() {
                ErrorKind::ExpiredSignature => invalid("has expired"),
                ErrorKind::ImmatureSignature => invalid("is not valid yet"),
                ErrorKind::InvalidAudience => invalid("is for another audience"),
                ErrorKind::InvalidAlgorithm => invalid(WRONG_ALGORITHM),
                ErrorKind::MissingRequiredClaim(name) => {
                    invalid(&format!("has no valid `{name}` claim"))
                }
                ErrorKind::InvalidSignature => invalid("has a wrong signature"),
                _ => invalid("is malformed, or does not suit the issuer's key"),
            }),
        }
    }

    pub(crate) fn user(&self, claims: &Value) -> Result<String, TokenError> {
        let claim = self.claims.user.as_deref().unwrap_or("sub");
        let user = names(claims, Some(claim)).into_iter().next();
        let user = user.filter(|user| user.len() <= MAX_USER_BYTES);
        user.ok_or_else(|| invalid(&format!("has no valid `{claim}` claim")))
    }

    /// Whether any of its tokens can act as the caller of that name.
    pub fn may_act_as(&self, caller: &str) -> bool {
        self.claims.caller.is_some() || self.caller.as_deref() == Some(caller)
    }

    pub(crate) fn may_choose_team_of(&self, caller: &str) -> bool {
        self.claims.team.is_some() && self.may_act_as(caller)
    }
}

/// The names in a claim, which may be text, a number or a list of them.
pub(crate) fn names(claims: &Value, claim: Option<&str>) -> Vec<String> {
    // Some issuers name claims by URL, dots and all, so the whole name is tried first.
    let find = |claim: &str| {
        claims.get(claim).or_else(|| claim.split('.').try_fold(claims, |value, key| value.get(key)))
    };
    let name = |value: &Value| match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    };
    match claim.and_then(find) {
        Some(Value::Array(values)) => values.iter().filter_map(name).collect(),
        value => value.and_then(name).into_iter().collect(),
    }
}
