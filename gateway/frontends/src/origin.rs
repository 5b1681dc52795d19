//! Keeps a web page from acting with whatever access its visitor's machine has.

use http::{HeaderValue, header};
use usher_pipeline::credentials::has_credential;
use usher_pipeline::{Context, Error};

/// A browser names the page in every request but a plain `GET`, whose reply a foreign page cannot read.
pub(crate) fn check_origin(context: Context<'_>) -> Result<(), Error> {
    let public = &context.snapshot.policy.public;
    let is_allowed =
        |origin: &HeaderValue| origin.to_str().is_ok_and(|origin| public.allows_origin(origin));
    if context.headers.get_all(header::ORIGIN).iter().all(is_allowed) {
        return Ok(());
    }
    Err(Error::Forbidden("this origin is not in the policy's `allowed_origins`".to_owned()))
}

/// A page that points its own name at this address can read the reply to a `GET`, and sends no
/// `Origin` with it. Such a page has no credential, and with TLS no certificate would match.
pub(crate) fn check_host(context: Context<'_>) -> Result<(), Error> {
    let policy = &context.snapshot.policy;
    let is_exposed = policy.anonymous.is_some()
        && !context.services.has_tls()
        && !has_credential(context.headers);
    let is_own = |host: &HeaderValue| host.to_str().is_ok_and(|host| policy.public.owns_host(host));
    if !is_exposed || context.headers.get_all(header::HOST).iter().all(is_own) {
        return Ok(());
    }
    let cause = "without a credential, this host name must be that of the policy's `public_url`";
    Err(Error::Forbidden(cause.to_owned()))
}
