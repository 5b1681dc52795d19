//! Issuers of JWTs for the caller `app`, and their tokens.

use jsonwebtoken::{EncodingKey, Header};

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
    let key = EncodingKey::from_secret(SECRET.as_bytes()).unwrap();
    jsonwebtoken::encode(&Header::default(), &claims, &key).unwrap()
}

impl Usher {
    pub(crate) fn get_as(&self, key: &str, path: &str) -> Reply {
        Self::client().get(format!("http://{}{path}", self.address)).bearer_auth(key).into()
    }
}
