//! Issuers of JWTs for the caller `app`, and their tokens.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::hmac;

use super::{Reply, Usher, Value, json};

const SECRET: &str = "0123456789abcdef0123456789abcdef";

/// A `jwt` section. A name may be followed by more keys.
pub(crate) fn issuers(names: &[&str]) -> String {
    let entry = |name: &&str| {
        let (name, keys) = name.split_once(' ').unwrap_or((name, ""));
        format!("  - {{issuer: {name}, audience: usher, secret: {SECRET}, caller: app, {keys}}}\n")
    };
    format!("jwt:\n{}", names.iter().map(entry).collect::<String>())
}

pub(crate) fn token_of(issuer: &str, mut claims: Value) -> String {
    claims["iss"] = json!(issuer);
    claims["aud"] = json!("usher");
    claims["exp"] = json!(4_000_000_000_u64);
    hmac_token("HS256", SECRET, &claims)
}

/// A JWT whose signature `sign` makes.
pub(crate) fn signed_token<S: AsRef<[u8]>>(
    mut header: Value,
    claims: &Value,
    sign: impl FnOnce(&[u8]) -> S,
) -> String {
    header["typ"] = json!("JWT");
    let parts = [&header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    let message = parts.join(".");
    format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(sign(message.as_bytes())))
}

pub(crate) fn hmac_token(algorithm: &str, secret: &str, claims: &Value) -> String {
    let digest = match algorithm {
        "HS256" => hmac::HMAC_SHA256,
        "HS512" => hmac::HMAC_SHA512,
        other => panic!("the tests do not sign with {other}"),
    };
    let key = hmac::Key::new(digest, secret.as_bytes());
    signed_token(json!({"alg": algorithm}), claims, |message| hmac::sign(&key, message))
}

impl Usher {
    pub(crate) fn get_as(&self, key: &str, path: &str) -> Reply {
        Self::client().get(format!("http://{}{path}", self.address)).bearer_auth(key).into()
    }
}
