//! One MCP server, and whose calls go on which session with it.

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use semver::Version;
use tokio::time::timeout;
use usher_policies::backend::{AgentCredentials, McpServer, McpTransport, SessionScope};
use usher_protocol::{AgentError, InvalidRequest, Manifest, Protocol, Request, Wait};

use super::http::ClientCache;
use super::sessions::{self, Reservation, SessionLimits, Sessions, Slot};
use super::{Session, lists, repair};
use crate::http::CallOptions;
use crate::{Backend, Call, CallError, Preparation, Response, SessionOwner, tool_call};

const SHORTEST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(30);
/// How long a session whose last call timed out has to show that it is not stuck.
const PROBE_WAIT: Duration = Duration::from_secs(10);

pub(crate) struct McpBackend {
    pub(super) server: Arc<McpServer>,
    pub(super) credentials: Arc<AgentCredentials>,
    pub(super) http_client: ClientCache,
    /// Usher's own session, for lists and probes. Callers use it only where it can hold no state of
    /// theirs, or the policy has them share.
    common: Slot,
    sessions: Arc<Sessions>,
    /// Whether Usher's own session found a revision before 2026-07-28, so that others need not ask.
    is_legacy: AtomicBool,
    /// Set when its lists may have changed.
    pub(super) is_stale: Arc<AtomicBool>,
    /// When Usher's own session was last opened, and how long after that it is not opened unasked.
    last_start: parking_lot::Mutex<Option<(Instant, Duration)>>,
}

/// A session that is not ended, for idleness or to make room, while this is held.
pub(super) struct HeldSession {
    session: Arc<Session>,
    _reservation: Option<Reservation>,
}

impl Deref for HeldSession {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl McpBackend {
    /// A child process is started only once it is needed.
    pub(crate) fn new(server: &Arc<McpServer>, credentials: Arc<AgentCredentials>) -> Self {
        let limits = SessionLimits { max_sessions: server.max_sessions, idle: server.session_idle };
        Self {
            server: Arc::clone(server),
            credentials,
            http_client: ClientCache::default(),
            common: Slot::default(),
            sessions: Sessions::new(limits),
            is_legacy: false.into(),
            is_stale: Arc::default(),
            last_start: parking_lot::Mutex::default(),
        }
    }

    /// The session for `owner`'s calls, which is opened if there is none. `None` if the server has as
    /// many as it may, and none that could give way falls idle soon. No call has been sent.
    pub(super) async fn session(
        &self,
        options: CallOptions<'_>,
        owner: SessionOwner<'_>,
    ) -> Result<Option<HeldSession>, AgentError> {
        let patience = options.briefly().timeouts.total / 2;
        if !has_personal_token(options)
            && (self.server.scope == SessionScope::Shared
                || matches!(self.server.transport, McpTransport::Http(_)))
        {
            if self.server.scope == SessionScope::Shared {
                self.common_session(options)
                    .await?
                    .retire_if_stuck(options, PROBE_WAIT.min(patience))
                    .await;
            }
            let session = self.common_session(options).await?;
            // Since 2026-07-28, HTTP has no sessions. A child has its memory in any revision.
            if self.server.scope == SessionScope::Shared || session.is_modern() {
                return Ok(Some(HeldSession { session, _reservation: None }));
            }
        }
        let key = if self.server.scope == SessionScope::Caller { owner.caller } else { owner.user };
        let Some(reservation) = self.sessions.reserve(owner.caller, key, patience).await else {
            return Ok(None);
        };
        let session = opened_in_time(options, async {
            let mut held = reservation.slot.lock().await;
            // No health check looks at this session, so its next call does.
            if let Some(session) = held.as_ref() {
                Box::pin(session.retire_if_stuck(options, PROBE_WAIT.min(patience))).await;
            }
            if let Some(session) = held.as_ref().filter(|session| session.is_open()) {
                return Ok(Arc::clone(session));
            }
            *held = None;
            let session = self.open(options, self.is_legacy.load(Relaxed)).await?;
            Ok(Arc::clone(held.insert(session)))
        });
        let session = session.await?;
        Ok(Some(HeldSession { session, _reservation: Some(reservation) }))
    }

    async fn common_session(&self, options: CallOptions<'_>) -> Result<Arc<Session>, AgentError> {
        let session = opened_in_time(options, async {
            let mut held = self.common.lock().await;
            if let Some(session) = held.as_ref().filter(|session| session.is_open()) {
                return Ok(Arc::clone(session));
            }
            *held = None;
            self.note_start();
            let session = self.open(options, false).await?;
            self.is_legacy.store(!session.is_modern(), Relaxed);
            Ok(Arc::clone(held.insert(session)))
        });
        session.await
    }

    async fn open(
        &self,
        options: CallOptions<'_>,
        is_legacy: bool,
    ) -> Result<Arc<Session>, AgentError> {
        // The server may have been replaced by one of another revision.
        let opened = Box::pin(Session::open(self, options, is_legacy)).await;
        let session = opened.inspect_err(|_| self.is_legacy.store(false, Relaxed))?;
        self.check_version(session.version().as_deref())?;
        Ok(Arc::new(session))
    }

    /// A server may tie a session to its user, and list that user's own files. So a lent token gets a
    /// session of its own, and only the tools are kept.
    async fn read_tools_as_user(&self, options: CallOptions<'_>) -> Result<Manifest, AgentError> {
        let session = opened_in_time(options, self.open(options, false)).await?;
        self.is_legacy.store(!session.is_modern(), Relaxed);
        let manifest = lists::read(&session, &self.server.tools, options).await;
        sessions::close(&Slot::new(Some(session))).await;
        let Manifest { version, asks_in_mid_call, tools, .. } = manifest?;
        Ok(repaired(Manifest { version, asks_in_mid_call, tools, ..Manifest::default() }))
    }

    fn note_start(&self) {
        let mut last = self.last_start.lock();
        let recent = last.filter(|(at, _)| at.elapsed() < 2 * LONGEST_REST);
        let pause = recent.map(|(_, pause)| (2 * pause).clamp(SHORTEST_REST, LONGEST_REST));
        *last = Some((Instant::now(), pause.unwrap_or_default()));
    }

    fn check_version(&self, version: Option<&str>) -> Result<(), AgentError> {
        let Some(range) = &self.server.versions else { return Ok(()) };
        let stated = version.unwrap_or_default().trim_start_matches('v');
        // Many servers leave out the patch number, or the minor one too.
        let mut forms =
            ["", ".0", ".0.0"].iter().map(|rest| Version::parse(&format!("{stated}{rest}")));
        if forms.any(|version| version.is_ok_and(|version| range.matches(&version))) {
            return Ok(());
        }
        let stated = &stated[..stated.floor_char_boundary(64)];
        Err(AgentError::Unsupported { version: stated.to_owned(), allowed: range.to_string() })
    }
}

#[async_trait]
impl Backend for McpBackend {
    fn prepare<'a>(
        &self,
        request: &'a Request,
        preparation: &Preparation<'_>,
    ) -> Result<Cow<'a, Request>, InvalidRequest> {
        tool_call::prepare(request, Protocol::Mcp, preparation).map(Cow::Owned)
    }

    async fn call(&self, call: &mut Call<'_>) -> Result<Response, CallError> {
        let session = call.wait(self.session(call.options, call.owner.unwrap_or_default())).await?;
        super::call::call(&*session.ok_or(CallError::Busy)?, call).await
    }

    async fn discover(&self, options: CallOptions<'_>) -> Result<Option<Manifest>, AgentError> {
        if has_personal_token(options) {
            let manifest = self.read_tools_as_user(options).await;
            self.is_stale.store(false, Relaxed);
            return manifest.map(Some);
        }
        let session = self.common_session(options).await?;
        self.is_stale.store(false, Relaxed);
        let manifest = lists::read(&session, &self.server.tools, options).await;
        // A server that is slow with calls in flight is busy, unless those time out too.
        let is_busy = |error: &AgentError| {
            matches!(error, AgentError::TimedOut(..))
                && Arc::strong_count(&session) > 2
                && !session.has_timed_out.load(Relaxed)
        };
        if manifest.as_ref().is_err_and(|error| !is_busy(error)) {
            session.retire();
        }
        manifest.map(repaired).map(Some)
    }

    /// Whether the server said that its lists changed, or went away.
    fn take_staleness(&self) -> bool {
        // A child that keeps exiting is started again more and more slowly.
        let is_resting = self.last_start.lock().is_some_and(|(at, pause)| at.elapsed() < pause);
        !is_resting && self.is_stale.swap(false, Relaxed)
    }

    /// Ends every session, and stops child processes.
    async fn close(&self) {
        tokio::join!(sessions::close(&self.common), self.sessions.close_all());
    }
}

fn has_personal_token(options: CallOptions<'_>) -> bool {
    options.token.is_some_and(|token| token.is_personal)
}

fn repaired(mut manifest: Manifest) -> Manifest {
    manifest.problems = repair::repair(&mut manifest);
    manifest.skills = lists::skills(&manifest.tools);
    manifest
}

async fn opened_in_time(
    options: CallOptions<'_>,
    opening: impl Future<Output = Result<Arc<Session>, AgentError>>,
) -> Result<Arc<Session>, AgentError> {
    let allowed = options.briefly().timeouts.total;
    timeout(allowed, opening).await.map_err(|_| AgentError::TimedOut(Wait::Connect, allowed))?
}
