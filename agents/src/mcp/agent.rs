//! One MCP server, and the session with it that all callers share.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use secrecy::{ExposeSecret, SecretString};
use semver::{Version, VersionReq};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::{McpConfig, Patterns, Session, lists};
use crate::http::tls::ClientTls;
use crate::http::{AgentUrl, Credentials, Fault, Line};
use crate::offer::Offer;
use crate::{AgentError, Wait};

const SHORTEST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(30);

/// An agent's `mcp` section, checked and ready to call.
#[derive(Debug)]
pub struct McpAgent {
    pub(crate) place: Place,
    pub(crate) credentials: Arc<Credentials>,
    tools: Patterns,
    versions: Option<VersionReq>,
    /// A session that was opened with other certificates is not reused.
    tls_id: Option<u64>,
    /// Whoever opens a session holds this lock, so that a server is started once.
    session: Mutex<Option<Arc<Session>>>,
    /// Set when its lists may have changed.
    is_stale: Arc<AtomicBool>,
    /// When a session was last opened, and how long after that none is opened unasked.
    last_start: parking_lot::Mutex<Option<(Instant, Duration)>>,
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
    }
}

impl McpAgent {
    /// The same server, which is to be called with `tls`.
    pub fn with_tls(self, tls: Option<&ClientTls>) -> Self {
        Self { tls_id: tls.map(ClientTls::id), ..self }
    }

    /// Checks `config`. A `command` will run in `folder`, once it is first needed.
    pub fn new(config: &McpConfig, folder: &Path) -> Result<Self, Fault> {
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
        Ok(Self {
            place,
            tls_id: None,
            credentials: Arc::new(credentials),
            tools: Patterns(config.tools.clone()),
            versions,
            session: Mutex::default(),
            is_stale: Arc::default(),
            last_start: parking_lot::Mutex::default(),
        })
    }

    /// Whether the policy lets anyone use this tool.
    pub fn allows(&self, tool: &str) -> bool {
        self.tools.allows(tool)
    }

    /// The session, which is opened if there is none. No call has been sent when this fails.
    pub async fn session(&self, line: Line<'_>) -> Result<Arc<Session>, AgentError> {
        let open = async {
            let mut held = self.session.lock().await;
            if let Some(session) = held.as_ref().filter(|session| session.is_open()) {
                return Ok(Arc::clone(session));
            }
            *held = None;
            self.note_start();
            let session = Box::pin(Session::open(self, line, Arc::clone(&self.is_stale))).await?;
            self.check_version(session.version().as_deref())?;
            Ok(Arc::clone(held.insert(Arc::new(session))))
        };
        let allowed = line.briefly().timeouts.total;
        timeout(allowed, open).await.map_err(|_| AgentError::TimedOut(Wait::Connect, allowed))?
    }

    pub(crate) async fn discover(&self, line: Line<'_>) -> Result<Offer, AgentError> {
        let session = self.session(line).await?;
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

    /// Ends the session, and stops a child process.
    pub(crate) async fn close(&self) {
        let session = self.session.lock().await.take();
        if let Some(session) = session.and_then(Arc::into_inner) {
            session.close().await;
        }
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
