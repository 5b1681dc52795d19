//! Tells those who follow a task what is happening to it.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::broadcast;
use usher_protocol::Delta;

/// A follower that falls further behind misses pieces, and gets the whole at the end.
const IN_FLIGHT: usize = 256;

#[derive(Clone)]
pub(crate) enum News {
    /// The store has another revision.
    Changed,
    Delta(Delta),
}

#[derive(Default)]
pub(crate) struct Board(Mutex<HashMap<String, broadcast::Sender<News>>>);

pub(crate) struct Subscription<'a> {
    board: &'a Board,
    id: String,
    news: Option<broadcast::Receiver<News>>,
}

impl Board {
    pub(crate) fn subscribe(&self, id: &str) -> Subscription<'_> {
        let mut senders = self.0.lock();
        let sender =
            senders.entry(id.to_owned()).or_insert_with(|| broadcast::Sender::new(IN_FLIGHT));
        Subscription { board: self, id: id.to_owned(), news: Some(sender.subscribe()) }
    }

    pub(crate) fn tell(&self, id: &str, news: impl FnOnce() -> News) {
        if let Some(sender) = self.0.lock().get(id) {
            drop(sender.send(news()));
        }
    }
}

impl Subscription<'_> {
    /// It is safe to cancel.
    pub(crate) async fn next(&mut self) -> News {
        let Some(news) = &mut self.news else { return News::Changed };
        news.recv().await.unwrap_or(News::Changed)
    }
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        self.news = None;
        let mut senders = self.board.0.lock();
        if senders.get(&self.id).is_some_and(|sender| sender.receiver_count() == 0) {
            senders.remove(&self.id);
        }
    }
}
