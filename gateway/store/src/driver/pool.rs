//! A few connections that are opened as they are needed, and used on the blocking pool.

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::{Access, Connection, Db, Server, sqlite};

const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(30);

type Job = Box<dyn FnOnce(Db<'_>) -> Result<Output> + Send>;
type Output = Box<dyn Any + Send>;

#[derive(Clone)]
pub(crate) enum Location {
    File {
        path: PathBuf,
        is_writable: bool,
    },
    /// With how long one statement may take.
    Server(Arc<Server>, Duration),
}

pub(crate) struct Pool {
    location: Location,
    idle: Mutex<Vec<Box<dyn Connection>>>,
    permits: Arc<Semaphore>,
}

impl Location {
    /// This blocks.
    pub(crate) fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(match self {
            Self::File { path, is_writable } => Box::new(sqlite::connect(path, *is_writable)?),
            Self::Server(server, statement_timeout) => {
                Box::new(server.connect(*statement_timeout)?)
            }
        })
    }
}

impl Pool {
    pub(crate) fn new(location: Location, size: usize) -> Arc<Self> {
        Arc::new(Self { location, idle: Mutex::default(), permits: Arc::new(Semaphore::new(size)) })
    }

    /// Once `work` has begun, it runs to its end even if this is cancelled.
    pub(crate) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        access: Access,
        work: impl FnOnce(Db<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let job: Job = Box::new(|db| Ok(Box::new(work(db)?)));
        let output = self.run_job(access, job).await?;
        Ok(*output.downcast().ok().context("a query's result has the wrong type")?)
    }

    /// Not generic, so that tokio's task code is compiled once instead of once for each query.
    fn run_job(self: &Arc<Self>, access: Access, job: Job) -> BoxFuture<'static, Result<Output>> {
        let pool = Arc::clone(self);
        Box::pin(async move {
            let permit = timeout(ACQUIRE_TIMEOUT, Arc::clone(&pool.permits).acquire_owned()).await;
            let permit = permit.context("every connection is busy")??;
            spawn_blocking(move || {
                let idle =
                    std::iter::from_fn(|| pool.idle.lock().pop()).find(|one| one.is_reusable());
                let connection = idle.map_or_else(|| pool.location.connect(), Ok)?;
                let result = connection.transact(access, job);
                if connection.is_reusable() {
                    pool.idle.lock().push(connection);
                }
                drop(permit);
                result
            })
            .await?
        })
    }
}

impl dyn Connection {
    pub(crate) fn transact<T>(
        &self,
        access: Access,
        work: impl FnOnce(Db<'_>) -> Result<T>,
    ) -> Result<T> {
        if matches!(access, Access::Autocommit) {
            return work(self);
        }
        self.begin(access)?;
        let result = work(self).and_then(|done| self.script("COMMIT").map(|()| done));
        result.inspect_err(|_| drop(self.script("ROLLBACK")))
    }
}
