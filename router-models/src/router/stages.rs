//! The stages of routing, in order. The first that decides wins.

use std::cell::LazyCell;
use std::sync::Arc;

use usher_router_config::{Rule, RuleInput, Unresolved};

use super::{Router, parts};
use crate::conversation::{Belief, Observation, clear_choice};
use crate::encoder::EncoderError;
use crate::message::Transition;
use crate::semantic::{LOADING, Ranking};
use crate::{
    AgentSet, Candidate, Decision, Part, Query, RouteError, Settings, Stage, Target, text,
};

/// However long a conversation is, only this many of its latest passages are read, and its opening.
const MAX_HISTORY_PASSAGES: usize = 24;
/// Parsing this many bytes counts as one passage against [`MAX_HISTORY_PASSAGES`].
const PASSAGE_BYTES: usize = 4 << 10;
/// Rules read this much of a message, taken from both ends.
const MAX_SCANNED_BYTES: usize = 256 * 1024;

/// A query, with the agents that could take it and the settings that apply to it.
pub(super) struct RouteContext<'a> {
    pub(super) query: &'a Query<'a>,
    pub(super) eligible: AgentSet,
    pub(super) settings: Settings,
}

/// One user turn, compared with the skills.
#[derive(Default)]
pub(super) struct ReadTurn {
    /// That of the whole turn or, if it has parts, of the one that decides.
    pub(super) ranking: Arc<Ranking>,
    trimmed: bool,
    parts: Vec<Part>,
}

impl Router {
    /// Decides where a request goes.
    pub async fn route(&self, query: &Query<'_>) -> Result<Decision, RouteError> {
        let context = self.context(query);
        let is_eligible = |target: &Target| context.eligible.contains(target.agent_index);
        let owner = || query.owner.and_then(|owner| self.find(owner)).filter(is_eligible);
        if let Some(target) = self.named_target(query)?.or_else(owner) {
            return Ok(Decision::certain(Stage::Explicit, target, None));
        }
        if let Some(rule) = self.matching_rule(&context, 0) {
            return Ok(Decision::certain(
                Stage::Rule,
                rule.target.clone(),
                Some(Arc::clone(&rule.name)),
            ));
        }

        let fallback = self.fallback.clone().filter(is_eligible);
        let mut decision = match Box::pin(self.by_meaning(&context)).await {
            Err(refused @ RouteError::Encoder(EncoderError::Refused)) => return Err(refused),
            // Without the encoder, the fallback is still better than no answer.
            Err(_) if fallback.is_some() => Decision::none(),
            decided => decided?,
        };
        if let (None, Some(fallback)) = (&decision.target, fallback) {
            decision.candidates.extend(
                decision.candidates.is_empty().then(|| Candidate::given(fallback.clone(), 0.0)),
            );
            decision.stage = Stage::Fallback;
            decision.target = Some(fallback);
        }
        let is_too_early = decision.candidates.iter().any(|one| one.barred == Some(LOADING));
        if decision.target.is_none() && is_too_early {
            return Err(EncoderError::NotOnDisk.into());
        }
        Ok(decision)
    }

    /// The name of the rule that matches the latest turn, if that rule has `sticky: false`.
    pub fn aside_rule(&self, query: &Query<'_>) -> Option<Arc<str>> {
        let rule = self.matching_rule(&self.context(query), 0)?;
        (!rule.is_sticky).then(|| Arc::clone(&rule.name))
    }

    /// Like [`Router::route`], but ranks the skills even when an earlier stage decides.
    pub async fn explain(&self, query: &Query<'_>) -> Result<Decision, RouteError> {
        let mut decision = self.route(query).await?;
        self.add_rivals(query, &mut decision).await;
        Ok(decision)
    }

    /// Adds the nearest skills to a decision that compared no texts, if the encoder answers.
    pub async fn add_rivals(&self, query: &Query<'_>, decision: &mut Decision) {
        if let Stage::Explicit | Stage::Rule = decision.stage
            && let Ok(ReadTurn { ranking, .. }) =
                self.read_turn(&self.context(query), 0, &mut 0).await
        {
            decision.read.clone_from(&ranking.text);
            let others = ranking.undecided(false).candidates.into_iter();
            decision
                .candidates
                .extend(others.filter(|other| Some(&other.target) != decision.target.as_ref()));
        }
    }

    /// The skills that are nearest in meaning to the latest turn, best first: a search, not a
    /// decision. With the classifier off there are at least ten, if as many are allowed.
    pub async fn search(&self, query: &Query<'_>) -> Result<Vec<Candidate>, RouteError> {
        let Some(semantic) = &self.semantic else { return Ok(Vec::new()) };
        let RouteContext { eligible, settings, .. } = self.context(query);
        let message = semantic.read(&query.conversation.user_turn(0));
        let ranking = semantic.rank(&message, query, &eligible, settings).await?;
        Ok(ranking.ranked.iter().map(|ranked| ranked.candidate.clone()).collect())
    }

    pub(super) fn context<'a>(&self, query: &'a Query<'a>) -> RouteContext<'a> {
        RouteContext {
            query,
            eligible: self.catalog.eligible(&query.allowed, query.needs),
            settings: query.settings.unwrap_or(self.settings),
        }
    }

    /// The rule for the user turn that is `back` turns before the latest.
    fn matching_rule(&self, context: &RouteContext<'_>, back: usize) -> Option<&Rule> {
        let query = context.query;
        let input = RuleInput {
            caller: query.caller,
            headers: query.headers,
            eligible: &context.eligible,
            skips_sticky_rules: query.is_aside && back == 0,
        };
        let whole = LazyCell::new(|| text::joined(query.conversation.user_turn(back)));
        let scanned = LazyCell::new(|| text::ends(&whole, MAX_SCANNED_BYTES));
        self.rules.first_match(&input, || &**scanned)
    }

    fn named_target(&self, query: &Query<'_>) -> Result<Option<Target>, RouteError> {
        let Some(model) = query.model else { return Ok(None) };
        let (agent_index, found) = match self.catalog.resolve(model) {
            Ok(target) => (target.agent_index, Ok(Some(target))),
            Err(Unresolved::Skill { agent_index, message }) => {
                (agent_index, Err(RouteError::UnknownSkill(message)))
            }
            // Any other model name is routed, so that a chat client needs only a new base URL.
            Err(Unresolved::Agent) => return Ok(None),
        };
        let agent = || model.split('/').next().unwrap_or(model).to_owned();
        match self.catalog.accepts[agent_index].lacks(query.needs) {
            _ if !query.allowed.contains(agent_index) => Err(RouteError::Forbidden(agent())),
            Some(need) => Err(RouteError::NotAccepted(agent(), need)),
            None => found,
        }
    }

    /// Runs the `similarity`, `classifier`, `conversation` and `judge` stages.
    async fn by_meaning(&self, context: &RouteContext<'_>) -> Result<Decision, RouteError> {
        if self.lacks_index() {
            return Err(EncoderError::Down("the triggers are not embedded yet".to_owned()).into());
        }
        let turn = self.read_turn(context, 0, &mut 0).await?;
        let is_compound = !turn.parts.is_empty();
        let mut decision = self.decide_turn(context, turn).await?;
        // A verdict on the whole message must not be learned for its first request's words.
        decision.sample.take_if(|_| is_compound);
        Ok(decision)
    }

    async fn decide_turn(
        &self,
        context: &RouteContext<'_>,
        ReadTurn { ranking, trimmed, parts }: ReadTurn,
    ) -> Result<Decision, RouteError> {
        let own = match parts.first() {
            Some(first) => ranking.decision(first.stage, &first.target, trimmed),
            None => ranking.own_decision(context.settings, trimmed),
        };
        let stands_alone = ranking.transition == Transition::NewTopic
            || clear_choice(&ranking, context.settings).is_some();
        if !stands_alone {
            let mut belief = self.belief_from_history(context).await?;
            if belief.has_begun {
                belief.observe(&Observation::Weighed(Arc::clone(&ranking)), context.settings);
                let agrees = |leader: &Target| {
                    let mut choices = own.target.iter().chain(&own.equals);
                    !ranking.is_follow_up()
                        && choices.any(|own| own.agent_index == leader.agent_index)
                };
                match belief.leader() {
                    Some(leader) if !agrees(leader) => {
                        return Ok(ranking.decision(Stage::Conversation, leader, trimmed));
                    }
                    Some(leader) => return Ok(Decision { parts, ..staying_with(leader, own) }),
                    None => {}
                }
            }
        }
        Ok(self.judged(context, &ranking, Decision { parts, ..own }).await)
    }

    /// Ranks the turn that is `back` turns before the latest. Adds the passages that it cost to `read`.
    pub(super) async fn read_turn(
        &self,
        context: &RouteContext<'_>,
        back: usize,
        read: &mut usize,
    ) -> Result<ReadTurn, RouteError> {
        let Some(semantic) = &self.semantic else {
            *read += 1;
            return Ok(ReadTurn::default());
        };
        let message = semantic.read(&context.query.conversation.user_turn(back));
        *read += message.passages.len() + message.parsed_bytes / PASSAGE_BYTES;
        let whole =
            semantic.rank(&message, context.query, &context.eligible, context.settings).await?;
        let (parts, rankings): (Vec<_>, Vec<_>) =
            match whole.is_known_text(&message.passages[0].text) {
                true => Default::default(),
                false => parts::find(semantic, context, &message, read).await?.into_iter().unzip(),
            };
        // After a turn that was split, the conversation is with the agent that answered last.
        let deciding =
            if back > 0 && self.config.split { rankings.last() } else { rankings.first() };
        Ok(ReadTurn {
            ranking: deciding.cloned().unwrap_or(whole),
            trimmed: message.trimmed,
            parts,
        })
    }

    /// Reads earlier turns back to the last clear one, and then weighs them in order.
    async fn belief_from_history(&self, context: &RouteContext<'_>) -> Result<Belief, RouteError> {
        let conversation = context.query.conversation;
        let mut belief = Belief::default();
        let opening = conversation.turns().saturating_sub(1);
        if opening == 0 || self.config.conversation == Some(false) {
            return Ok(belief);
        }
        let remembered = conversation.remembered(MAX_HISTORY_PASSAGES).await;
        let remembered = remembered.and_then(|(back, name)| Some((back, self.find(&name)?)));
        let remembered =
            remembered.filter(|(_, target)| context.eligible.contains(target.agent_index));

        let mut turns = Vec::new();
        let mut read = 0;
        let mut back = 0;
        while back < opening && !turns.last().is_some_and(Observation::resets_history) {
            back = if read < MAX_HISTORY_PASSAGES { back + 1 } else { opening };
            turns.push(match (&remembered, self.matching_rule(context, back)) {
                (Some((at, target)), _) if *at <= back => Observation::Decided(target.clone()),
                (_, Some(rule)) if rule.is_sticky => Observation::Decided(rule.target.clone()),
                (_, Some(_)) => {
                    read += 1;
                    continue;
                }
                _ => {
                    let ranking = self.read_turn(context, back, &mut read).await?.ranking;
                    let clear =
                        clear_choice(&ranking, context.settings).map(|clear| clear.target.clone());
                    clear.map_or(Observation::Weighed(ranking), Observation::Decided)
                }
            });
        }
        turns.iter().rev().for_each(|turn| belief.observe(turn, context.settings));
        Ok(belief)
    }
}

/// `own`, at the conversation's agent, which is its target or one of its equals.
fn staying_with(leader: &Target, mut own: Decision) -> Decision {
    let mut equals = std::mem::take(&mut own.equals).into_iter();
    own.target = equals.find(|equal| equal.agent_index == leader.agent_index).or(own.target);
    own
}
