//! A conversation that its caller has named, and what is kept of it from turn to turn.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use usher_agents::Protocol;
use usher_agents::a2a::Told;
use usher_agents::message::{Ending, Part, Speaker, State, Turn};
use usher_agents::openai::InvalidRequest;
use usher_policies::Identity;
use usher_router::{Stage, Target};

use super::{Context, Error, Request};
use crate::choices::key;
use crate::notes::Note;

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
}

/// The store keeps this as JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Thread {
    #[serde(skip)]
    key: String,
    #[serde(skip)]
    is_unasked_for: bool,
    /// Whom it is with, for a caller that sends only the new turn.
    pub(super) target: Option<String>,
    history: Vec<Turn>,
    /// By agent.
    places: BTreeMap<String, Place>,
    /// Who has asked for input, as `agent` or `agent/skill`.
    asker: Option<String>,
}

impl Thread {
    pub(crate) const LIFETIME: Duration = Duration::from_hours(7 * 24);

    /// A conversation under an id that Usher has just made. No caller or end user can reach another's.
    pub(crate) fn new(identity: &Identity, claimed_user: Option<&str>, id: &str) -> Self {
        let kind = if identity.verified_user.is_some() { "verified thread" } else { "thread" };
        let key = key([kind, identity.name(), identity.user(claimed_user).unwrap_or_default(), id]);
        Self { key, ..Self::default() }
    }

    /// Has it kept only if the agent asks for input, since its caller asked for no conversation.
    pub(crate) fn only_for_a_question(self) -> Self {
        Self { is_unasked_for: true, ..self }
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
        let key = Self::new(identity, claimed_user, id).key;
        let known: Option<Self> = context.gateway.notes.get(&key).await?;
        Ok(Self { key, ..known.unwrap_or_default() })
    }

    pub(super) fn history(&self) -> &[Turn] {
        &self.history
    }

    /// Where `agent` would start another task of this conversation.
    pub(super) fn place(&self, agent: &str) -> Option<Place> {
        let place = self.places.get(agent)?.clone();
        Some(Place { task: None, told: Told::default(), ..place })
    }

    pub(super) fn question(&self) -> Option<(String, Place)> {
        let asker = self.asker.as_ref()?;
        Some((asker.clone(), self.places.get(asker.split('/').next()?)?.clone()))
    }

    fn save(&self, context: Context<'_>) {
        context.gateway.notes.put(Note::new(self.key.clone(), self, Self::LIFETIME));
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

/// The request's conversation as it is now, since another turn of it may have ended meanwhile.
async fn latest(context: Context<'_>, request: &Request) -> Option<Thread> {
    let known = request.thread.as_ref()?;
    let stored = if known.is_unasked_for {
        None
    } else {
        context.gateway.notes.get(&known.key).await.ok().flatten()
    };
    Some(stored.map_or_else(|| known.clone(), |stored| Thread { key: known.key.clone(), ..stored }))
}

/// Keeps where a conversation is, while its turn is still running.
pub(super) async fn note_place(
    context: Context<'_>,
    request: &Request,
    target: &Target,
    place: &Place,
) {
    if let Some(mut thread) = latest(context, request).await {
        thread.places.insert(target.agent.to_string(), place.clone());
        thread.target.get_or_insert_with(|| target.to_string());
        thread.save(context);
    }
}

/// Keeps what the next turn will need, before this one's answer goes out.
pub(super) async fn update(
    context: Context<'_>,
    request: &Request,
    stage: Stage,
    served: Result<(&Target, &Place, Option<&Ending>), &Error>,
) {
    let Some(mut thread) = latest(context, request).await else { return };
    match served {
        Ok((target, place, ending)) => {
            let has_asked = ending.is_some_and(|ending| ending.state == State::InputRequired);
            thread.asker = has_asked.then(|| target.to_string());
            thread.places.insert(target.agent.to_string(), place.clone());
            let turns = request.kept_turns().and_then(<[Turn]>::last).zip(ending);
            if let Some((turn, ending)) = turns.filter(|(_, ending)| ending.state != State::Failed)
            {
                thread.add(Speaker::User, &turn.parts);
                thread.add(Speaker::Agent, &ending.parts);
                // A tool holds no conversation, and the fallback was nobody's choice.
                let is_tool =
                    context.snapshot.policy.agents[target.agent_index].protocol == Protocol::Mcp;
                if !is_tool && stage != Stage::Fallback {
                    thread.target = Some(target.to_string());
                }
            }
        }
        // The agent may have lost or ended its task, which must not fail every later turn too.
        Err(error)
            if thread.asker.is_some() && error.of_agent().is_some_and(|e| !e.is_unsent()) =>
        {
            thread.asker = None;
        }
        Err(_) => return,
    }
    if thread.asker.is_some() || !thread.is_unasked_for {
        thread.save(context);
    }
}
