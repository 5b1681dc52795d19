//! Bounds the memory that requests and answers take, with a fair share for each caller.
//!
//! Bytes count as they arrive, in a [`Buffer`]. What they will be decoded to counts before they are,
//! by an estimate, until their request ends.

mod buffer;
mod footprint;

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use usher_fair::{FairPool, Reservation, Share};

pub use self::buffer::Buffer;
pub use self::footprint::{answer_footprint, request_footprint, tree_footprint};

/// A footprint up to this is part of what every connection is allowed.
pub const UNCOUNTED_BYTES: u64 = 64 << 10;
/// From this size, a step of a request's work can take milliseconds.
const LARGE_BYTES: u64 = 1 << 20;
/// For a caller that holds this much, smaller steps add up to milliseconds too.
const BUSY_BYTES: u64 = 4 << 20;
/// Decoding, translating and encoding all lie within this many steps of what they have reserved.
const SLOW_STEPS: u32 = 12;

/// How much one body may hold, and how much all may.
#[derive(Debug, Clone, Copy)]
pub struct BufferLimits {
    /// The largest single body.
    pub body: u64,
    /// The most that all requests may take at once. Answers may take as much again.
    pub total: u64,
}

impl BufferLimits {
    /// The largest footprint that fits a lone caller's share beside its own bytes.
    pub fn largest_footprint(self) -> u64 {
        self.total / 4 * 3
    }
}

/// Why a message cannot be held.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Overflow {
    /// This body is too large.
    #[error("the body is larger than the limit of {0} bytes")]
    Body(u64),
    /// It would be too large once decoded.
    #[error("decoding it would take about {} MiB, more than `max_buffered` allows", .0.div_ceil(1 << 20))]
    Footprint(u64),
    /// Its caller's other requests, or everyone's, hold too much.
    #[error("the gateway is buffering as much as it may for this caller")]
    Share,
}

/// Answers are paid for, so they have room that new requests cannot take.
#[derive(Debug, Clone, Default)]
pub struct MemoryPools(Arc<Pools>);

#[derive(Debug, Default)]
struct Pools {
    requests: FairPool,
    answers: FairPool,
}

impl MemoryPools {
    /// For a new request, whose caller may not be known yet.
    pub fn account(&self, limits: BufferLimits) -> RequestMemory {
        RequestMemory(Arc::new(Account {
            pools: self.clone(),
            limits,
            caller: OnceLock::new(),
            request: OnceLock::new(),
            answer: OnceLock::new(),
            slow_steps: AtomicU32::new(0),
        }))
    }

    /// The bytes that are counted now.
    pub fn in_use(&self) -> u64 {
        self.0.requests.in_use() + self.0.answers.in_use()
    }
}

/// The memory of one request and its answer. Its footprints count until its last clone is dropped.
#[derive(Debug, Clone)]
pub struct RequestMemory(Arc<Account>);

#[derive(Debug)]
struct Account {
    pools: MemoryPools,
    limits: BufferLimits,
    caller: OnceLock<Arc<str>>,
    request: OnceLock<Direction>,
    answer: OnceLock<Direction>,
    slow_steps: AtomicU32,
}

#[derive(Debug)]
struct Direction {
    share: Share,
    footprint: Mutex<Reservation>,
}

impl RequestMemory {
    /// Until this is called, it draws on the share that strangers have together.
    pub fn set_caller(&self, name: &Arc<str>) {
        self.0.caller.get_or_init(|| Arc::clone(name));
    }

    /// Room for the request's body.
    pub fn request_buffer(&self) -> Buffer {
        Buffer::new(self.clone(), self.request().share.reservation(), self.0.limits.body)
    }

    /// Room for an answer, or one of its events, of up to `limit` bytes.
    pub fn answer_buffer(&self, limit: u64) -> Buffer {
        Buffer::new(self.clone(), self.answer().share.reservation(), limit)
    }

    /// Raises the request's footprint to `bytes`, unless it is larger already.
    pub fn reserve_for_request(&self, bytes: u64) -> Result<(), Overflow> {
        if bytes <= UNCOUNTED_BYTES { Ok(()) } else { self.reserve(self.request(), bytes) }
    }

    /// The same for its answer.
    pub fn reserve_for_answer(&self, bytes: u64) -> Result<(), Overflow> {
        if bytes <= UNCOUNTED_BYTES { Ok(()) } else { self.reserve(self.answer(), bytes) }
    }

    /// Whether something large has just arrived, so that its next steps may be slow.
    pub fn is_slow(&self) -> bool {
        self.0.slow_steps.load(Relaxed) > 0
    }

    /// Counts one step of its work, and says whether that may be slow.
    pub fn take_slow_step(&self) -> bool {
        self.0.slow_steps.fetch_update(Relaxed, Relaxed, |steps| steps.checked_sub(1)).is_ok()
    }

    fn request(&self) -> &Direction {
        self.0.request.get_or_init(|| self.direction(&self.0.pools.0.requests))
    }

    fn answer(&self) -> &Direction {
        self.0.answer.get_or_init(|| self.direction(&self.0.pools.0.answers))
    }

    fn direction(&self, pool: &FairPool) -> Direction {
        let share = pool.share(self.0.caller.get().map_or("", |name| name));
        Direction { footprint: Mutex::new(share.reservation()), share }
    }

    fn reserve(&self, direction: &Direction, bytes: u64) -> Result<(), Overflow> {
        if bytes > self.0.limits.largest_footprint() {
            return Err(Overflow::Footprint(bytes));
        }
        let mut footprint = direction.footprint.lock();
        let bytes = bytes.max(footprint.amount());
        self.resize(&mut footprint, bytes)
    }

    fn resize(&self, reservation: &mut Reservation, bytes: u64) -> Result<(), Overflow> {
        let is_busy = reservation.share().in_use() > BUSY_BYTES;
        let large = if is_busy { UNCOUNTED_BYTES } else { LARGE_BYTES };
        if bytes / large > reservation.amount() / large {
            self.0.slow_steps.store(SLOW_STEPS, Relaxed);
        }
        reservation.resize(bytes, self.0.limits.total).then_some(()).ok_or(Overflow::Share)
    }
}
