//! The agent and the load that the benchmarks put around a gateway, on loopback only.
//!
//! Each connection has a thread and a blocking socket. An async runtime's timers are a millisecond
//! coarse, which is the whole of what is being measured.

mod agent;
mod embed;
mod http;
mod load;
mod peers;
mod system;

use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Serve OpenAI chat, and the other protocols
    Agent(agent::Options),
    /// Send requests, and print their statuses and latencies as JSON
    Load(load::Options),
    /// Answer each line of standard input with its vector from the builtin encoder
    Embed { model: String },
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Agent(options) => agent::serve(&options),
        Command::Load(options) => load::run(&options),
        Command::Embed { model } => embed::run(&model),
    }
}
