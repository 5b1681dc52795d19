//! Verifies signatures for `jsonwebtoken` with ring, which TLS needs anyway.
//!
//! Usher never signs a token, so this provider cannot.

use jsonwebtoken::crypto::{CryptoProvider, JwtVerifier, KeyUtils};
use jsonwebtoken::errors::{ErrorKind, Result};
use jsonwebtoken::signature::{Error as SignatureError, Verifier};
use jsonwebtoken::{Algorithm, DecodingKey, DecodingKeyKind};
use ring::hmac;
use ring::signature::{
    self, RsaParameters, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm,
};

/// The lengths of public keys. ring reads a curve's points only in their uncompressed form.
const P256_KEY_BYTES: usize = 65;
const P384_KEY_BYTES: usize = 97;
const ED25519_KEY_BYTES: usize = 32;

static PROVIDER: CryptoProvider = CryptoProvider {
    signer_factory: |_, _| Err(ErrorKind::UnsupportedAlgorithm.into()),
    verifier_factory: new_verifier,
    // These derive a JWK or a thumbprint from a key. Reading a JWK needs none of them.
    key_utils: KeyUtils::new_unimplemented(),
};

/// Makes `jsonwebtoken` verify signatures with ring. Calling it again does nothing.
pub fn install_crypto_provider() {
    // This fails only when a provider is installed already.
    let _ = PROVIDER.install_default();
}

struct RingVerifier {
    algorithm: Algorithm,
    key: Key,
}

enum Key {
    Secret(Box<hmac::Key>),
    Public(UnparsedPublicKey<Vec<u8>>),
    RsaComponents(&'static RsaParameters, RsaPublicKeyComponents<Vec<u8>>),
}

fn new_verifier(algorithm: &Algorithm, key: &DecodingKey) -> Result<Box<dyn JwtVerifier>> {
    // Without this check, anyone could sign a token by using a public key as an HMAC secret.
    if key.family() != algorithm.family() {
        return Err(ErrorKind::InvalidKeyFormat.into());
    }
    let key = match algorithm {
        Algorithm::HS256 => Key::secret(hmac::HMAC_SHA256, key)?,
        Algorithm::HS384 => Key::secret(hmac::HMAC_SHA384, key)?,
        Algorithm::HS512 => Key::secret(hmac::HMAC_SHA512, key)?,
        // Some issuers still have 1024-bit keys, which ring takes only with these two algorithms.
        Algorithm::RS256 => {
            Key::rsa(&signature::RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY, key)
        }
        Algorithm::RS512 => {
            Key::rsa(&signature::RSA_PKCS1_1024_8192_SHA512_FOR_LEGACY_USE_ONLY, key)
        }
        Algorithm::RS384 => Key::rsa(&signature::RSA_PKCS1_2048_8192_SHA384, key),
        Algorithm::PS256 => Key::rsa(&signature::RSA_PSS_2048_8192_SHA256, key),
        Algorithm::PS384 => Key::rsa(&signature::RSA_PSS_2048_8192_SHA384, key),
        Algorithm::PS512 => Key::rsa(&signature::RSA_PSS_2048_8192_SHA512, key),
        Algorithm::ES256 => Key::point(&signature::ECDSA_P256_SHA256_FIXED, P256_KEY_BYTES, key)?,
        Algorithm::ES384 => Key::point(&signature::ECDSA_P384_SHA384_FIXED, P384_KEY_BYTES, key)?,
        Algorithm::EdDSA => Key::point(&signature::ED25519, ED25519_KEY_BYTES, key)?,
        _ => return Err(ErrorKind::UnsupportedAlgorithm.into()),
    };
    Ok(Box::new(RingVerifier { algorithm: *algorithm, key }))
}

impl Key {
    fn secret(algorithm: hmac::Algorithm, key: &DecodingKey) -> Result<Self> {
        Ok(Self::Secret(Box::new(hmac::Key::new(algorithm, key.try_get_as_bytes()?))))
    }

    fn rsa(parameters: &'static RsaParameters, key: &DecodingKey) -> Self {
        // Some issuers publish the modulus with a leading zero byte, which ring would refuse.
        let trim = |number: &[u8]| number.iter().copied().skip_while(|byte| *byte == 0).collect();
        match key.kind() {
            DecodingKeyKind::SecretOrDer(der) => {
                Self::Public(UnparsedPublicKey::new(parameters, der.clone()))
            }
            DecodingKeyKind::RsaModulusExponent { n, e } => {
                Self::RsaComponents(parameters, RsaPublicKeyComponents { n: trim(n), e: trim(e) })
            }
        }
    }

    /// The length check reports a key on another curve as unsuitable, not as a wrong signature.
    fn point(
        algorithm: &'static dyn VerificationAlgorithm,
        key_bytes: usize,
        key: &DecodingKey,
    ) -> Result<Self> {
        let point = key.try_get_as_bytes()?;
        if point.len() != key_bytes {
            return Err(ErrorKind::InvalidKeyFormat.into());
        }
        Ok(Self::Public(UnparsedPublicKey::new(algorithm, point.to_vec())))
    }
}

impl Verifier<Vec<u8>> for RingVerifier {
    fn verify(
        &self,
        message: &[u8],
        signature: &Vec<u8>,
    ) -> std::result::Result<(), SignatureError> {
        let verified = match &self.key {
            Key::Secret(key) => hmac::verify(key, message, signature),
            Key::Public(key) => key.verify(message, signature),
            Key::RsaComponents(parameters, key) => key.verify(parameters, message, signature),
        };
        verified.map_err(|_| SignatureError::new())
    }
}

impl JwtVerifier for RingVerifier {
    fn algorithm(&self) -> Algorithm {
        self.algorithm
    }
}
