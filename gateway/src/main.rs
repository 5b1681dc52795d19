//! Usher: one endpoint in front of a team's AI agents.

mod admin;
mod auth;
mod choices;
mod cli;
mod demo;
mod edge;
mod gateway;
mod ledger;
mod logging;
mod path;
mod reload;
mod server;
mod snapshot;
mod store;

use std::io::{self, Write};
use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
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
