//! Named turnstiles: one holder at a time, in the order of arrival. They end with the process.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Mutex as Turnstile, OwnedMutexGuard};

#[derive(Default)]
pub(crate) struct Lines(Mutex<HashMap<String, Arc<Turnstile<()>>>>);

/// A place in a line, and then at its head.
pub(crate) struct Turn<'a> {
    lines: &'a Lines,
    name: String,
    turnstile: Option<Arc<Turnstile<()>>>,
    head: Option<OwnedMutexGuard<()>>,
}

impl Lines {
    /// It is safe to cancel.
    pub(crate) async fn enter(&self, name: String) -> Turn<'_> {
        let turnstile = Arc::clone(self.0.lock().entry(name.clone()).or_default());
        let mut turn =
            Turn { lines: self, name, turnstile: Some(Arc::clone(&turnstile)), head: None };
        turn.head = Some(turnstile.lock_owned().await);
        turn
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        (self.head, self.turnstile) = (None, None);
        let mut lines = self.lines.0.lock();
        if lines.get(&self.name).is_some_and(|turnstile| Arc::strong_count(turnstile) == 1) {
            lines.remove(&self.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_line_keeps_its_order_and_is_forgotten_with_its_last_member() {
        let lines = Lines::default();
        let first = lines.enter("a".into()).await;
        let [mut second, mut leaver, mut third] = [(); 3].map(|()| lines.enter("a".into()).boxed());
        for waiter in [&mut second, &mut leaver, &mut third] {
            assert!(waiter.now_or_never().is_none());
        }
        assert!(lines.enter("b".into()).now_or_never().is_some());
        drop((first, leaver));
        assert!((&mut third).now_or_never().is_none());
        drop(second.await);
        drop(third.await);
        assert!(lines.0.lock().is_empty());
    }
}
