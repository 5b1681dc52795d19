//! `usher replicas`.

use std::path::Path;

use usher_pipeline::replicas::listing;
use usher_pipeline::replicas::listing::{ListedLease, ListedReplica, WrittenOff};

use super::output::{say, table};
use super::{ACTOR, OpenStore};

/// More would make a row too long to read.
const SHOWN_LEASES: usize = 3;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(super) struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// End the leases of a dead replica whose journal is lost. Make sure first that its process has ended
    Release {
        /// The id that `usher replicas` shows
        id: String,
    },
}

pub(super) async fn run(config: &Path, options: Options) -> anyhow::Result<()> {
    let opened = OpenStore::of(config).await?;
    if let Some(Command::Release { id }) = options.command {
        listing::release(&opened.store, &opened.audit().await?, ACTOR, &id).await?;
        return say!("Released {id}.");
    }
    let list = listing::list(&opened.store).await?;
    if options.json {
        return say!("{}", serde_json::to_string_pretty(&list)?);
    }
    if list.replicas.is_empty() && list.written_off.is_empty() {
        return say!("No replica is sharing this store.");
    }
    let heads = ["Id", "State", "Host", "Version", "Last seen", "Leases"];
    let written_off = list.written_off.into_iter().map(|WrittenOff { id, leases }| {
        [id, "written off".to_owned(), String::new(), String::new(), String::new(), shown(&leases)]
            .into()
    });
    say!("{}", table(&heads, list.replicas.into_iter().map(row).chain(written_off)))
}

fn row(replica: ListedReplica) -> Vec<String> {
    let ListedReplica { id, host, version, state, last_seen, leases } = replica;
    vec![id, state.name().to_owned(), host, version, format!("{last_seen:.0}"), shown(&leases)]
}

fn shown(leases: &[ListedLease]) -> String {
    let show = |ListedLease { scope, name, tokens, usd }: &ListedLease| {
        format!("{}: ${usd}, {tokens} tokens", format!("{scope} {name}").trim_end())
    };
    let mut shown: Vec<_> = leases.iter().take(SHOWN_LEASES).map(show).collect();
    shown.extend((leases.len() > SHOWN_LEASES).then(|| "more".to_owned()));
    shown.join("; ")
}
