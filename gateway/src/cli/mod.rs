//! The command line.

mod cases;
mod check;
mod close_calls;
mod eval;
pub(crate) mod init;
mod keys;
pub(crate) mod output;
pub(crate) mod route;
pub(crate) mod usage;

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Parser, Subcommand};
use usher_policies::file::PolicyFile;
use usher_policies::{Inputs, Policy};

use self::output::say;
use crate::gateway::STORE_POLL_INTERVAL;
use crate::ledger::Ledger;
use crate::server::{Server, StopSignals};
use crate::snapshot::Snapshot;
use crate::store::{SqliteStore, StateFolder, Store};
use crate::{demo, logging};

/// One endpoint in front of a team's AI agents: it authenticates, routes, limits and accounts.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// The policy file
    #[arg(
        short,
        long,
        global = true,
        value_name = "FILE",
        default_value = "usher.yaml",
        env = "USHER_CONFIG"
    )]
    config: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a gateway with three sample agents, and show it at work
    Demo(demo::Options),
    /// Write a starter policy, and fresh keys beside it
    Init,
    /// Check the policy and its model, and show the limits in force
    Check,
    /// Run the gateway
    Serve {
        /// The number of I/O threads [default: one for each core]
        #[arg(long, value_name = "N")]
        threads: Option<NonZeroU16>,
    },
    /// Explain where a text would be routed, without calling any agent
    Route(route::Options),
    /// Measure routing on labelled cases, and recommend settings
    Eval(eval::Options),
    /// Report usage and cost, or correct a wrong charge
    Usage(usage::Options),
    /// Create, list and revoke API keys
    #[command(subcommand)]
    Keys(keys::Command),
    /// Print the policy's JSON Schema
    Schema,
}

pub(crate) fn run() -> anyhow::Result<()> {
    let Cli { config, command } = Cli::parse();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let _logs = match command {
        Command::Serve { threads } => {
            threads.map(|threads| runtime.worker_threads(threads.get().into()));
            Some(logging::for_machines()?)
        }
        _ => {
            logging::for_people();
            None
        }
    };
    let runtime = runtime.enable_all().thread_name("io").build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Demo(options) => demo::run(options).await,
            Command::Init => init::run(&config),
            Command::Check => check::run(&config).await,
            Command::Serve { .. } => serve(&config).await,
            Command::Route(options) => route::run(&config, options).await,
            Command::Eval(options) => eval::run(&config, options).await,
            Command::Usage(options) => usage::run(&config, options).await,
            Command::Keys(command) => keys::run(&config, command).await,
            Command::Schema => say!("{:#}", PolicyFile::schema()),
        }
    });
    // A download or an index build that a signal interrupted is not waited for.
    runtime.shutdown_background();
    result
}

async fn serve(config: &Path) -> anyhow::Result<()> {
    let mut stop = StopSignals::listen()?;
    let server = tokio::select! {
        server = Server::start(config) => server?,
        () = stop.next() => return Ok(()),
    };
    server.run(stop).await
}

fn load_policy(config: &Path) -> anyhow::Result<Policy> {
    Ok(usher_policies::load(config, &mut Inputs::default())?)
}

/// The policy with its router, exactly as a gateway would build it.
async fn load_snapshot(config: &Path) -> anyhow::Result<Snapshot> {
    let policy = load_policy(config)?;
    let state = StateFolder::beside(&policy.process.storage);
    let snapshot =
        tokio::task::spawn_blocking(move || Snapshot::build(policy, &state, None)).await??;
    anyhow::ensure!(
        !snapshot.router.lacks_index(),
        "the triggers cannot be embedded while the embeddings endpoint is failing"
    );
    Ok(snapshot)
}

/// The store, as a command sees it.
struct OpenStore {
    store: Arc<dyn Store>,
    has_gateway: bool,
}

impl OpenStore {
    /// If no gateway is running, this first folds in what the last one left in its journal.
    async fn at(storage: &Path) -> anyhow::Result<Self> {
        let store: Arc<dyn Store> = Arc::new(SqliteStore::open(storage)?);
        let state = StateFolder::beside(storage);
        let ownership = state.try_own()?;
        if ownership.is_some() {
            Ledger::recover(&state.journal(), Arc::clone(&store)).await?;
        }
        Ok(Self { store, has_gateway: ownership.is_none() })
    }

    /// Gives a running gateway time to store its latest calls, or to notice a change.
    async fn let_gateway_catch_up(&self) {
        if self.has_gateway {
            tokio::time::sleep(2 * STORE_POLL_INTERVAL).await;
        }
    }
}
