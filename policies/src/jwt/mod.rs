//! Verifies JWTs, and reads their claims.

mod crypto;
mod key_set;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use indexmap::IndexMap;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Validation};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

pub use self::crypto::install_crypto_provider;
pub use self::key_set::{PublishedKey, is_signed_by, read_key_set};
use crate::backend::Remote;

/// How far an issuer's clock may be from ours.
const LEEWAY_SECONDS: f64 = 30.0;
const MAX_USER_BYTES: usize = 256;
const WRONG_ALGORITHM: &str = "is signed with an algorithm that is not accepted";
const WRONG_AUDIENCE: &str = "is for another audience";

/// The names of claims. A dot reaches into an object.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClaimNames {
    /// The claim that names a caller of this policy.
    pub caller: Option<String>,
    /// The claim that names a team, or lists groups of which one is a team.
    pub team: Option<String>,
    /// The claim that names the end user. The default is `sub`.
    pub user: Option<String>,
}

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

fn lacks(claim: &str) -> TokenError {
    invalid(&format!("has no valid `{claim}` claim"))
}

fn refusal(error: &ErrorKind) -> TokenError {
    match error {
        ErrorKind::InvalidAudience => invalid(WRONG_AUDIENCE),
        ErrorKind::InvalidAlgorithm => invalid(WRONG_ALGORITHM),
        ErrorKind::MissingRequiredClaim(name) => lacks(name),
        ErrorKind::InvalidSignature => invalid("has a wrong signature"),
        _ => invalid("is malformed, or does not suit the issuer's key"),
    }
}

/// A time may have a fraction, which jsonwebtoken cannot read with serde_json's
/// `arbitrary_precision`.
fn check_times(claims: &Value, now_seconds: f64) -> Result<(), TokenError> {
    let time = |claim: &str| claims[claim].as_f64().ok_or_else(|| lacks(claim));
    if time("exp")? < now_seconds - LEEWAY_SECONDS {
        return Err(invalid("has expired"));
    }
    if claims.get("nbf").is_some() && time("nbf")? > now_seconds + LEEWAY_SECONDS {
        return Err(invalid("is not valid yet"));
    }
    Ok(())
}

/// What a token says of itself, before any of it is checked.
#[derive(Debug)]
pub struct Unverified<'a> {
    text: &'a str,
    algorithm: String,
    issuer: Option<String>,
    /// The key that it claims to be signed with.
    pub key_id: Option<String>,
}

impl<'a> Unverified<'a> {
    /// `None` if `text` is not a signed JWT.
    pub fn read(text: &'a str) -> Option<Self> {
        let [header, claims, _] =
            <[&str; 3]>::try_from(Vec::from_iter(text.splitn(4, '.'))).ok()?;
        let read =
            |part| serde_json::from_slice::<Value>(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok();
        let (header, claims) = (read(header)?, read(claims)?);
        let owned = |value: &Value| value.as_str().map(str::to_owned);
        Some(Self {
            text,
            algorithm: owned(&header["alg"])?,
            issuer: owned(&claims["iss"]),
            key_id: owned(&header["kid"]),
        })
    }
}

/// Where an issuer's keys come from.
#[derive(Clone)]
pub enum KeySource {
    /// The policy holds the key.
    Fixed(Arc<DecodingKey>),
    /// The issuer publishes a key set here.
    Published(Remote),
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
    /// The scopes that an MCP client should ask it for.
    pub scopes: Vec<String>,
    pub(crate) name: String,
    pub(crate) audience_claim: Option<String>,
    pub(crate) teams: IndexMap<String, String>,
    pub(crate) audiences: Vec<String>,
    pub(crate) algorithms: Vec<Algorithm>,
    pub(crate) caller: Option<String>,
    pub(crate) claims: ClaimNames,
}

/// A published key must never serve as a shared secret.
pub(crate) fn public_key_algorithms() -> Vec<Algorithm> {
    let families = [AlgorithmFamily::Rsa, AlgorithmFamily::Ec, AlgorithmFamily::Ed];
    families.iter().flat_map(AlgorithmFamily::algorithms).copied().collect()
}

impl Issuer {
    /// An OpenID provider, as the issuer of the ID tokens for one client.
    pub fn of_id_tokens(name: &str, client_id: &str, keys: Remote) -> Self {
        Self {
            keys: KeySource::Published(keys),
            scopes: Vec::new(),
            name: name.to_owned(),
            audience_claim: None,
            teams: IndexMap::new(),
            audiences: vec![client_id.to_owned()],
            algorithms: public_key_algorithms(),
            caller: None,
            claims: ClaimNames::default(),
        }
    }

    /// What its tokens have in `iss`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether `token` claims to be from this issuer.
    pub fn is_named_by(&self, token: &Unverified<'_>) -> bool {
        token.issuer.as_ref() == Some(&self.name)
    }

    /// The algorithm that `token` is signed with, if that is accepted.
    pub fn algorithm_of(&self, token: &Unverified<'_>) -> Result<Algorithm, TokenError> {
        match token.algorithm.parse() {
            Ok(algorithm) if self.algorithms.contains(&algorithm) => Ok(algorithm),
            Err(_) if ["ES512", "ES256K"].contains(&token.algorithm.as_str()) => Err(invalid(
                &format!("is signed with {}, which Usher cannot check", token.algorithm),
            )),
            _ => Err(invalid(WRONG_ALGORITHM)),
        }
    }

    /// Checks the algorithm, signature, issuer, audience and times, and returns the claims.
    pub fn verify(&self, token: &Unverified<'_>, key: &DecodingKey) -> Result<Value, TokenError> {
        install_crypto_provider();
        let mut validation = Validation::new(self.algorithm_of(token)?);
        validation.set_issuer(&[&self.name]);
        validation.set_audience(&self.audiences);
        validation.validate_aud = self.audience_claim.is_none();
        validation.set_required_spec_claims(if validation.validate_aud {
            &["iss", "aud"]
        } else {
            &["iss"]
        });
        validation.validate_exp = false;
        let decoded = jsonwebtoken::decode::<Value>(token.text, key, &validation);
        let claims = decoded.map_err(|error| refusal(error.kind()))?.claims;
        check_times(&claims, jsonwebtoken::get_current_timestamp() as f64)?;
        let is_ours = |audience: &String| self.audiences.contains(audience);
        if !validation.validate_aud
            && !names(&claims, self.audience_claim.as_deref()).iter().any(is_ours)
        {
            return Err(invalid(WRONG_AUDIENCE));
        }
        Ok(claims)
    }

    pub(crate) fn user(&self, claims: &Value) -> Result<String, TokenError> {
        let claim = self.claims.user.as_deref().unwrap_or("sub");
        let user = names(claims, Some(claim)).into_iter().next();
        let user = user.filter(|user| user.len() <= MAX_USER_BYTES);
        user.ok_or_else(|| lacks(claim))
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
    let name = |value: &Value| match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    };
    match claim.and_then(|path| find(claims, path)) {
        Some(Value::Array(values)) => values.iter().filter_map(name).collect(),
        value => value.and_then(name).into_iter().collect(),
    }
}

/// A key may itself have dots, as `kubernetes.io` and URLs do, so each dot is tried both ways.
fn find<'a>(claims: &'a Value, path: &str) -> Option<&'a Value> {
    let within = |(dot, _)| find(claims.get(&path[..dot])?, &path[dot + 1..]);
    claims.get(path).or_else(|| path.rmatch_indices('.').find_map(within))
}
