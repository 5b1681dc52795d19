//! One endpoint of an agent, in whichever protocol it speaks.

use http::HeaderMap;
use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};

use crate::a2a::A2aAgent;
use crate::http::{AgentUrl, Credentials, Line};
use crate::mcp::{McpAgent, Place};
use crate::offer::Offer;
use crate::openai::OpenAiAgent;
use crate::{AgentError, Protocol};

/// The way to call one endpoint.
#[derive(Debug)]
#[expect(missing_docs, reason = "each is named for its protocol")]
pub enum Link {
    OpenAi(OpenAiAgent),
    A2a(A2aAgent),
    Mcp(McpAgent),
}

impl Link {
    /// What it speaks.
    pub fn protocol(&self) -> Protocol {
        match self {
            Self::OpenAi(_) => Protocol::OpenAi,
            Self::A2a(_) => Protocol::A2a,
            Self::Mcp(_) => Protocol::Mcp,
        }
    }

    /// Where it listens, unless it is a child process.
    pub fn url(&self) -> Option<&AgentUrl> {
        match self {
            Self::OpenAi(agent) => Some(agent.endpoint().url()),
            Self::A2a(agent) => Some(&agent.url),
            Self::Mcp(McpAgent { place: Place::Url(url), .. }) => Some(url),
            Self::Mcp(_) => None,
        }
    }

    /// Its origin, which is safe to show.
    pub fn origin(&self) -> String {
        self.url().map_or_else(|| "stdio".to_owned(), AgentUrl::to_string)
    }

    /// A name for it that outlasts a restart, and a change of key.
    pub fn id(&self, agent: &str) -> String {
        let place = match (self, self.url()) {
            (Self::Mcp(McpAgent { place: Place::Child(program), .. }), _) => {
                program.words.iter().map(|word| format!("{}\0", word.expose_secret())).collect()
            }
            (_, url) => url
                .map(|url| url.expose()[..url::Position::AfterPath].to_owned())
                .unwrap_or_default(),
        };
        hex::encode(&Sha256::digest(format!("{agent}/{} {place}", self.protocol().key()))[..8])
    }

    /// Its own headers, and those of the caller that the policy lets through.
    pub fn headers(&self, from_caller: &HeaderMap) -> HeaderMap {
        self.credentials().headers(from_caller)
    }

    /// The names of the caller's headers that it is sent.
    pub fn forwarded(&self) -> &[http::HeaderName] {
        &self.credentials().forwarded
    }

    /// `text` without any of the credentials that this endpoint is sent.
    pub fn blank_out(&self, text: &str) -> String {
        self.credentials().secrets.blank_out(text)
    }

    fn credentials(&self) -> &Credentials {
        match self {
            Self::OpenAi(agent) => &agent.credentials,
            Self::A2a(agent) => &agent.credentials,
            Self::Mcp(agent) => &agent.credentials,
        }
    }

    /// Makes a request that costs nothing, and returns what the agent offers if it says.
    pub async fn probe(&self, line: Line<'_>) -> Result<Option<Offer>, AgentError> {
        let line = line.briefly();
        match self {
            Self::OpenAi(agent) => agent.probe(line).await.map(|()| None),
            Self::A2a(agent) => agent.discover(line).await.map(Some),
            Self::Mcp(agent) => agent.discover(line).await.map(Some),
        }
    }

    /// Ends an MCP session, and stops its child process.
    pub async fn close(&self) {
        if let Self::Mcp(agent) = self {
            agent.close().await;
        }
    }

    /// Whether this has a card or a session that would serve `other` just as well.
    pub(crate) fn can_stand_for(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::A2a(a), Self::A2a(b)) => (&a.url, &a.credentials) == (&b.url, &b.credentials),
            (Self::Mcp(a), Self::Mcp(b)) => a == b,
            _ => false,
        }
    }
}
