//! Named queues: one holder at a time, in the order of arrival. They end with the process.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

#[derive(Default)]
pub(crate) struct Queues(Mutex<HashMap<String, Arc<AsyncMutex<()>>>>);

/// A place in a queue, and then at its head.
pub(crate) struct Ticket<'a> {
    queues: &'a Queues,
    name: String,
    queue: Option<Arc<AsyncMutex<()>>>,
    head: Option<OwnedMutexGuard<()>>,
}

impl Queues {
    /// It is safe to cancel.
    pub(crate) async fn enter(&self, name: String) -> Ticket<'_> {
        let queue = Arc::clone(self.0.lock().entry(name.clone()).or_default());
        let mut ticket = Ticket { queues: self, name, queue: Some(Arc::clone(&queue)), head: None };
        ticket.head = Some(queue.lock_owned().await);
        ticket
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.head = None;
        self.queue = None;
        let mut queues = self.queues.0.lock();
        if queues.get(&self.name).is_some_and(|queue| Arc::strong_count(queue) == 1) {
            queues.remove(&self.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_queue_keeps_its_order_and_is_forgotten_with_its_last_member() {
        let queues = Queues::default();
        let first = queues.enter("a".into()).await;
        let [mut second, mut leaver, mut third] =
            [(); 3].map(|()| queues.enter("a".into()).boxed());
        for waiter in [&mut second, &mut leaver, &mut third] {
            assert!(waiter.now_or_never().is_none());
        }
        assert!(queues.enter("b".into()).now_or_never().is_some());
        drop((first, leaver));
        assert!((&mut third).now_or_never().is_none());
        drop(second.await);
        drop(third.await);
        assert!(queues.0.lock().is_empty());
    }
}
