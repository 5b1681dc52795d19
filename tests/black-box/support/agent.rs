//! An HTTP server that follows a script, down to single bytes.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::{Condvar, Mutex};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{PATIENCE, Value, eventually, json};

pub(crate) struct Agent {
    pub(crate) address: SocketAddr,
    calls: Arc<Mutex<Vec<Call>>>,
}

/// A request as the agent received it.
#[derive(Debug, Clone)]
pub(crate) struct Call {
    pub(crate) method: String,
    pub(crate) path: String,
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) body: String,
    pub(crate) bytes: Vec<u8>,
    /// Which of the agent's connections it came on.
    pub(crate) connection: usize,
}

impl Call {
    /// Its target and its body.
    pub(crate) fn text(&self) -> String {
        format!("{} {}", self.path, self.body)
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

/// One way for an agent to behave.
pub(crate) type Script = fn(&mut Wire);

trait Socket: Read + Write {}
impl<T: Read + Write> Socket for T {}

/// The agent's end of a connection. Writes to a caller that has left are ignored.
pub(crate) struct Wire {
    socket: BufReader<Box<dyn Socket>>,
    is_open: bool,
}

impl Agent {
    pub(crate) fn new(script: impl Fn(&Call, &mut Wire) + Send + Sync + 'static) -> Self {
        Self::start(None, script)
    }

    /// Answers "ok", reporting this usage.
    pub(crate) fn using(input: u64, output: u64) -> Self {
        Self::new(move |call, wire| wire.answer(call, usage(input, output)))
    }

    pub(crate) fn ok() -> Self {
        Self::using(10, 5)
    }

    /// Answers once the gate is open.
    pub(crate) fn gated(input: u64, output: u64) -> (Self, Gate) {
        let gate = Gate::default();
        let waiting = gate.clone();
        let script = move |call: &Call, wire: &mut Wire| {
            waiting.wait();
            wire.answer(call, usage(input, output));
        };
        (Self::new(script), gate)
    }

    pub(crate) fn start(
        tls: Option<ServerConfig>,
        script: impl Fn(&Call, &mut Wire) + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let agent = Self { address: listener.local_addr().unwrap(), calls: Arc::default() };
        let (calls, script, tls) = (Arc::clone(&agent.calls), Arc::new(script), tls.map(Arc::new));
        thread::spawn(move || {
            for (connection, socket) in listener.incoming().map_while(Result::ok).enumerate() {
                let (calls, script, tls) = (Arc::clone(&calls), Arc::clone(&script), tls.clone());
                thread::spawn(move || {
                    let mut wire = Wire::new(socket, tls);
                    while let Some(call) = wire.read_call(connection) {
                        calls.lock().push(call.clone());
                        script(&call, &mut wire);
                    }
                });
            }
        });
        agent
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    pub(crate) fn calls(&self) -> Vec<Call> {
        self.calls.lock().clone()
    }

    pub(crate) fn last_call(&self) -> Call {
        self.calls.lock().last().unwrap().clone()
    }

    pub(crate) fn wait_for_calls(&self, count: usize) {
        eventually(|| self.calls.lock().len() >= count);
    }
}

impl Wire {
    fn new(socket: TcpStream, tls: Option<Arc<ServerConfig>>) -> Self {
        drop(socket.set_nodelay(true));
        let socket: Box<dyn Socket> = match tls {
            Some(tls) => Box::new(StreamOwned::new(ServerConnection::new(tls).unwrap(), socket)),
            None => Box::new(socket),
        };
        Self { socket: BufReader::new(socket), is_open: true }
    }

    fn read_call(&mut self, connection: usize) -> Option<Call> {
        let mut lines = self.is_open.then(|| self.socket.by_ref().lines().map_while(Result::ok))?;
        let request_line = lines.next()?;
        let mut words = request_line.split(' ').map(str::to_owned);
        let (method, path) = words.next().zip(words.next())?;
        let header = |line: String| {
            line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        };
        let headers: BTreeMap<_, _> = lines.map_while(header).collect();
        let mut body =
            vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        self.socket.read_exact(&mut body).ok()?;
        Some(Call {
            method,
            path,
            headers,
            body: String::from_utf8_lossy(&body).into(),
            bytes: body,
            connection,
        })
    }

    pub(crate) fn raw(&mut self, bytes: impl AsRef<[u8]>) {
        let socket = self.socket.get_mut();
        drop(socket.write_all(bytes.as_ref()).and_then(|()| socket.flush()));
    }

    /// A whole reply. Each of `headers` ends in CRLF.
    pub(crate) fn reply(&mut self, status: u16, headers: &str, body: impl ToString) {
        let body = body.to_string();
        let length = body.len();
        self.raw(format!("HTTP/1.1 {status} X\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n{headers}\r\n{body}"));
    }

    /// Answers "ok" as a well-behaved agent would, streamed if asked.
    pub(crate) fn answer(&mut self, call: &Call, usage: Value) {
        let request = call.json();
        if request["stream"] != true {
            return self.reply(200, "", completion("ok", usage));
        }
        self.start_stream("");
        self.event(chunk("ok"));
        self.event(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}));
        if request["stream_options"]["include_usage"] == true {
            self.event(json!({"choices": [], "usage": usage}));
        }
        self.finish_stream();
    }

    pub(crate) fn start_stream(&mut self, headers: &str) {
        self.raw(format!("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n{headers}\r\n"));
    }

    /// One HTTP chunk. An empty one ends the body.
    pub(crate) fn piece(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        self.raw([format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat());
    }

    pub(crate) fn event(&mut self, data: impl ToString) {
        self.piece(format!("data: {}\n\n", data.to_string()));
    }

    pub(crate) fn finish_stream(&mut self) {
        self.raw("e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n");
    }

    pub(crate) fn hang_up(&mut self) {
        self.is_open = false;
    }

    /// Says nothing more until the gateway closes the connection.
    pub(crate) fn wait_for_hangup(&mut self) {
        drop(self.socket.read_to_end(&mut Vec::new()));
    }
}

/// Orders events between a test and a script, in place of a sleep.
#[derive(Clone, Default)]
pub(crate) struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    pub(crate) fn open(&self) {
        *self.0.0.lock() = true;
        self.0.1.notify_all();
    }

    pub(crate) fn close(&self) {
        *self.0.0.lock() = false;
    }

    #[track_caller]
    pub(crate) fn wait(&self) {
        let waited = self.0.1.wait_while_for(&mut self.0.0.lock(), |is_open| !*is_open, PATIENCE);
        assert!(!waited.timed_out(), "the gate never opened");
    }
}

pub(crate) fn usage(input: u64, output: u64) -> Value {
    json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output})
}

pub(crate) fn completion(text: &str, usage: Value) -> Value {
    let choice = json!({"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"});
    json!({"id": "c", "object": "chat.completion", "choices": [choice], "usage": usage})
}

pub(crate) fn chunk(text: &str) -> Value {
    json!({"id": "c", "object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"content": text}}]})
}
