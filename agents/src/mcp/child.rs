//! A server as a child process. rmcp's own transport would decode a result before it is counted.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::service::RoleClient;
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use secrecy::ExposeSecret;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use usher_policies::backend::Program;

use super::result_memory::{WaitingCalls, without_stalling};

/// All that a child gets of Usher's own environment, which holds other agents' keys.
const INHERITED: [&str; 4] = ["PATH", "HOME", "LANG", "TMPDIR"];
/// How long a child has to exit once its input is closed, and then after `SIGTERM`.
pub(super) const EXIT_WAIT: Duration = Duration::from_secs(1);
pub(super) const TERM_WAIT: Duration = Duration::from_millis(500);
const EXIT_POLL: Duration = Duration::from_millis(10);
const PIPE_BYTES: usize = 64 << 10;

/// Dropping it kills the child and all that it started. A wrapper such as `npx` may exit and leave
/// its server running.
pub(super) struct ChildTransport {
    child: Child,
    pub(super) group: Pid,
    transport: AsyncRwTransport<RoleClient, DuplexStream, ChildStdin>,
    calls: WaitingCalls,
    _reader: JoinSet<io::Result<()>>,
}

impl ChildTransport {
    pub(super) fn spawn(
        Program { words, env, folder }: &Program,
        max_line: usize,
    ) -> io::Result<(Self, ChildStderr)> {
        let mut words = words.iter().map(ExposeSecret::expose_secret);
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).env_clear().kill_on_drop(true).process_group(0);
        command.envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.envs(env.iter().map(|(name, value)| (name, value.expose_secret())));
        command.current_dir(folder.join("."));
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let (Some(group), Some(input), Some(output), Some(errors)) =
            (group, child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let calls = WaitingCalls::default();
        let (writing, reading) = tokio::io::duplex(PIPE_BYTES);
        let reader = JoinSet::from_iter([pass_lines(output, writing, calls.clone(), max_line)]);
        let transport = AsyncRwTransport::new(reading, input).with_max_line_length(max_line);
        Ok((Self { child, group, transport, calls, _reader: reader }, errors))
    }

    async fn ends_within(&mut self, patience: Duration) -> bool {
        let ending = async {
            drop(self.child.wait().await);
            while test_kill_process_group(self.group).is_ok() {
                sleep(EXIT_POLL).await;
            }
        };
        timeout(patience, ending).await.is_ok()
    }
}

/// A line beyond `max_line` is passed on in pieces, for rmcp to discard and to fail its call.
async fn pass_lines(
    output: ChildStdout,
    mut sink: DuplexStream,
    calls: WaitingCalls,
    max_line: usize,
) -> io::Result<()> {
    let mut output = BufReader::new(output);
    let mut is_within_line = false;
    loop {
        let mut line = Vec::new();
        let most = if is_within_line { PIPE_BYTES } else { max_line.saturating_add(2) };
        if (&mut output).take(most as u64).read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        match line.strip_suffix(b"\n").filter(|_| !is_within_line) {
            Some(message) => {
                sink.write_all(&without_stalling(message, || calls.admit(message))).await?;
                sink.write_all(b"\n").await?;
            }
            None => sink.write_all(&line).await?,
        }
        is_within_line = !line.ends_with(b"\n");
    }
}

impl Transport<RoleClient> for ChildTransport {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.calls.note(&message);
        self.transport.send(message)
    }

    fn receive(&mut self) -> impl Future<Output = Option<ServerJsonRpcMessage>> + Send {
        self.transport.receive()
    }

    async fn close(&mut self) -> io::Result<()> {
        let has_closed = timeout(EXIT_WAIT, self.transport.close()).await.is_ok();
        if !has_closed || !self.ends_within(EXIT_WAIT).await {
            _ = kill_process_group(self.group, Signal::TERM);
            self.ends_within(TERM_WAIT).await;
        }
        Ok(())
    }
}

impl Drop for ChildTransport {
    fn drop(&mut self) {
        // This fails only if all of the group has exited.
        _ = kill_process_group(self.group, Signal::KILL);
    }
}
