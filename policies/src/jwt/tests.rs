//! `vectors.json` has keys, and the signatures of [`MESSAGE`] that OpenSSL made with them.

use std::collections::{HashMap, HashSet};

use jsonwebtoken::errors::Result;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, DecodingKeyKind};
use serde::Deserialize;

use super::install_crypto_provider;

const MESSAGE: &[u8] = b"header.claims";

#[derive(Deserialize)]
struct Vector {
    jwk: Jwk,
    pems: Vec<String>,
    signatures: HashMap<Algorithm, String>,
}

impl Vector {
    /// The key, read from each of its forms.
    fn keys(&self) -> Vec<DecodingKey> {
        let from_jwk = DecodingKey::from_jwk(&self.jwk).unwrap();
        let read = match from_jwk.family() {
            AlgorithmFamily::Ec => DecodingKey::from_ec_pem,
            AlgorithmFamily::Ed => DecodingKey::from_ed_pem,
            _ => DecodingKey::from_rsa_pem,
        };
        self.pems.iter().map(|pem| read(pem.as_bytes()).unwrap()).chain([from_jwk]).collect()
    }
}

fn vectors() -> HashMap<String, Vector> {
    serde_json::from_str(include_str!("vectors.json")).unwrap()
}

fn verify(
    signature: &str,
    message: &[u8],
    key: &DecodingKey,
    algorithm: Algorithm,
) -> Result<bool> {
    install_crypto_provider();
    jsonwebtoken::crypto::verify(signature, message, key, algorithm)
}

#[test]
fn every_algorithm_accepts_only_the_right_signature() {
    let mut covered = HashSet::new();
    for (name, vector) in vectors() {
        for key in vector.keys() {
            for (&algorithm, signature) in &vector.signatures {
                let accepts = |signature: &str, message: &[u8]| {
                    verify(signature, message, &key, algorithm).unwrap()
                };
                let first = if signature.starts_with('A') { 'B' } else { 'A' };
                let altered = format!("{first}{}", &signature[1..]);
                assert!(accepts(signature, MESSAGE), "{name} {algorithm:?}");
                assert!(!accepts(signature, b"header.forged"), "{name} {algorithm:?}");
                for wrong in [&altered[..], &signature[..20], ""] {
                    assert!(!accepts(wrong, MESSAGE), "{name} {algorithm:?} {wrong}");
                }
                covered.insert(algorithm);
            }
        }
    }
    let families =
        [AlgorithmFamily::Hmac, AlgorithmFamily::Rsa, AlgorithmFamily::Ec, AlgorithmFamily::Ed];
    let all: HashSet<_> = families.iter().flat_map(AlgorithmFamily::algorithms).copied().collect();
    assert_eq!(covered, all);
}

#[test]
fn a_key_of_another_family_or_curve_is_an_error() {
    let vectors = vectors();
    for (key_name, signer_name) in [
        ("ed25519", "hmac"),
        ("p-256", "hmac"),
        ("rsa-2048", "hmac"),
        ("hmac", "rsa-2048"),
        ("p-256", "p-384"),
        ("p-384", "p-256"),
        ("p-256", "ed25519"),
    ] {
        for key in vectors[key_name].keys() {
            for (&algorithm, signature) in &vectors[signer_name].signatures {
                assert!(
                    verify(signature, MESSAGE, &key, algorithm).is_err(),
                    "{key_name} {algorithm:?}"
                );
            }
        }
    }
}

#[test]
fn a_modulus_may_have_a_leading_zero() {
    let vector = &vectors()["rsa-2048"];
    let key = DecodingKey::from_jwk(&vector.jwk).unwrap();
    let DecodingKeyKind::RsaModulusExponent { n, e } = key.kind() else { panic!("not an RSA key") };
    let padded = DecodingKey::from_rsa_raw_components(&[&[0], &n[..]].concat(), e);
    let signature = &vector.signatures[&Algorithm::RS256];
    assert!(verify(signature, MESSAGE, &padded, Algorithm::RS256).unwrap());
}
