//! A bounded queue in which senders take turns, so that none can keep the others waiting.

use std::collections::VecDeque;

pub(super) struct Turns<T> {
    /// Each sender's items, oldest first. The first sender is next, and none is empty.
    lines: VecDeque<(String, VecDeque<T>)>,
    len: usize,
    capacity: usize,
}

impl<T> Turns<T> {
    pub(super) fn new(capacity: usize) -> Self {
        Self { lines: VecDeque::new(), len: 0, capacity }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// A sender's items, oldest first.
    pub(super) fn line(&self, sender: &str) -> Option<&VecDeque<T>> {
        self.lines.iter().find(|(name, _)| name == sender).map(|(_, items)| items)
    }

    /// When it is full, this returns the newest item of the longest line, which may be `item`.
    pub(super) fn push(&mut self, sender: &str, item: T) -> Option<T> {
        let own = self.lines.iter().position(|(name, _)| name == sender).unwrap_or_else(|| {
            self.lines.push_back((sender.to_owned(), VecDeque::new()));
            self.lines.len() - 1
        });
        self.lines[own].1.push_back(item);
        if self.len < self.capacity {
            self.len += 1;
            return None;
        }
        let longest =
            (0..self.lines.len()).max_by_key(|line| (self.lines[*line].1.len(), *line == own))?;
        let shed = self.lines[longest].1.pop_back();
        self.lines.retain(|(_, items)| !items.is_empty());
        shed
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        let (sender, mut items) = self.lines.pop_front()?;
        let next = items.pop_front();
        self.lines.extend((!items.is_empty()).then_some((sender, items)));
        self.len -= 1;
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_loses_its_own_items_and_waits_its_turn() {
        let mut queue = Turns::new(4);
        let shed: Vec<_> = (1..=5).filter_map(|item| queue.push("flood", item)).collect();
        assert_eq!((shed, queue.push("other", 9), queue.len()), (vec![5], Some(4), 4));
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| queue.pop())), [1, 9, 2, 3]);
        assert_eq!(queue.len(), 0);
    }
}
