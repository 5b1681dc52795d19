//! Connections that are waiting for their next call.
//!
//! pingora's pool starts a task and a timer for each, and asks the kernel for its address when it is
//! taken again. This one only looks at what the runtime already knows.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::time::Instant;

use futures_util::FutureExt;
use parking_lot::Mutex;
use pingora_core::protocols::Stream;
use tokio::io::AsyncReadExt;
use tokio::task::unconstrained;

use super::client::POOL_IDLE_TIME;

const MAX_IDLE: usize = 1024;

/// What two calls must share to share a connection.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Destination {
    pub(super) address: SocketAddr,
    /// Set with TLS. The address may be a proxy's, and so says nothing of the port.
    pub(super) tls_authority: Option<String>,
    /// Agents that trust differently must not.
    pub(super) certificates: Option<u64>,
}

#[derive(Default)]
pub(super) struct IdleConnections(Mutex<Idle>);

#[derive(Default)]
struct Idle {
    /// Oldest first, each with the time at which it is given up.
    streams: HashMap<Destination, VecDeque<(Stream, Instant)>>,
    count: usize,
}

/// An idle connection that has anything to read has been closed, or is out of step.
fn is_quiet(stream: &mut Stream) -> bool {
    unconstrained(stream.read(&mut [0])).now_or_never().is_none()
}

impl IdleConnections {
    /// The one that was used last.
    pub(super) fn take(&self, destination: &Destination) -> Option<Stream> {
        loop {
            let (mut stream, until) = {
                let idle = &mut *self.0.lock();
                idle.streams.get_mut(destination)?.pop_back().inspect(|_| idle.count -= 1)?
            };
            if Instant::now() < until && is_quiet(&mut stream) {
                return Some(stream);
            }
        }
    }

    pub(super) fn put(&self, destination: Destination, stream: Stream) {
        let (until, idle) = (Instant::now() + POOL_IDLE_TIME, &mut *self.0.lock());
        if idle.count < MAX_IDLE {
            idle.count += 1;
            idle.streams.entry(destination).or_default().push_back((stream, until));
        }
    }

    pub(super) fn close_expired(&self) {
        // They are closed after the lock is let go.
        let (now, mut expired) = (Instant::now(), Vec::new());
        let idle = &mut *self.0.lock();
        idle.streams.retain(|_, streams| {
            expired.extend(streams.drain(..streams.partition_point(|(_, until)| *until <= now)));
            !streams.is_empty()
        });
        idle.count -= expired.len();
    }
}
