//! Sends chat requests for a bounded time, and waits for every reply.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::http::Connection;
use crate::system::{now_us, small_thread};

const PATIENCE: Duration = Duration::from_secs(60);
const SIP_PAUSE: Duration = Duration::from_millis(25);

#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(long)]
    port: u16,
    /// JSON lines of `path`, `headers` and `body`, sent in turn. `{n}` in a body is never the same twice
    #[arg(long)]
    requests: PathBuf,
    #[arg(long, default_value_t = 16)]
    connections: u32,
    #[arg(long)]
    seconds: f64,
    /// Requests a second in all [default: each connection sends its next at once]
    #[arg(long)]
    rate: Option<f64>,
    #[arg(long, value_enum, default_value = "read")]
    manner: Manner,
}

/// What is done with a reply.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Manner {
    Read,
    /// Pause after each piece
    Sip,
    /// Hang up after the first piece
    Leave,
    /// Keep it open after the first piece, until the time is up
    Hold,
}

#[derive(Deserialize)]
struct Request {
    path: String,
    headers: BTreeMap<String, String>,
    body: String,
}

/// In microseconds.
#[derive(Default)]
struct Tally {
    /// By status, or `cut`.
    latencies: BTreeMap<String, Vec<u64>>,
    event_delays: Vec<u64>,
}

struct Load<'a> {
    options: &'a Options,
    requests: Vec<Request>,
    sent: AtomicUsize,
    start: Instant,
    end: Instant,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let text = std::fs::read_to_string(&options.requests)?;
    let requests = text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let (start, sent) = (Instant::now(), AtomicUsize::new(0));
    let load = &Load {
        options,
        requests,
        sent,
        start,
        end: start + Duration::from_secs_f64(options.seconds),
    };
    let mut all = Tally::default();
    thread::scope(|scope| {
        let spawn = |number| small_thread().spawn_scoped(scope, move || load.drive(number));
        for worker in (0..options.connections).map(spawn).collect::<Result<Vec<_>, _>>()? {
            let tally = worker.join().map_err(|_| anyhow!("a connection's thread crashed"))?;
            all.event_delays.extend(tally.event_delays);
            for (status, latencies) in tally.latencies {
                all.latencies.entry(status).or_default().extend(latencies);
            }
        }
        anyhow::Ok(())
    })?;
    let replies: Value =
        all.latencies.into_iter().map(|(status, all)| (status, summary(all))).collect();
    println!("{}", json!({"replies": replies, "events": summary(all.event_delays)}));
    Ok(())
}

fn summary(mut times: Vec<u64>) -> Value {
    times.sort_unstable();
    let at = |percent| times.get(times.len() * percent / 100).copied().unwrap_or(0);
    json!({"count": times.len(), "p50_us": at(50), "p99_us": at(99)})
}

impl Load<'_> {
    fn drive(&self, number: u32) -> Tally {
        let (mut tally, mut connection) = (Tally::default(), None);
        for turn in (number..).step_by(self.options.connections as usize) {
            let by_rate = |rate| self.start + Duration::from_secs_f64(f64::from(turn) / rate);
            let due = self.options.rate.map_or_else(Instant::now, by_rate);
            if due.max(Instant::now()) >= self.end {
                break;
            }
            // A request that a slow reply has made late counts from when it was due.
            let began = due.checked_duration_since(Instant::now()).map_or(due, |early| {
                sleep(early);
                Instant::now()
            });
            let status = self.exchange(&mut connection, &mut tally.event_delays);
            let latencies = tally.latencies.entry(status.unwrap_or_else(|_| "cut".to_owned()));
            latencies.or_default().push(began.elapsed().as_micros() as u64);
            if self.options.manner == Manner::Hold {
                sleep(self.end.saturating_duration_since(Instant::now()));
            }
        }
        tally
    }

    fn next_request(&self) -> String {
        let number = self.sent.fetch_add(1, Relaxed);
        let Request { path, headers, body } = &self.requests[number % self.requests.len()];
        let body = body.replace("{n}", &format!("{} {number}", std::process::id()));
        let headers: String =
            headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!(
            "POST {path} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json\r\n"
        );
        format!("{head}{headers}content-length: {}\r\n\r\n{body}", body.len())
    }

    /// Returns the reply's status.
    fn exchange(
        &self,
        kept: &mut Option<Connection>,
        event_delays: &mut Vec<u64>,
    ) -> Result<String> {
        let connect = || {
            let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.options.port))?;
            socket.set_read_timeout(Some(PATIENCE))?;
            Connection::new(socket)
        };
        let (mut connection, manner) = (kept.take().map_or_else(connect, Ok)?, self.options.manner);
        connection.0.get_mut().write_all(self.next_request().as_bytes())?;
        let head = connection.head()?;
        connection.body(&head, |piece| {
            let stamps = str::from_utf8(piece).unwrap_or_default().split(r#""sent_us":"#).skip(1);
            let stamps = stamps.filter_map(|rest| rest.get(..16)?.parse().ok());
            event_delays.extend(stamps.map(|sent| now_us().saturating_sub(sent)));
            sleep(if manner == Manner::Sip { SIP_PAUSE } else { Duration::ZERO });
            matches!(manner, Manner::Read | Manner::Sip)
        })?;
        *kept = Some(connection).filter(|_| manner != Manner::Leave && !head.is_last);
        Ok(head.subject)
    }
}
