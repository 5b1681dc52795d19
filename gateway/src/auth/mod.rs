//! Works out who is calling, from a certificate, a key in the policy, a key in the store or a JWT.

mod certificate;
mod first_issuers;
mod jwks;
mod stored_keys;
mod visitor;

use http::{HeaderMap, header};
use jiff::Timestamp;
use serde_json::Value;
use usher_policies::jwt::{Issuer, KeySource, TokenError, Unverified};
use usher_policies::{Identity, KeyHash, Operator};

pub(crate) use self::certificate::ClientCertificate;
pub(crate) use self::first_issuers::FirstIssuers;
pub(crate) use self::jwks::KeySet;
pub(crate) use self::stored_keys::{KEY_PREFIX, StoredKeys, new_key};
pub(crate) use self::visitor::note_address;
use crate::path::Error;
use crate::snapshot::Snapshot;

/// Longer than any real token, and short enough that checking one is cheap.
const MAX_CREDENTIAL_BYTES: usize = 16 * 1024;

/// The bearer token, or else the `x-api-key`.
fn credential(headers: &HeaderMap) -> Option<&str> {
    let text = |name| str::from_utf8(headers.get(name)?.as_bytes()).ok().map(str::trim);
    let bearer =
        text(header::AUTHORIZATION.as_str()).and_then(|value| value.split_once(' ')).and_then(
            |(scheme, token)| scheme.eq_ignore_ascii_case("bearer").then_some(token.trim_start()),
        );
    bearer
        .or_else(|| text("x-api-key"))
        .filter(|key| (1..=MAX_CREDENTIAL_BYTES).contains(&key.len()))
}

/// Whether the request tries to give one, readable or not.
pub(crate) fn has_credential(headers: &HeaderMap) -> bool {
    headers.contains_key(header::AUTHORIZATION) || headers.contains_key("x-api-key")
}

pub(crate) async fn authenticate(
    snapshot: &Snapshot,
    stored_keys: &StoredKeys,
    headers: &HeaderMap,
) -> Result<Identity, Error> {
    let policy = &snapshot.policy;
    let refuse = |cause: &str| Error::Unauthenticated(cause.to_owned());
    let Some(credential) = credential(headers) else {
        // A credential that cannot be read is a mistake to report, not a wish to be anonymous.
        let anonymous = policy.anonymous.as_ref().filter(|_| !has_credential(headers));
        return anonymous
            .map(|caller| Identity {
                visitor: Some(visitor::visitor(headers)),
                ..Identity::of(caller)
            })
            .ok_or_else(|| refuse("send a key as `Authorization: Bearer` or `x-api-key`"));
    };

    let hash = KeyHash::of(credential);
    if let Some(caller) = policy.keys.get(&hash) {
        return Ok(Identity::of(caller));
    }
    if credential.starts_with(KEY_PREFIX)
        && let Some(key) = stored_keys.find(&hash).await
    {
        return match (key.state(Timestamp::now()), key.caller_in(policy)) {
            ("active", Some(caller)) => Ok(Identity::of(caller)),
            ("active", None) => Err(refuse("the key's caller is no longer in the policy")),
            ("ended", _) => Err(refuse("the key ended when its caller was removed")),
            (state, _) => Err(refuse(&format!("the key is {state}"))),
        };
    }
    let token = Unverified::read(credential).ok_or_else(|| refuse("the key is not known"))?;
    let (issuer, claims) = Box::pin(verify(snapshot, &policy.issuers, &token)).await?;
    Ok(snapshot.first_issuers.apply(issuer.identify(&claims, policy)?))
}

/// The same for the admin listener, which has keys and issuers of its own.
pub(crate) async fn authenticate_operator(
    snapshot: &Snapshot,
    headers: &HeaderMap,
) -> Result<Operator, Error> {
    let operators = &snapshot.policy.operators;
    let refuse = || {
        Error::Unauthenticated("send an admin key or token as `Authorization: Bearer`".to_owned())
    };
    let credential = credential(headers).ok_or_else(refuse)?;
    if let Some(operator) = operators.keys.get(&KeyHash::of(credential)) {
        return Ok(operator.clone());
    }
    let token = Unverified::read(credential).ok_or_else(refuse)?;
    let (issuer, claims) = verify(snapshot, &operators.issuers, &token).await?;
    Ok(operators.identify(issuer, &claims)?)
}

/// One issuer may be listed twice while its secret is being changed, so each match gets a try.
async fn verify<'a>(
    snapshot: &Snapshot,
    issuers: &'a [Issuer],
    token: &Unverified<'_>,
) -> Result<(&'a Issuer, Value), Error> {
    let mut failure = TokenError::Invalid("is from an issuer that is not trusted".to_owned());
    for issuer in issuers.iter().filter(|issuer| issuer.is_named_by(token)) {
        let keys = match &issuer.keys {
            KeySource::Fixed(key) => vec![key.clone()],
            KeySource::Published(url) => match snapshot.key_sets.get(url) {
                Some(set) => set.keys_for(token.key_id.as_deref()).await?,
                None => Vec::new(),
            },
        };
        if keys.is_empty() {
            failure = TokenError::Invalid(
                "is signed with a key that its issuer does not publish".to_owned(),
            );
        }
        for key in keys {
            match issuer.verify(token, &key) {
                Ok(claims) => return Ok((issuer, claims)),
                Err(error) => failure = error,
            }
        }
    }
    Err(failure.into())
}
