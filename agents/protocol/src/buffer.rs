//! A cap on the bytes that all requests together hold in memory.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::{Bytes, BytesMut};

/// Counts the bytes buffered by the whole process.
#[derive(Debug, Clone, Default)]
pub struct BufferPool(Arc<AtomicU64>);

/// How much one body may hold, and how much all bodies may.
#[derive(Debug, Clone, Copy)]
pub struct BufferLimits {
    /// The largest single body.
    pub body: u64,
    /// The most that may be buffered at once.
    pub total: u64,
}

/// Why a body could not grow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Overflow {
    /// This body is too large.
    #[error("the body is larger than the limit of {0} bytes")]
    Body(u64),
    /// Too much is buffered for other requests.
    #[error("the gateway is buffering as much as it may")]
    Total,
}

impl BufferPool {
    /// Starts an empty body. Bytes count as they arrive, so a false `Content-Length` takes nothing.
    pub fn buffer(&self, limits: BufferLimits) -> Buffer {
        Buffer { pieces: Vec::new(), share: Share { pool: self.clone(), bytes: 0 }, limits }
    }

    /// The bytes held now.
    pub fn in_use(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// A body that is being read.
#[derive(Debug)]
pub struct Buffer {
    pieces: Vec<Bytes>,
    share: Share,
    limits: BufferLimits,
}

/// A body dripped in tiny pieces would cost more in handles than in bytes.
const MAX_PIECES: usize = 1024;

impl Buffer {
    /// The most that this body may hold.
    pub fn limit(&self) -> u64 {
        self.limits.body
    }

    /// Appends a piece, unless that would pass a limit.
    pub fn push(&mut self, piece: Bytes) -> Result<(), Overflow> {
        self.count(self.share.bytes + piece.len() as u64)?;
        self.pieces.push(piece);
        if self.pieces.len() == MAX_PIECES {
            let newer_half = self.pieces.split_off(MAX_PIECES / 2);
            self.pieces.push(join(newer_half));
        }
        Ok(())
    }

    /// Sets how many bytes this buffer stands for. A stream's parser keeps its own, and counts them so.
    pub fn count(&mut self, bytes: u64) -> Result<(), Overflow> {
        if bytes > self.limits.body {
            return Err(Overflow::Body(self.limits.body));
        }
        if bytes != self.share.bytes {
            let fits = |total: &u64| bytes < self.share.bytes || *total <= self.limits.total;
            let resize = |used: u64| Some(used - self.share.bytes + bytes).filter(fits);
            self.share
                .pool
                .0
                .fetch_update(Relaxed, Relaxed, resize)
                .map_err(|_| Overflow::Total)?;
            self.share.bytes = bytes;
        }
        Ok(())
    }

    /// The whole body. It counts against the pool until its last clone is dropped.
    pub fn finish(self) -> Bytes {
        Bytes::from_owner(Counted { bytes: join(self.pieces), _share: self.share })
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

#[derive(Debug)]
struct Share {
    pool: BufferPool,
    bytes: u64,
}

impl Drop for Share {
    fn drop(&mut self) {
        self.pool.0.fetch_sub(self.bytes, Relaxed);
    }
}

struct Counted {
    bytes: Bytes,
    _share: Share,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_counts_until_its_last_clone_is_dropped() {
        let pool = BufferPool::default();
        let limits = BufferLimits { body: 8, total: 10 };
        let mut first = pool.buffer(limits);
        first.push("abcd".into()).unwrap();
        first.push("efg".into()).unwrap();
        assert_eq!(first.push("hi".into()), Err(Overflow::Body(8)));
        let tail = first.finish().slice(3..);

        assert_eq!(tail, "defg");
        assert_eq!(pool.buffer(limits).push("wxyz".into()), Err(Overflow::Total));
        drop(tail);
        assert_eq!(pool.in_use(), 0);
    }

    #[test]
    fn a_dripped_body_arrives_whole() {
        let bytes: Vec<u8> = (0..5000u32).map(|n| n as u8).collect();
        let mut buffer = BufferPool::default().buffer(BufferLimits { body: 5000, total: 5000 });
        for byte in &bytes {
            buffer.push(vec![*byte].into()).unwrap();
        }
        assert!(buffer.pieces.len() < MAX_PIECES);
        assert_eq!(buffer.finish(), bytes);
    }
}
