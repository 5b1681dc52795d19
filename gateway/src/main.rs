//! Usher: one endpoint in front of a team's AI agents.

mod alerts;
mod cli;
mod handover;
mod housekeeping;
mod logging;
mod server;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // Every HTTPS client needs this. It fails only if a provider is installed already.
    drop(Arc::unwrap_or_clone(usher_policies::backend::tls::provider()).install_default());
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
