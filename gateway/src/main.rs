//! Usher: one endpoint in front of a team's AI agents.

mod admin;
mod audit;
mod auth;
mod changes;
mod choices;
mod cli;
mod demo;
mod edge;
mod fleet;
mod front;
mod gateway;
mod handover;
mod housekeeping;
mod keys;
mod ledger;
mod logging;
mod notes;
mod owner;
mod path;
mod rates;
mod replay;
mod replicas;
mod report;
mod requests;
mod sealer;
mod server;
mod snapshot;
mod store;
mod tasks;
mod telemetry;
mod transport;
mod weak_map;
mod webhook;
mod workflow;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // Every HTTPS client needs this. It fails only if a provider is installed already.
    drop(Arc::unwrap_or_clone(usher_agents::http::tls::provider()).install_default());
    let Err(error) = cli::run() else { return ExitCode::SUCCESS };
    // A reader such as `head` that has seen enough is no failure.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    drop(writeln!(io::stderr(), "error: {error:#}"));
    ExitCode::FAILURE
}
