//! `usher demo`: a real gateway in a temporary folder, with sample agents behind it.

mod a2a;
mod calculator;
mod clock;
mod manual;
mod mcp;
mod openai;
mod tour;

use std::net::{Ipv4Addr, TcpListener};

use anyhow::Context;
use jiff::tz::TimeZone;
use tokio::task::JoinSet;
use usher_ledger::report::{Dimension, Report, Selection};
use usher_policies::Window;
use usher_store::new_key;

use self::tour::{Tour, request};
use crate::cli::init::create;
use crate::cli::output::say;
use crate::cli::usage::report_table;
use crate::server::{Server, StopSignals};

const USUAL_PORTS: [u16; 2] = [8080, 8081];

const SAMPLES: [&str; 6] = [
    "What's 17.5 * (3 + 9)?",
    "Convert 26.2 miles into kilometres",
    "What's the time in Tokyo right now?",
    "Is it still morning over in Chicago?",
    "How can I give my team a budget?",
    "Does SIGTERM drain calls in flight?",
];

/// What a second caller asks, unseen, so that the dashboard has more to compare and to review.
const BACKGROUND: [&str; 8] = [
    "What is 8% of 1250?",
    "How many pounds is 12 kilograms?",
    "What time is it in Sydney?",
    "How do I revoke a key?",
    "How does the audit log work?",
    "What is 2^20?",
    "Can I cap the tokens that one user spends?",
    "Where do the traces go?",
];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The port to listen on [default: 8080, or a free one if that is taken]
    #[arg(long)]
    port: Option<u16>,
}

pub(crate) async fn run(options: Options) -> anyhow::Result<()> {
    let mut stop = StopSignals::listen()?;
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let agents_address = listener.local_addr()?;
    let mut agents = JoinSet::new();
    agents.spawn(
        axum::serve(listener, openai::routes().merge(a2a::routes()).merge(mcp::routes()))
            .into_future(),
    );

    let [port, admin_port] = USUAL_PORTS
        .map(|usual| TcpListener::bind((Ipv4Addr::LOCALHOST, usual)).map_or(0, |_| usual));
    // A chosen port is a sign of other demos nearby, or is the dashboard's usual one.
    let (port, admin_port) = options.port.map_or((port, admin_port), |port| (port, 0));
    let (key, second_key, admin_key) = (new_key()?, new_key()?, new_key()?);
    let folder = tempfile::Builder::new().prefix("usher-demo-").tempdir()?;
    let policy = folder.path().join("usher.yaml");
    let variables = format!(
        "DEMO_LISTEN=127.0.0.1:{port}\nDEMO_AGENTS=http://{agents_address}\nDEMO_KEY={key}\n\
         DEMO_HELP_DESK_KEY={second_key}\nDEMO_ADMIN_LISTEN=127.0.0.1:{admin_port}\nDEMO_ADMIN_KEY={admin_key}\n"
    );
    create(&folder.path().join("usher.env"), &variables, 0o600)?;
    create(&policy, include_str!("policy.yaml"), 0o666)?;

    say!(
        "Starting Usher with three sample agents: one for each of OpenAI chat, A2A and MCP.\n\
         The first run downloads a 90 MB model.\n"
    )?;
    let server = tokio::select! {
        server = Server::start(&policy, false) => server?,
        () = stop.next() => return Ok(()),
    };
    let url = format!("http://{}/v1/chat/completions", server.address);
    let client = reqwest::Client::builder().no_proxy().build()?;
    let tour = Tour {
        services: &server.services,
        client: client.clone(),
        url: format!("http://{}/v1", server.address),
        key: &key,
    };
    for text in SAMPLES {
        tour.show_route(text).await?;
    }

    server.services.ledger.flush().await?;
    let selection = Selection { window: Window::FOREVER, zone: TimeZone::UTC, filters: Vec::new() };
    let report = Report::build(&server.services.store, &[Dimension::Agent], selection).await?;
    for text in BACKGROUND {
        client
            .post(&url)
            .bearer_auth(&second_key)
            .json(&request("auto", text))
            .send()
            .await?
            .bytes()
            .await?;
    }
    say!("What each agent cost, at example prices:\n\n{}\n", report_table(&report))?;
    tour.show_guard().await?;
    tour.show_approval().await?;
    tour.show_learning().await?;
    say!("Try it yourself:\n")?;
    let body = request("auto", "What time is it in Paris?");
    say!(
        "curl -i {url} -H 'Authorization: Bearer {key}' -H 'Content-Type: application/json' -d '{body}'\n"
    )?;
    say!(
        "With the same key, A2A clients use http://{0}/a2a and MCP clients http://{0}/mcp.\n",
        server.address
    )?;
    let admin = server.admin_address.context("the demo has no admin listener")?;
    // A browser never sends the part after `#`, and the dashboard takes it out of the address.
    say!(
        "See the costs, the requests and the policy in the dashboard:\n\nhttp://{admin}/#key={admin_key}\n"
    )?;
    say!("The policy is {}. Edits take effect at once.", policy.display())?;
    say!("Serving on http://{} until Ctrl-C.", server.address)?;
    server.run(stop).await
}
