//! One MCP server, and whose calls go on which session with it.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use secrecy::{ExposeSecret, SecretString};
use semver::{Version, VersionReq};
use tokio::time::timeout;

use super::http::ClientCache;
use super::sessions::{self, Reservation, SessionLimits, Sessions, Slot};
use super::{McpConfig, Patterns, Session, SessionScope, lists};
use crate::http::tls::ClientTls;
use crate::http::{AgentUrl, Credentials, Fault, Line};
use crate::offer::Offer;
use crate::{AgentError, Wait};

const SHORTEST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(30);
const USUAL_MAX_CHILDREN: usize = 32;
const USUAL_MAX_HTTP_SESSIONS: usize = 1000;
/// How long a session whose last call timed out has to show that it is not stuck.
const PROBE_WAIT: Duration = Duration::from_secs(10);

/// An agent's `mcp` section, checked and ready to call.
#[derive(Debug)]
pub struct McpAgent {
    pub(crate) place: Place,
    pub(crate) credentials: Arc<Credentials>,
    tools: Patterns,
    versions: Option<VersionReq>,
    /// A session that was opened with other certificates is not reused.
    tls_id: Option<u64>,
    pub(super) http_client: ClientCache,
    scope: SessionScope,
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

/// Whose call it is.
#[derive(Debug, Clone, Copy)]
pub struct SessionOwner<'a> {
    /// The caller.
    pub caller: &'a str,
    /// One end user, under a name that no other caller's user has.
    pub user: &'a str,
}

/// A session that is not ended, for idleness or to make room, while this is held.
pub struct HeldSession {
    session: Arc<Session>,
    _reservation: Option<Reservation>,
}

impl Deref for HeldSession {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Place {
    Url(AgentUrl),
    Child(Program),
}

#[derive(Debug)]
pub(crate) struct Program {
    pub(crate) words: Vec<SecretString>,
    pub(super) env: Vec<(String, SecretString)>,
    pub(super) folder: PathBuf,
}

impl PartialEq for Program {
    fn eq(&self, other: &Self) -> bool {
        fn exposed(program: &Program) -> (Vec<&str>, Vec<(&String, &str)>) {
            let env = program.env.iter().map(|(name, value)| (name, value.expose_secret()));
            (program.words.iter().map(ExposeSecret::expose_secret).collect(), env.collect())
        }
        self.folder == other.folder && exposed(self) == exposed(other)
    }
}

impl PartialEq for McpAgent {
    fn eq(&self, other: &Self) -> bool {
        (&self.place, &self.credentials, &self.tools, &self.versions, self.tls_id)
            == (&other.place, &other.credentials, &other.tools, &other.versions, other.tls_id)
            && (self.scope, self.sessions.limits) == (other.scope, other.sessions.limits)
    }
}

impl McpAgent {
    /// The same server, which is to be called with `tls`.
    pub fn with_tls(self, tls: Option<&ClientTls>) -> Self {
        Self { tls_id: tls.map(ClientTls::id), ..self }
    }

    /// Checks `config`. A `command` will run in `folder`, once it is first needed. A session ends
    /// when it has had no call for `idle`.
    pub fn new(config: &McpConfig, folder: &Path, idle: Duration) -> Result<Self, Fault> {
        let fault = |key, cause: &str| Err((key, cause.to_owned()));
        let has_headers = config.key.is_some()
            || !config.headers.is_empty()
            || !config.forward_headers.is_empty();
        let (place, credentials) = match (&config.url, &config.command) {
            (Some(_), None) if !config.env.is_empty() => {
                return fault("env", "only a `command` has an environment");
            }
            (Some(url), None) => (
                Place::Url(url.clone()),
                Credentials::new(
                    url,
                    config.key.as_ref(),
                    &config.headers,
                    &config.forward_headers,
                )?,
            ),
            (None, Some(_)) if has_headers => {
                return fault("command", "a `command` takes no key or headers; use `env`");
            }
            (None, Some(words)) if !words.is_empty() => {
                let mut credentials = Credentials::default();
                config
                    .env
                    .values()
                    .for_each(|value| credentials.secrets.add(value.expose_secret()));
                let logins = words.iter().filter_map(|word| {
                    Some(word.expose_secret().split_once("://")?.1.rsplit_once('@')?.0)
                });
                logins.for_each(|login| credentials.secrets.add(login));
                let (words, env) = (words.clone(), config.env.clone().into_iter().collect());
                (Place::Child(Program { words, env, folder: folder.to_owned() }), credentials)
            }
            _ => return fault("command", "give exactly one of `url` and `command`"),
        };
        let versions = config.versions.as_deref().map(VersionReq::parse).transpose();
        let Ok(versions) = versions else {
            return fault("versions", "expected a range such as `>=1.2, <2`");
        };
        let max_sessions = match (config.max_sessions, &place) {
            (Some(most), _) => most.get() as usize,
            (None, Place::Url(_)) => USUAL_MAX_HTTP_SESSIONS,
            (None, Place::Child(_)) => USUAL_MAX_CHILDREN,
        };
        Ok(Self {
            place,
            tls_id: None,
            credentials: Arc::new(credentials),
            tools: Patterns(config.tools.clone()),
            versions,
            http_client: ClientCache::default(),
            scope: config.sessions,
            common: Slot::default(),
            sessions: Sessions::new(SessionLimits { max_sessions, idle }),
            is_legacy: false.into(),
            is_stale: Arc::default(),
            last_start: parking_lot::Mutex::default(),
        })
    }

    /// Whether the policy lets anyone use this tool.
    pub fn allows(&self, tool: &str) -> bool {
        self.tools.allows(tool)
    }

    /// The session for `owner`'s calls, which is opened if there is none. `None` if the server has as
    /// many as it may, and none that could give way falls idle soon. No call has been sent.
    pub async fn session(
        &self,
        line: Line<'_>,
        owner: SessionOwner<'_>,
    ) -> Result<Option<HeldSession>, AgentError> {
        if self.scope == SessionScope::Shared || matches!(self.place, Place::Url(_)) {
            let session = self.common_session(line).await?;
            // Since 2026-07-28, HTTP has no sessions. A child has its memory in any revision.
            if self.scope == SessionScope::Shared || session.is_modern() {
                return Ok(Some(HeldSession { session, _reservation: None }));
            }
        }
        let key = if self.scope == SessionScope::Caller { owner.caller } else { owner.user };
        let patience = line.briefly().timeouts.total / 2;
        let Some(reservation) = self.sessions.reserve(owner.caller, key, patience).await else {
            return Ok(None);
        };
        let session = opened_in_time(line, async {
            let mut held = reservation.slot.lock().await;
            // No health check looks at this session, so its next call does.
            if let Some(session) = held.as_ref().filter(|_| reservation.is_alone) {
                session.retire_if_stuck(PROBE_WAIT.min(patience)).await;
            }
            if let Some(session) = held.as_ref().filter(|session| session.is_open()) {
                return Ok(Arc::clone(session));
            }
            *held = None;
            let session = self.open(line, self.is_legacy.load(Relaxed)).await?;
            Ok(Arc::clone(held.insert(session)))
        });
        let session = session.await?;
        Ok(Some(HeldSession { session, _reservation: Some(reservation) }))
    }

    async fn common_session(&self, line: Line<'_>) -> Result<Arc<Session>, AgentError> {
        let session = opened_in_time(line, async {
            let mut held = self.common.lock().await;
            if let Some(session) = held.as_ref().filter(|session| session.is_open()) {
                return Ok(Arc::clone(session));
            }
            *held = None;
            self.note_start();
            let session = self.open(line, false).await?;
            self.is_legacy.store(!session.is_modern(), Relaxed);
            Ok(Arc::clone(held.insert(session)))
        });
        session.await
    }

    async fn open(&self, line: Line<'_>, is_legacy: bool) -> Result<Arc<Session>, AgentError> {
        // The server may have been replaced by one of another revision.
        let opened = Box::pin(Session::open(self, line, is_legacy)).await;
        let session = opened.inspect_err(|_| self.is_legacy.store(false, Relaxed))?;
        self.check_version(session.version().as_deref())?;
        Ok(Arc::new(session))
    }

    pub(crate) async fn discover(&self, line: Line<'_>) -> Result<Offer, AgentError> {
        let session = self.common_session(line).await?;
        self.is_stale.store(false, Relaxed);
        let offer = lists::read(&session, &self.tools, line.timeouts.total).await;
        // A server that is slow with calls in flight is busy. With none, it is stuck.
        let is_busy = |error: &AgentError| {
            matches!(error, AgentError::TimedOut(..)) && Arc::strong_count(&session) > 2
        };
        if offer.as_ref().is_err_and(|error| !is_busy(error)) {
            session.retire();
        }
        offer
    }

    /// Whether the server said that its lists changed, or went away.
    pub(crate) fn take_staleness(&self) -> bool {
        // A child that keeps exiting is started again more and more slowly.
        let is_resting = self.last_start.lock().is_some_and(|(at, pause)| at.elapsed() < pause);
        !is_resting && self.is_stale.swap(false, Relaxed)
    }

    /// Ends every session, and stops child processes.
    pub(crate) async fn close(&self) {
        tokio::join!(sessions::close(&self.common), self.sessions.close_all());
    }

    fn note_start(&self) {
        let mut last = self.last_start.lock();
        let recent = last.filter(|(at, _)| at.elapsed() < 2 * LONGEST_REST);
        let pause = recent.map(|(_, pause)| (2 * pause).clamp(SHORTEST_REST, LONGEST_REST));
        *last = Some((Instant::now(), pause.unwrap_or_default()));
    }

    fn check_version(&self, version: Option<&str>) -> Result<(), AgentError> {
        let Some(range) = &self.versions else { return Ok(()) };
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

async fn opened_in_time(
    line: Line<'_>,
    opening: impl Future<Output = Result<Arc<Session>, AgentError>>,
) -> Result<Arc<Session>, AgentError> {
    let allowed = line.briefly().timeouts.total;
    timeout(allowed, opening).await.map_err(|_| AgentError::TimedOut(Wait::Connect, allowed))?
}
