//! A bounded queue that serves its senders round-robin, so that none can starve the others.

use std::collections::VecDeque;

/// Each sender keeps its own order.
pub struct FairQueue<T> {
    /// Each sender's items, oldest first. The first sender is served next. No entry is empty.
    senders: VecDeque<(String, VecDeque<T>)>,
    len: usize,
    capacity: usize,
}

impl<T> FairQueue<T> {
    /// An empty queue for this many items.
    pub fn new(capacity: usize) -> Self {
        Self { senders: VecDeque::new(), len: 0, capacity }
    }

    /// Items that are queued already stay.
    pub fn set_capacity(&mut self, capacity: usize) {
        self.capacity = capacity;
    }

    /// How many items it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A sender's items, oldest first.
    pub fn items_of(&self, sender: &str) -> Option<&VecDeque<T>> {
        self.senders.iter().find(|(name, _)| name == sender).map(|(_, items)| items)
    }

    /// When the queue is full, this evicts and returns the newest item of the sender that has the
    /// most queued. That may be `item` itself.
    pub fn push(&mut self, sender: &str, item: T) -> Option<T> {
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

    /// The oldest item of the sender whose turn it is.
    pub fn pop(&mut self) -> Option<T> {
        self.pop_where(|_| true)
    }

    /// The same among the items that pass `test`. A sender with none keeps its turn.
    pub fn pop_where(&mut self, test: impl Fn(&T) -> bool) -> Option<T> {
        let mut senders = self.senders.iter().enumerate();
        let (turn, position) =
            senders.find_map(|(turn, (_, items))| Some((turn, items.iter().position(&test)?)))?;
        let (sender, mut items) = self.senders.remove(turn)?;
        let next = items.remove(position);
        self.senders.extend((!items.is_empty()).then_some((sender, items)));
        self.len -= 1;
        next
    }

    /// Drops the items that fail `test`.
    pub fn retain(&mut self, test: impl Fn(&T) -> bool) {
        self.senders.retain_mut(|(_, items)| {
            items.retain(&test);
            !items.is_empty()
        });
        self.len = self.senders.iter().map(|(_, items)| items.len()).sum();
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

    #[test]
    fn senders_take_turns_among_the_items_that_can_be_served() {
        let mut queue = FairQueue::new(10);
        for item in ["a1", "a2", "a3", "b1", "b2", "c1", "a4"] {
            assert_eq!(queue.push(&item[..1], item), None);
        }
        assert_eq!(queue.pop_where(|item| *item == "b2"), Some("b2"));
        queue.retain(|item| *item != "a2");
        assert_eq!(
            Vec::from_iter(std::iter::from_fn(|| queue.pop())),
            ["a1", "c1", "b1", "a3", "a4"]
        );
    }
}
