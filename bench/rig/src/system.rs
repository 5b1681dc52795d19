//! Threads and time, as the agent and the load both use them.

/// Thousands of connections must fit in memory.
pub(crate) fn small_thread() -> std::thread::Builder {
    std::thread::Builder::new().stack_size(128 << 10)
}

/// A clock that the agent and the load share.
pub(crate) fn now_us() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}
