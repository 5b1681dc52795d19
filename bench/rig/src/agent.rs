//! An agent whose manner is the first segment of the path.
//!
//! | Manner | |
//! |---|---|
//! | `quick` | Answers at once, or streams 80 events 2 ms apart |
//! | `slow` | Takes 100 ms first |
//! | `held` | Streams one event, and waits for its caller to leave |
//! | `wordy` | Streams 4 MB with no pause |
//! | `faulty` | In turn answers, refuses, hangs up at once, and hangs up halfway |
//! | `anthropic`, `responses`, `vectors`, `a2a`, `mcp`, `json` | Answers at once in that protocol |

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::http::Connection;
use crate::peers;
use crate::system::{now_us, small_thread};

const EVENTS: usize = 80;
const EVENT_GAP: Duration = Duration::from_millis(2);
const THINKING: Duration = Duration::from_millis(100);
const USAGE: &str = r#""usage":{"prompt_tokens":240,"completion_tokens":80,"total_tokens":320}"#;
const NAMES: &str = r#""id":"chatcmpl-bench","created":1,"model":"bench""#;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(long)]
    port: u16,
    /// Print the request id of each call
    #[arg(long)]
    list: bool,
}

pub(crate) fn serve(options: &Options) -> Result<()> {
    let lists = options.list;
    for socket in TcpListener::bind((Ipv4Addr::LOCALHOST, options.port))?.incoming() {
        let socket = socket?;
        // Every connection ends in an error: its peer's leaving, or a fault that was asked for.
        small_thread().spawn(move || drop(converse(socket, lists)))?;
    }
    Ok(())
}

fn converse(socket: TcpStream, lists: bool) -> Result<()> {
    static FAULTS: AtomicU64 = AtomicU64::new(0);
    let mut connection = Connection::new(socket)?;
    loop {
        let (head, mut streams) = (connection.head()?, false);
        let is_rpc = ["/a2a", "/mcp"].iter().any(|path| head.subject.starts_with(path));
        let mut body = Vec::new();
        connection.body(&head, |piece| {
            body.extend_from_slice(if is_rpc { piece } else { &[] });
            let asks = |text: &str| {
                [r#""stream":true"#, r#""stream": true"#].iter().any(|field| text.contains(field))
            };
            streams |= str::from_utf8(piece).is_ok_and(asks);
            true
        })?;
        if lists && !head.request_id.is_empty() {
            println!("{}", head.request_id);
        }
        let (socket, manner) = (connection.0.get_mut(), head.subject.split('/').nth(1));
        if let Some((status, json)) = peers::answer(manner.unwrap_or_default(), &body) {
            reply(socket, status, &json)?;
            continue;
        }
        let fault = (manner == Some("faulty")).then(|| FAULTS.fetch_add(1, Relaxed) % 4);
        match (manner.unwrap_or_default(), fault) {
            (_, Some(1)) => reply(socket, "500 Internal Server Error", r#"{"error":"a fault"}"#)?,
            (_, Some(2)) => bail!("a fault"),
            (_, Some(3)) => return start_stream(socket),
            ("held", _) => {
                start_stream(socket)?;
                return Ok(socket.read_exact(&mut [0])?);
            }
            ("wordy", _) => stream(socket, &"word ".repeat(10_000), Duration::ZERO)?,
            _ if streams => stream(socket, "word ", EVENT_GAP)?,
            (manner, _) => {
                sleep(if manner == "slow" { THINKING } else { Duration::ZERO });
                answer(socket)?;
            }
        }
    }
}

fn reply(socket: &mut TcpStream, status: &str, json: &str) -> Result<()> {
    let head = format!("HTTP/1.1 {status}\r\ncontent-type: application/json\r\n");
    Ok(socket
        .write_all(format!("{head}content-length: {}\r\n\r\n{json}", json.len()).as_bytes())?)
}

fn answer(socket: &mut TcpStream) -> Result<()> {
    let message = format!(r#"{{"role":"assistant","content":"{}"}}"#, "word ".repeat(EVENTS));
    let choices =
        format!(r#""choices":[{{"index":0,"message":{message},"finish_reason":"stop"}}]"#);
    reply(socket, "200 OK", &format!(r#"{{{NAMES},"object":"chat.completion",{choices},{USAGE}}}"#))
}

fn chunk(data: &str) -> String {
    format!("{:x}\r\ndata: {data}\n\n\r\n", data.len() + 8)
}

fn event(fields: &str) -> String {
    chunk(&format!(r#"{{{NAMES},"object":"chat.completion.chunk",{fields}}}"#))
}

/// It says when it was sent, so that the load can tell how long it was on its way.
fn delta(text: &str, finish_reason: &str) -> String {
    let choice =
        format!(r#"{{"index":0,"delta":{{"content":"{text}"}},"finish_reason":{finish_reason}}}"#);
    event(&format!(r#""choices":[{choice}],"sent_us":{}"#, now_us()))
}

fn start_stream(socket: &mut TcpStream) -> Result<()> {
    let head =
        "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
    Ok(socket.write_all((head.to_owned() + &delta("word ", "null")).as_bytes())?)
}

fn stream(socket: &mut TcpStream, text: &str, gap: Duration) -> Result<()> {
    start_stream(socket)?;
    for number in 2..=EVENTS {
        sleep(gap);
        socket.write_all(
            delta(text, if number < EVENTS { "null" } else { r#""stop""# }).as_bytes(),
        )?;
    }
    let usage = event(&format!(r#""choices":[],{USAGE}"#));
    Ok(socket.write_all((usage + &chunk("[DONE]") + "0\r\n\r\n").as_bytes())?)
}
