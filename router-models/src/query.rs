//! What the router is told about a request.

use std::borrow::Cow;

use http::HeaderMap;

use crate::AgentSet;

/// A request's text. It is asked for only when a stage needs it.
pub trait Conversation: Sync {
    /// The text parts of the latest user message.
    fn latest_user_turn(&self) -> Vec<Cow<'_, str>>;
}

impl Conversation for &str {
    fn latest_user_turn(&self) -> Vec<Cow<'_, str>> {
        vec![Cow::Borrowed(self)]
    }
}

/// One request to route.
pub struct Query<'a> {
    /// What the request says.
    pub conversation: &'a dyn Conversation,
    /// The request's `model`, which may name an agent or `agent/skill`.
    pub model: Option<&'a str>,
    /// Who sent it, for rules on `caller`.
    pub caller: Option<&'a str>,
    /// Its headers, for rules on `header`.
    pub headers: Option<&'a HeaderMap>,
    /// The agents that it may go to. No other is chosen, or even listed.
    pub allowed: AgentSet,
}

impl<'a> Query<'a> {
    /// A query with only text, which may go to any agent.
    pub fn new(conversation: &'a dyn Conversation) -> Self {
        Self {
            conversation,
            model: None,
            caller: None,
            headers: None,
            allowed: AgentSet::default(),
        }
    }
}
