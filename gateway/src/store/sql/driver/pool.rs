//! A few connections that are opened as they are needed, and used on the blocking pool.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::{Access, Connection, Db, Server, sqlite};

const TURN_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(in crate::store::sql) enum Place {
    File {
        path: PathBuf,
        is_writable: bool,
    },
    /// With how long one statement may take.
    Server(Arc<Server>, Duration),
}

pub(in crate::store::sql) struct Pool {
    place: Place,
    idle: Mutex<Vec<Box<dyn Connection>>>,
    turns: Arc<Semaphore>,
}

impl Place {
    /// This blocks.
    pub(in crate::store::sql) fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(match self {
            Self::File { path, is_writable } => Box::new(sqlite::connect(path, *is_writable)?),
            Self::Server(server, patience) => Box::new(server.connect(*patience)?),
        })
    }
}

impl Pool {
    pub(in crate::store::sql) fn new(place: Place, size: usize) -> Arc<Self> {
        Arc::new(Self { place, idle: Mutex::default(), turns: Arc::new(Semaphore::new(size)) })
    }

    /// Once `work` has begun, it runs to its end even if this is cancelled.
    pub(in crate::store::sql) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        access: Access,
        work: impl FnOnce(Db<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = timeout(TURN_WAIT, Arc::clone(&self.turns).acquire_owned()).await;
        let (turn, pool) = (turn.context("every connection is busy")??, Arc::clone(self));
        spawn_blocking(move || {
            let idle = std::iter::from_fn(|| pool.idle.lock().pop()).find(|one| one.is_reusable());
            let connection = idle.map_or_else(|| pool.place.connect(), Ok)?;
            let result = connection.transact(access, work);
            if connection.is_reusable() {
                pool.idle.lock().push(connection);
            }
            drop(turn);
            result
        })
        .await?
    }
}

impl dyn Connection {
    pub(in crate::store::sql) fn transact<T>(
        &self,
        access: Access,
        work: impl FnOnce(Db<'_>) -> Result<T>,
    ) -> Result<T> {
        if matches!(access, Access::Look) {
            return work(self);
        }
        self.begin(access)?;
        let result = work(self).and_then(|done| self.script("COMMIT").map(|()| done));
        result.inspect_err(|_| drop(self.script("ROLLBACK")))
    }
}
