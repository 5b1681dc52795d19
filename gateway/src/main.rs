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
mod housekeeping;
mod keys;
mod ledger;
mod logging;
mod notes;
mod path;
mod replay;
mod report;
mod requests;
mod sealer;
mod server;
mod snapshot;
mod store;
mod tasks;
mod telemetry;
mod webhook;
mod workflow;

use std::io::{self, Write};
use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // Every HTTPS client needs this. It fails only if a provider is installed already.
    #[expect(deprecated, reason = "ring builds with a C compiler alone, and pingora uses it too")]
    drop(rustls::crypto::ring::default_provider().install_default());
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
