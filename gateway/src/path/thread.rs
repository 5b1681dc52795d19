//! A conversation that its caller has named, and what is kept of it from turn to turn.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use usher_agents::Protocol;
use usher_agents::a2a::Told;
use usher_agents::message::{Ending, Part, Speaker, State, Turn};
use usher_agents::openai::InvalidRequest;
use usher_policies::Identity;
use usher_router::{Stage, Target};

use super::{Answer, Context, Error, Request, Served};
use crate::notes::Note;
use crate::owner::Owner;

pub(crate) const CONVERSATION_HEADERS: [&str; 2] = ["x-usher-conversation-id", "x-conversation-id"];
pub(crate) const SESSION_HEADER: &str = "mcp-session-id";
const MAX_ID_BYTES: usize = 256;
const MAX_TURNS: usize = 40;
const MAX_HISTORY_BYTES: usize = 256 << 10;

/// Where an agent has a conversation or a task.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Place {
    pub(crate) endpoint: String,
    pub(crate) version: Option<String>,
    /// The agent's own ids.
    pub(crate) context: Option<String>,
    pub(crate) task: Option<String>,
    pub(crate) told: Told,
    /// The background task that has it, and takes any answer to its question.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) kept: Option<String>,
}

/// The store keeps this as JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Thread {
    #[serde(skip)]
    pub(crate) name: ThreadName,
    /// Whom it is with, for a caller that sends only the new turn.
    pub(super) target: Option<String>,
    history: Vec<Turn>,
    /// By agent.
    places: BTreeMap<String, Place>,
    /// Who has asked for input, as `agent` or `agent/skill`.
    asker: Option<String>,
    /// The rule with `sticky: false` that matched the turn which led to that question.
    #[serde(skip_serializing_if = "Option::is_none")]
    asker_rule: Option<Arc<str>>,
}

/// What a conversation is found by, and how one turn stands to it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ThreadName {
    key: String,
    is_unasked_for: bool,
    /// The rule with `sticky: false` that matches the turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rule: Option<Arc<str>>,
    /// Whether that rule makes the turn no part of the conversation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_aside: bool,
}

/// How a turn ended.
pub(crate) struct TurnEnd<'a> {
    pub(crate) target: &'a Target,
    pub(crate) stage: Stage,
    pub(crate) place: &'a Place,
    /// Empty if the caller keeps the history itself.
    pub(crate) said: &'a [Part],
    pub(crate) ending: Option<&'a Ending>,
}

impl<'a> TurnEnd<'a> {
    pub(super) fn of(served: &'a Served<'_>, request: &'a Request, stage: Stage) -> Self {
        let Served { answer, target, place } = served;
        let ending = if let Answer::Ended(ending, _) = answer { Some(ending) } else { None };
        Self { target, stage, place, said: request.last_parts(), ending }
    }
}

impl Thread {
    pub(crate) const LIFETIME: Duration = Duration::from_hours(7 * 24);

    /// A conversation under an id that Usher has just made. No caller or end user can reach another's.
    pub(crate) fn new(identity: &Identity, claimed_user: Option<&str>, id: &str) -> Self {
        let key = Owner::new(identity, claimed_user).conversation_key(id);
        Self { name: ThreadName { key, ..ThreadName::default() }, ..Self::default() }
    }

    /// Has it kept only if the agent asks for input, since its caller asked for no conversation.
    pub(crate) fn only_for_a_question(self) -> Self {
        Self { name: ThreadName { is_unasked_for: true, ..self.name }, ..self }
    }

    /// The conversation under an id that the caller gave.
    pub(crate) async fn open(
        context: Context<'_>,
        identity: &Identity,
        claimed_user: Option<&str>,
        id: &str,
    ) -> Result<Self, Error> {
        if id.len() > MAX_ID_BYTES {
            let message = format!("a conversation's id can be at most {MAX_ID_BYTES} bytes long");
            return Err(InvalidRequest { message, param: None }.into());
        }
        context.gateway.notes.check_room()?;
        Self::new(identity, claimed_user, id).name.read(context).await
    }

    pub(super) fn history(&self) -> &[Turn] {
        &self.history
    }

    /// Notes that `rule`, which has `sticky: false`, matches this turn, and says whether the turn
    /// is therefore an aside.
    pub(super) fn meet_rule(&mut self, rule: &Arc<str>, names_agent: bool) -> bool {
        self.name.rule = Some(Arc::clone(rule));
        self.name.is_aside = match self.asker {
            // A rule that matches every turn, such as one on the caller, must let an answer through.
            Some(_) => self.asker_rule != self.name.rule,
            None => !names_agent,
        };
        self.name.is_aside
    }

    /// Where `agent` would start another task of this conversation.
    pub(super) fn place(&self, agent: &str) -> Option<Place> {
        let place = self.places.get(agent).filter(|_| !self.name.is_aside)?.clone();
        Some(Place { task: None, told: Told::default(), kept: None, ..place })
    }

    pub(super) fn question(&self) -> Option<(String, Place)> {
        let asker = self.asker.as_ref()?;
        Some((asker.clone(), self.places.get(asker.split('/').next()?)?.clone()))
    }

    fn save(&self, context: Context<'_>) {
        context.gateway.notes.put(Note::new(self.name.key.clone(), self, Self::LIFETIME));
    }

    fn add(&mut self, speaker: Speaker, parts: &[Part]) {
        let size = |parts: &[Part]| parts.iter().map(|part| part.as_text().len()).sum::<usize>();
        // One attachment must not push out the whole conversation.
        let fits = |part: &&Part| {
            !matches!(part, Part::File(_)) || part.as_text().len() < MAX_HISTORY_BYTES / 4
        };
        self.history.push(Turn { speaker, parts: parts.iter().filter(fits).cloned().collect() });
        let mut bytes = 0;
        let kept = self.history.iter().rev().take(MAX_TURNS).take_while(|turn| {
            bytes += size(&turn.parts);
            bytes <= MAX_HISTORY_BYTES
        });
        let dropped = self.history.len() - kept.count();
        self.history.drain(..dropped);
    }
}

impl ThreadName {
    /// The conversation as it is now, since another turn of it may have ended meanwhile.
    pub(super) async fn read(&self, context: Context<'_>) -> Result<Thread, Error> {
        let stored = match self.is_unasked_for {
            true => None,
            false => context.gateway.notes.get(&self.key).await?,
        };
        Ok(Thread { name: self.clone(), ..stored.unwrap_or_default() })
    }

    /// Keeps where the conversation is, while its turn is still running.
    pub(super) async fn note_place(&self, context: Context<'_>, target: &Target, place: &Place) {
        if !self.is_aside
            && let Ok(mut thread) = self.read(context).await
        {
            thread.places.insert(target.agent.to_string(), place.clone());
            thread.target.get_or_insert_with(|| target.to_string());
            thread.save(context);
        }
    }

    /// An aside may open a question if none is open, and may end its own.
    fn may_change_question(&self, thread: &Thread, end: Option<&TurnEnd<'_>>) -> bool {
        let ending = end.and_then(|end| end.ending);
        match thread.asker {
            Some(_) => thread.asker_rule == self.rule,
            None => ending.is_some_and(|ending| ending.state == State::InputRequired),
        }
    }

    /// Keeps what the next turn will need, before this one's answer goes out.
    pub(crate) async fn update(&self, context: Context<'_>, end: Result<TurnEnd<'_>, &Error>) {
        let Ok(mut thread) = self.read(context).await else { return };
        if self.is_aside && !self.may_change_question(&thread, end.as_ref().ok()) {
            return;
        }
        // The task may be lost or have ended, which must not fail every later turn too.
        let ends_question = |error: &Error| {
            matches!(error, Error::WrongState(_))
                || error.of_agent().is_some_and(|e| !e.is_unsent())
        };
        match end {
            Ok(TurnEnd { target, stage, place, said, ending }) => {
                let has_asked = ending.is_some_and(|ending| ending.state == State::InputRequired);
                let asker = has_asked.then(|| target.to_string());
                if thread.asker != asker {
                    thread.asker_rule = self.rule.clone().filter(|_| has_asked);
                    thread.asker = asker;
                }
                thread.places.insert(target.agent.to_string(), place.clone());
                if let Some(ending) = ending
                    .filter(|e| e.state != State::Failed && !said.is_empty() && !self.is_aside)
                {
                    thread.add(Speaker::User, said);
                    thread.add(Speaker::Agent, &ending.parts);
                    // A tool or a workflow holds no conversation, and the fallback was nobody's choice.
                    let talks = matches!(
                        context.snapshot.protocol_of(target),
                        Protocol::OpenAi | Protocol::A2a
                    );
                    if talks && stage != Stage::Fallback {
                        thread.target = Some(target.to_string());
                    }
                }
            }
            Err(error) if thread.asker.is_some() && ends_question(error) => thread.asker = None,
            Err(_) => return,
        }
        if thread.asker.is_some() || !self.is_unasked_for {
            thread.save(context);
        }
    }
}
