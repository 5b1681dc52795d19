//! Starts the gateway's parts in order, and stops them in reverse.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;
use usher_policies::Inputs;

use crate::gateway::Gateway;
use crate::ledger::Ledger;
use crate::reload::{self, Reloader};
use crate::snapshot::Snapshot;
use crate::store::{Ownership, SqliteStore, StateFolder, Store};
use crate::{admin, edge};

/// `usher usage` owns the store for a moment when no gateway does.
const OWNERSHIP_WAIT: Duration = Duration::from_secs(2);
/// How long aborted calls get to tell their callers and settle.
const ABORT_WAIT: Duration = Duration::from_secs(2);

/// SIGTERM and SIGINT.
pub(crate) struct StopSignals([Signal; 2]);

impl StopSignals {
    pub(crate) fn listen() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub(crate) async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// A gateway that is serving.
pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    pub(crate) gateway: Arc<Gateway>,
    /// The listeners and their connections.
    serving: TaskTracker,
    background: JoinSet<()>,
    _ownership: Ownership,
}

impl Server {
    pub(crate) async fn start(path: &Path) -> anyhow::Result<Self> {
        let hangups = signal(SignalKind::hangup())?;
        let mut inputs = Inputs::default();
        let policy = usher_policies::load(path, &mut inputs)?;
        reload::log_warnings(&policy);
        let process = policy.process.clone();
        // Each call holds two sockets, and the usual soft limit is 1024.
        drop(rlimit::increase_nofile_limit(u64::MAX));

        // The file must exist before a link to it can be followed to its folder.
        let store: Arc<dyn Store> = Arc::new(SqliteStore::open(&process.storage)?);
        let state = StateFolder::beside(&process.storage);
        let ownership = own(&state, &process.storage).await?;
        let ledger = Ledger::recover(&state.journal(), Arc::clone(&store)).await?;
        let vectors_in = state.clone();
        let snapshot = spawn_blocking(move || Snapshot::build(policy, &vectors_in, None)).await??;
        let gateway = Arc::new(Gateway::new(snapshot, store, ledger).await?);

        // Bound last, so that an open port means a gateway that can answer.
        let listener = bind(process.listen, "listen")?;
        let admin_listener =
            process.admin_listen.map(|address| bind(address, "admin.listen")).transpose()?;
        let address = listener.local_addr()?;
        let admin_address = admin_listener.as_ref().map(TcpListener::local_addr).transpose()?;
        let serving = TaskTracker::new();
        serving.spawn(edge::serve(listener, Arc::clone(&gateway), serving.clone()));
        if let Some(listener) = admin_listener {
            serving.spawn(admin::serve(
                tokio::net::TcpListener::from_std(listener)?,
                Arc::clone(&gateway),
            ));
        }

        let mut background = JoinSet::new();
        let reloader = Reloader {
            gateway: Arc::clone(&gateway),
            path: path.to_owned(),
            inputs,
            process,
            state,
        };
        background.spawn(reloader.run(hangups));
        let shared = Arc::clone(&gateway);
        background.spawn(async move {
            tokio::join!(
                shared.ledger.keep_folding(),
                shared.keep_up_with_store(),
                shared.keep_key_sets_fresh()
            );
        });

        let version = &*gateway.snapshot().policy.version;
        tracing::info!(%address, admin = admin_address.map(|address| address.to_string()), version, "listening");
        Ok(Self { address, gateway, serving, background, _ownership: ownership })
    }

    /// Serves until a signal, then drains. A second signal cuts the drain short.
    pub(crate) async fn run(mut self, mut stop: StopSignals) -> anyhow::Result<()> {
        let has_failed = tokio::select! {
            () = stop.next() => false,
            // These tasks never end. Serving on without one would lose spend or ignore revocations.
            _ = self.background.join_next() => true,
        };
        tracing::info!("draining");
        self.gateway.draining.cancel();
        self.serving.close();
        tokio::select! {
            _ = timeout(self.gateway.snapshot().policy.edge.drain, self.serving.wait()) => {}
            () = stop.next() => {}
        }
        self.gateway.aborting.cancel();
        drop(timeout(ABORT_WAIT, self.serving.wait()).await);

        self.background.shutdown().await;
        self.gateway
            .ledger
            .flush()
            .await
            .context("the last records stay in the journal until the next start")?;
        anyhow::ensure!(!has_failed, "a background task crashed");
        tracing::info!("stopped");
        Ok(())
    }
}

async fn own(state: &StateFolder, storage: &Path) -> anyhow::Result<Ownership> {
    let deadline = Instant::now() + OWNERSHIP_WAIT;
    while Instant::now() < deadline {
        match state.try_own()? {
            Some(ownership) => return Ok(ownership),
            None => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
    bail!(
        "another usher is already serving from {}; two would each spend the whole budget",
        storage.display()
    )
}

fn bind(address: SocketAddr, key: &str) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address}, the policy's `{key}`"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}
