//! An upgrade: the running process starts the binary anew, and passes it its listening sockets.
//!
//! They travel over the new process's standard input, which is a socket. One byte comes back when it
//! is serving.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use sd_notify::NotifyState;
use tokio::io::AsyncReadExt;
use usher_store::Ownership;

const VARIABLE: &str = "USHER_HANDOVER";
/// Long enough to download a model.
const START_WAIT: Duration = Duration::from_secs(600);
/// What each descriptor is. Releases must agree on these.
const EDGE: u8 = b'e';
const ADMIN: u8 = b'a';
const OWNERSHIP: u8 = b'o';
const MOST_DESCRIPTORS: usize = 8;

/// What a process has that its successor needs.
#[derive(Default)]
pub(crate) struct InheritedFds {
    pub(crate) edge: Option<TcpListener>,
    pub(crate) admin: Option<TcpListener>,
    pub(crate) ownership: Option<Ownership>,
}

/// A new process, which is killed unless it comes to serve.
struct Candidate(Option<Child>);

impl Drop for Candidate {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            drop(child.kill());
            drop(child.wait());
        }
    }
}

pub(crate) fn is_successor() -> bool {
    std::env::var_os(VARIABLE).is_some()
}

impl InheritedFds {
    /// It is empty unless another process has started this one.
    pub(crate) fn inherit() -> Result<Self> {
        let mut inherited_fds = Self::default();
        if !is_successor() {
            return Ok(inherited_fds);
        }
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let (mut kinds, mut control) =
            ([0; MOST_DESCRIPTORS], RecvAncillaryBuffer::new(&mut space));
        recvmsg(io::stdin(), &mut [IoSliceMut::new(&mut kinds)], &mut control, RecvFlags::empty())
            .with_context(|| format!("{VARIABLE} is set, but no gateway is handing over"))?;
        let Some(RecvAncillaryMessage::ScmRights(descriptors)) = control.drain().next() else {
            anyhow::bail!("the running gateway handed over no sockets");
        };
        for (kind, descriptor) in kinds.into_iter().zip(descriptors) {
            // Otherwise MCP servers' processes would keep the port and the store.
            fcntl_setfd(&descriptor, FdFlags::CLOEXEC)?;
            match kind {
                EDGE => inherited_fds.edge = Some(descriptor.into()),
                ADMIN => inherited_fds.admin = Some(descriptor.into()),
                OWNERSHIP => inherited_fds.ownership = Some(Ownership(File::from(descriptor))),
                _ => {}
            }
        }
        Ok(inherited_fds)
    }

    /// Returns the new process's id once it serves. It is safe to cancel.
    pub(crate) async fn hand_over(&self) -> Result<u32> {
        let (ours, theirs) = UnixStream::pair()?;
        self.send(&ours)?;
        // The name that it was started by, since a link may since have been pointed elsewhere.
        let mut arguments = std::env::args_os();
        let program = arguments.next().unwrap_or_default();
        let child = Command::new(&program)
            .args(arguments)
            .env(VARIABLE, "1")
            .stdin(OwnedFd::from(theirs))
            .spawn();
        let child = child.with_context(|| format!("cannot run {}", program.display()))?;
        let (id, mut candidate) = (child.id(), Candidate(Some(child)));

        ours.set_nonblocking(true)?;
        let mut ours = tokio::net::UnixStream::from_std(ours)?;
        let answer = tokio::time::timeout(START_WAIT, ours.read_u8()).await;
        ensure!(
            answer.context("the new process took too long to start")?.is_ok(),
            "the new process exited"
        );
        candidate.0 = None;
        Ok(id)
    }

    fn send(&self, socket: &UnixStream) -> io::Result<()> {
        let parts = [
            (EDGE, self.edge.as_ref().map(AsFd::as_fd)),
            (ADMIN, self.admin.as_ref().map(AsFd::as_fd)),
            (OWNERSHIP, self.ownership.as_ref().map(|ownership| ownership.0.as_fd())),
        ];
        let (kinds, descriptors): (Vec<u8>, Vec<BorrowedFd<'_>>) =
            parts.into_iter().filter_map(|(kind, descriptor)| Some((kind, descriptor?))).unzip();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        sendmsg(socket, &[IoSlice::new(&kinds)], &mut control, SendFlags::empty())?;
        Ok(())
    }
}

/// The inherited listener, if it is at `address`, and otherwise a new one.
pub(crate) fn listen(
    inherited: Option<TcpListener>,
    address: SocketAddr,
    key: &str,
) -> Result<TcpListener> {
    let fits = |bound: SocketAddr| {
        bound.ip() == address.ip() && [0, bound.port()].contains(&address.port())
    };
    let inherited = inherited.filter(|listener| listener.local_addr().is_ok_and(fits));
    let listener = inherited
        .map_or_else(|| TcpListener::bind(address), Ok)
        .with_context(|| format!("cannot listen on {address}, the policy's `{key}`"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Tells systemd that this process is the service, and then any predecessor that it may leave.
pub(crate) fn announce_readiness() {
    drop(sd_notify::notify(&[NotifyState::MainPid(std::process::id()), NotifyState::Ready]));
    if is_successor() {
        // If it has died meanwhile, this process has all the more reason to serve.
        rustix::io::write(io::stdin(), b"!").ok();
    }
}
