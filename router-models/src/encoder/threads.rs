//! The threads that encoders run on.

use std::cell::Cell;
use std::num::NonZero;
use std::thread;

use super::EncoderError;

thread_local! {
    static YIELDS: Cell<bool> = const { Cell::new(false) };
}

/// Makes [`yield_now`] take effect on this thread, which shares its cores with a server.
pub(crate) fn enable_yielding() {
    YIELDS.set(true);
}

/// Lets any thread that is waiting for this core run first. A decision calls this about every
/// 0.1 ms. Otherwise the scheduler would keep a request waiting for several milliseconds, even
/// with the encoder at a low priority.
pub(crate) fn yield_now() {
    if YIELDS.get() {
        thread::yield_now();
    }
}

pub(crate) fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

/// The matrix kernels spread over whichever rayon pool they run in. Sentences are too short to
/// gain from that, so each worker is a pool of one thread.
pub(crate) fn single_thread_pool() -> Result<rayon::ThreadPool, EncoderError> {
    let builder = rayon::ThreadPoolBuilder::new().num_threads(1).thread_name(|_| "encoder".into());
    builder.build().map_err(|error| EncoderError::Failed(format!("cannot start a thread: {error}")))
}
