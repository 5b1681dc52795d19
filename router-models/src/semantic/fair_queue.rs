//! A bounded queue that serves its senders round-robin, so that none can starve the others.

use std::collections::VecDeque;

pub(super) struct FairQueue<T> {
    /// Each sender's items, oldest first. The first sender is served next. No entry is empty.
    senders: VecDeque<(String, VecDeque<T>)>,
    len: usize,
    capacity: usize,
}

impl<T> FairQueue<T> {
    pub(super) fn new(capacity: usize) -> Self {
        Self { senders: VecDeque::new(), len: 0, capacity }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// A sender's items, oldest first.
    pub(super) fn items_of(&self, sender: &str) -> Option<&VecDeque<T>> {
        self.senders.iter().find(|(name, _)| name == sender).map(|(_, items)| items)
    }

    /// When the queue is full, this evicts and returns the newest item of the sender that has the
    /// most queued. That may be `item` itself.
    pub(super) fn push(&mut self, sender: &str, item: T) -> Option<T> {
        let own = self.senders.iter().position(|(name, _)| name == sender).unwrap_or_else(|| {
            self.senders.push_back((sender.to_owned(), VecDeque::new()));
            self.senders.len() - 1
        });
        self.senders[own].1.push_back(item);
        if self.len < self.capacity {
            self.len += 1;
            return None;
        }
        let longest = (0..self.senders.len())
            .max_by_key(|position| (self.senders[*position].1.len(), *position == own))?;
        let shed = self.senders[longest].1.pop_back();
        self.senders.retain(|(_, items)| !items.is_empty());
        shed
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        let (sender, mut items) = self.senders.pop_front()?;
        let next = items.pop_front();
        self.senders.extend((!items.is_empty()).then_some((sender, items)));
        self.len -= 1;
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_loses_its_own_items_and_waits_its_turn() {
        let mut queue = FairQueue::new(4);
        let shed: Vec<_> = (1..=5).filter_map(|item| queue.push("flood", item)).collect();
        assert_eq!((shed, queue.push("other", 9), queue.len()), (vec![5], Some(4), 4));
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| queue.pop())), [1, 9, 2, 3]);
        assert_eq!(queue.len(), 0);
    }
}
