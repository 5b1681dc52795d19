//! What a request passes before its body is read, so that a stranger or a flood costs no memory and
//! no embedding: authentication, and the caller's rate.

use std::sync::Arc;

use http::HeaderMap;
use jiff::Timestamp;
use serde_json::Value;
use usher_limiter::{Limiter, Slot};
use usher_outbound::Unverifiable;
use usher_policies::jwt::{Issuer, KeySource, TokenError, Unverified};
use usher_policies::{Identity, KeyHash, Limits, Operator};
use usher_store::KEY_PREFIX;

use crate::credentials::{ClientCertificate, StoredKeys, credential, has_credential, visitor};
use crate::{AccessLog, Context, Error, Sender, Snapshot};

pub async fn identify(
    context: Context<'_>,
    certificate: Option<&ClientCertificate>,
    log: &AccessLog,
) -> Result<Identity, Error> {
    let identity = find_identity(context, certificate).await?;
    log.note_identity(&identity);
    Ok(identity)
}

/// Reads, with the sender's token, the agents that show what they offer only to a user. Returns the
/// snapshot in force afterwards.
pub async fn discover_as_sender(
    context: Context<'_>,
    certificate: Option<&ClientCertificate>,
) -> Arc<Snapshot> {
    // A stranger is refused later, in the form of its protocol.
    if let Ok(identity) = find_identity(context, certificate).await {
        context.discover_as(&identity).await;
    }
    context.services.snapshot()
}

async fn find_identity(
    Context { services, snapshot, headers, on_behalf_of }: Context<'_>,
    certificate: Option<&ClientCertificate>,
) -> Result<Identity, Error> {
    let known = match (on_behalf_of, certificate) {
        (None, Some(certificate)) => certificate.identify(&snapshot.policy, headers)?,
        _ => on_behalf_of.cloned(),
    };
    match known {
        Some(identity) => Ok(identity),
        None => authenticate(snapshot, &services.stored_keys, headers).await,
    }
}

/// Counts a request that asks for work against its caller's rate, and joins it to the tree of calls
/// that it is part of.
pub async fn pace(
    context: Context<'_>,
    identity: Identity,
    is_background: bool,
    log: &AccessLog,
) -> Result<(Sender, Slot), Error> {
    let Context { services, snapshot, headers, on_behalf_of } = context;
    log.note_work();
    let mut accounts = identity.paced_accounts();
    if is_background {
        // Running tasks may hold every slot, and more must still be able to join the queue.
        let doubled = |limits: &mut Limits| {
            limits.concurrent = limits.concurrent.map(|most| most.saturating_add(most.get()));
        };
        accounts = accounts.iter().map(|account| account.with(doubled)).collect();
    }
    let slot = services.limiter.pace(&accounts).await?;
    log.note_gauges(slot.gauges);
    let is_resent = on_behalf_of.is_some();
    let sender = Sender::new(&services.trees, snapshot, headers, identity, is_resent).await?;
    log.note_sender(&sender);
    Ok((sender, slot))
}

async fn authenticate(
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
            .map(|caller| Identity { visitor: Some(visitor(headers)), ..Identity::of(caller) })
            .ok_or_else(|| refuse("send a key as `Authorization: Bearer` or `x-api-key`"));
    };

    let hash = KeyHash::of(credential);
    if let Some(caller) = policy.keys.get(&hash) {
        return Ok(Identity { key: policy.key_ids.get(&hash).cloned(), ..Identity::of(caller) });
    }
    if credential.starts_with(KEY_PREFIX)
        && let Some(key) = stored_keys.find(&hash).await
    {
        let dead = |cause: &str| Error::DeadKey { key: Arc::clone(&key), cause: cause.to_owned() };
        return match (key.state(Timestamp::now()), key.caller_in(policy)) {
            ("active", Some(caller)) => {
                Ok(Identity { key: Some(key.id.as_str().into()), ..Identity::of(caller) })
            }
            ("active", None) => Err(dead("the key's caller is no longer in the policy")),
            ("ended", _) => Err(dead("the key ended when its caller was removed")),
            (state, _) => Err(dead(&format!("the key is {state}"))),
        };
    }
    let token = Unverified::read(credential).ok_or_else(|| refuse("the key is not known"))?;
    let (issuer, claims) = Box::pin(verify(snapshot, &policy.issuers, &token)).await?;
    Ok(snapshot.first_issuers.apply(issuer.identify(&claims, policy)?))
}

/// The same for the admin listener, which has keys and issuers of its own.
pub async fn authenticate_operator(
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
        let published = match &issuer.keys {
            KeySource::Published(source) => snapshot.key_sets.get(source),
            KeySource::Fixed(_) => None,
        };
        match usher_outbound::verify(issuer, published.map(|set| &**set), token).await {
            Ok(claims) => return Ok((issuer, claims)),
            Err(Unverifiable::Token(error)) => failure = error,
            Err(Unverifiable::NoKeys) => {
                return Err(Error::Unavailable("the issuer's keys cannot be fetched"));
            }
        }
    }
    Err(failure.into())
}
