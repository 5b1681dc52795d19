//! The store's failures, as a request meets them.

use std::time::Duration;

use tokio::time::timeout;
use usher_store::STORE_IS_DOWN;

use super::{Error, Failure};

const READ_TIMEOUT: Duration = Duration::from_secs(5);

/// The error for a stored record that cannot be decoded, which must never pass for one that is absent.
/// The decoder's own message is left out, since it may quote a caller's text.
pub fn unreadable(kind: &str, id: &str) -> Error {
    tracing::error!(kind, id, "a stored record cannot be read");
    Failure::new(500, "unreadable_record", format!("the stored {kind} `{id}` cannot be read"))
        .into()
}

/// Waits for the store, but not for long.
pub async fn bounded<T>(read: impl Future<Output = anyhow::Result<T>>) -> Result<T, Error> {
    timeout(READ_TIMEOUT, read)
        .await
        .ok()
        .and_then(Result::ok)
        .ok_or(Error::Unavailable(STORE_IS_DOWN))
}
