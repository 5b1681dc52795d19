//! A client certificate as a caller's identity.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, header};
use usher_policies::{Identity, Policy};
use x509_parser::extensions::GeneralName;
use x509_parser::parse_x509_certificate;

use crate::Error;

/// The names in a certificate that the TLS handshake has verified.
#[derive(Clone)]
pub struct ClientCertificate {
    names: Arc<[Box<str>]>,
}

impl ClientCertificate {
    pub fn read(der: &[u8]) -> Option<Self> {
        let (_, certificate) = parse_x509_certificate(der).ok()?;
        let extension = certificate.subject_alternative_name().ok()?;
        let alternatives = extension.iter().flat_map(|names| &names.value.general_names);
        let alternatives = alternatives.filter_map(|name| match name {
            GeneralName::DNSName(name) | GeneralName::URI(name) | GeneralName::RFC822Name(name) => {
                Some(*name)
            }
            _ => None,
        });
        let common = certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok());
        Some(Self { names: alternatives.chain(common).map(Box::from).collect() })
    }

    /// The caller of the first name that has one. This is asked for each request, so that an edit
    /// of the policy holds for open connections.
    pub fn identify(
        &self,
        policy: &Policy,
        headers: &HeaderMap,
    ) -> Result<Option<Identity>, Error> {
        let Some(caller) = self.names.iter().find_map(|name| policy.certificates.get(&**name))
        else {
            return Ok(None);
        };
        // A browser shows its certificate on behalf of any page, as it does a cookie.
        let is_listed =
            |origin: &HeaderValue| origin.to_str().is_ok_and(|at| policy.public.lists_origin(at));
        if !headers.get_all(header::ORIGIN).iter().all(is_listed) {
            let cause = "only pages of the policy's `allowed_origins` can use a client certificate";
            return Err(Error::Forbidden(cause.to_owned()));
        }
        Ok(Some(Identity::of(caller)))
    }
}
