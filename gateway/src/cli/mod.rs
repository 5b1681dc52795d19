//! The command line.

mod audit;
mod calls;
mod cases;
mod check;
mod close_calls;
mod consultant;
mod copy;
mod demo;
mod eval;
mod forget;
pub(crate) mod init;
mod judge_trial;
mod keys;
pub(crate) mod output;
mod pins;
mod replay;
mod replicas;
mod restore;
mod route;
mod store;
mod suggest;
pub(crate) mod usage;
mod verdicts;

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{CommandFactory, Parser, Subcommand};
use usher_fleet::HealthChecker;
use usher_pipeline::{Snapshot, Sources};
use usher_policies::file::PolicyFile;
use usher_policies::{Inputs, Policy};
use usher_store::StateFolder;

use self::output::say;
use self::store::OpenStore;
use crate::logging;
use crate::server::{Server, StopSignals};

const CLOSE_WAIT: std::time::Duration = std::time::Duration::from_secs(3);

/// Who the audit log says ran a command.
const ACTOR: &str = "cli";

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
    Init {
        /// Your agents. Each is asked what it speaks: OpenAI chat, Anthropic's Messages, A2A, MCP or OpenAPI
        #[arg(value_name = "[NAME=]URL")]
        agents: Vec<init::GivenAgent>,
    },
    /// Check the policy and its model, and show the limits in force
    Check {
        /// Also try each agent, with requests that cost nothing
        #[arg(long)]
        connect: bool,
        /// Also fail if an agent's schemas have changed incompatibly from those in FILE, or else in the store
        #[arg(long, value_name = "FILE")]
        contracts: Option<Option<PathBuf>>,
    },
    /// Run the gateway
    Serve {
        /// The number of I/O threads [default: one for each core]
        #[arg(long, value_name = "N")]
        threads: Option<NonZeroU16>,
        /// Take the policy from its file alone: refuse edits through the admin API, and always start with the file
        #[arg(long, env = "USHER_READ_ONLY_POLICY")]
        read_only_policy: bool,
    },
    /// Explain where a text would be routed, without calling any agent
    Route(route::Options),
    /// Measure routing on labelled cases, and recommend settings
    Eval(eval::Options),
    /// Store labelled cases as verdicts, which routing then follows
    Learn(verdicts::LearnOptions),
    /// List, accept and roll back what routing has learned
    #[command(subcommand)]
    Verdicts(verdicts::Command),
    /// Have an agent draft triggers and lookalikes, and print those that add something as a diff
    Suggest(suggest::Options),
    /// Report usage and cost, or correct a wrong charge
    Usage(usage::Options),
    /// Create, list and revoke API keys
    #[command(subcommand)]
    Keys(keys::Command),
    /// Show, approve and export the changes to agents' tools and cards
    #[command(subcommand)]
    Pins(pins::Command),
    /// Erase an end user's text, tokens and verdicts, and keep the sums
    Forget(forget::Options),
    /// Show what a proposed policy would do with recorded requests, without calling any agent
    Replay(replay::Options),
    /// List the audit log, or check that nobody has altered it
    #[command(subcommand)]
    Audit(audit::Command),
    /// List the replicas and their leases, or release a dead one
    Replicas(replicas::Options),
    /// Write a consistent copy of the store, also while the gateway serves
    Backup {
        /// The SQLite file to create
        file: PathBuf,
    },
    /// Replace the store with a backup, so that nothing runs twice and no revoked key returns
    Restore {
        /// The file that `usher backup` wrote
        file: PathBuf,
    },
    /// Copy a SQLite store into an empty PostgreSQL database
    Migrate(copy::Migration),
    /// Print the policy's JSON Schema
    Schema,
    /// Print a script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
}

pub(crate) fn run() -> anyhow::Result<()> {
    let Cli { config, command } = Cli::parse();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let _logs = match command {
        Command::Serve { threads, .. } => {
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
            Command::Init { agents } => init::run(&config, &agents).await,
            Command::Check { connect, contracts } => check::run(&config, connect, contracts).await,
            Command::Serve { read_only_policy, .. } => serve(&config, read_only_policy).await,
            Command::Route(options) => route::run(&config, options).await,
            Command::Eval(options) => eval::run(&config, options).await,
            Command::Learn(options) => verdicts::learn(&config, options).await,
            Command::Verdicts(command) => verdicts::run(&config, command).await,
            Command::Suggest(options) => suggest::run(&config, options).await,
            Command::Usage(options) => usage::run(&config, options).await,
            Command::Keys(command) => keys::run(&config, command).await,
            Command::Pins(command) => pins::run(&config, command).await,
            Command::Forget(options) => forget::run(&config, options).await,
            Command::Replay(options) => replay::run(&config, options).await,
            Command::Audit(command) => audit::run(&config, command).await,
            Command::Replicas(options) => replicas::run(&config, options).await,
            Command::Backup { file } => copy::back_up(&config, &file).await,
            Command::Restore { file } => restore::run(&config, &file).await,
            Command::Migrate(migration) => copy::migrate(&config, migration).await,
            Command::Schema => say!("{:#}", PolicyFile::schema()),
            Command::Completions { shell } => print_completions(shell),
        }
    });
    // A download or an index build that a signal interrupted is not waited for.
    runtime.shutdown_background();
    result
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "usher", &mut script);
    say!("{}", String::from_utf8(script)?.trim_end())
}

async fn serve(config: &Path, is_policy_read_only: bool) -> anyhow::Result<()> {
    let mut stop = StopSignals::listen()?;
    let server = tokio::select! {
        server = Server::start(config, is_policy_read_only) => server?,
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
    let state = StateFolder::of(&policy.storage());
    build_snapshot(policy, state, None).await
}

async fn build_snapshot(
    policy: Policy,
    state: StateFolder,
    previous: Option<Arc<Snapshot>>,
) -> anyhow::Result<Snapshot> {
    let asks = policy.agents.iter().any(|agent| agent.protocol.describes_itself());
    let health_checker = asks.then(|| HealthChecker::new(&state)).transpose()?;
    let build = move || {
        let sources = Sources {
            state: &state,
            previous: previous.as_deref(),
            health_checker: health_checker.as_ref(),
            spend: None,
        };
        Snapshot::build_for_command(Arc::new(policy), sources)
    };
    let snapshot = tokio::task::spawn_blocking(build).await??;
    // A command calls no agent, and must leave no child process behind.
    drop(tokio::time::timeout(CLOSE_WAIT, snapshot.close()).await);
    Ok(snapshot)
}
