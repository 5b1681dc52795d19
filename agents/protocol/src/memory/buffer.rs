//! A body that counts against its caller's share of memory for as long as it exists.

use bytes::{Bytes, BytesMut};
use usher_fair::Reservation;

use super::{Overflow, RequestMemory};

/// A body dripped in tiny pieces would cost more in handles than in bytes.
const MAX_PIECES: usize = 1024;

/// A body that is being read. Bytes count as they arrive, so a false `Content-Length` takes nothing.
#[derive(Debug)]
pub struct Buffer {
    pieces: Vec<Bytes>,
    limit: u64,
    reservation: Reservation,
    memory: RequestMemory,
}

impl Buffer {
    pub(super) fn new(memory: RequestMemory, reservation: Reservation, limit: u64) -> Self {
        Self { pieces: Vec::new(), limit, reservation, memory }
    }

    /// The most that this body may hold.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// That of the request that it is for.
    pub fn memory(&self) -> &RequestMemory {
        &self.memory
    }

    /// Appends a piece, unless that would pass a limit.
    pub fn push(&mut self, piece: Bytes) -> Result<(), Overflow> {
        self.count(self.reservation.amount() + piece.len() as u64)?;
        self.pieces.push(piece);
        if self.pieces.len() == MAX_PIECES {
            let newer_half = self.pieces.split_off(MAX_PIECES / 2);
            self.pieces.push(join(newer_half));
        }
        Ok(())
    }

    /// Sets how many bytes this buffer stands for. A stream's parser keeps its own, and counts them so.
    pub fn count(&mut self, bytes: u64) -> Result<(), Overflow> {
        if bytes > self.limit {
            return Err(Overflow::Body(self.limit));
        }
        self.memory.resize(&mut self.reservation, bytes)
    }

    /// The whole body. It counts until its last clone is dropped.
    pub fn finish(self) -> Bytes {
        Bytes::from_owner(Counted { bytes: join(self.pieces), _reservation: self.reservation })
    }
}

/// Concatenates, with no copy when there is one piece.
fn join(mut pieces: Vec<Bytes>) -> Bytes {
    if pieces.len() <= 1 {
        return pieces.pop().unwrap_or_default();
    }
    let mut whole = BytesMut::with_capacity(pieces.iter().map(Bytes::len).sum());
    whole.extend(pieces);
    whole.freeze()
}

struct Counted {
    bytes: Bytes,
    _reservation: Reservation,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::super::{BufferLimits, MemoryPools};
    use super::*;

    #[test]
    fn a_body_counts_until_its_last_clone_is_dropped() {
        let pools = MemoryPools::default();
        let memory = pools.account(BufferLimits { body: 8, total: 10 });
        let mut first = memory.request_buffer();
        assert_eq!((first.push("abcd".into()), first.push("efg".into())), (Ok(()), Ok(())));
        assert_eq!(first.push("hi".into()), Err(Overflow::Body(8)));
        let rest = first.finish().slice(4..);
        assert_eq!((&rest[..], pools.in_use()), (&b"efg"[..], 7));
        assert_eq!(memory.request_buffer().push("wxyz".into()), Err(Overflow::Share));
        assert_eq!(memory.answer_buffer(8).push("wxyz".into()), Ok(()));
        drop(rest);
        assert_eq!(pools.in_use(), 0);
    }

    #[test]
    fn a_dripped_body_keeps_its_order_in_few_pieces() {
        let memory = MemoryPools::default().account(BufferLimits { body: 5000, total: 5000 });
        let mut buffer = memory.request_buffer();
        let bytes = Vec::from_iter((0..5000).map(|number| number as u8));
        bytes.iter().for_each(|byte| buffer.push(vec![*byte].into()).unwrap());
        assert!(buffer.pieces.len() < MAX_PIECES);
        assert_eq!(buffer.finish(), bytes);
    }
}
