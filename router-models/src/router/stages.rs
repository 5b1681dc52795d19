//! The stages of routing, in order. The first that decides wins.

use std::cell::LazyCell;
use std::sync::Arc;

use usher_router_config::{Rule, RuleInput, Skill, Unresolved};

use super::Router;
use crate::conversation::{Belief, Observation, clear_choice};
use crate::encoder::EncoderError;
use crate::message::Transition;
use crate::semantic::{Ranked, Ranking};
use crate::{
    AgentSet, Candidate, Decision, Query, RouteError, Settings, Stage, Target, judge, text,
};

const SHOWN_CANDIDATES: usize = 5;
/// However long a conversation is, only this many of its latest passages are read, and its opening.
const MAX_HISTORY_PASSAGES: usize = 24;
/// Parsing this many bytes counts as one passage against [`MAX_HISTORY_PASSAGES`].
const PASSAGE_BYTES: usize = 4 << 10;
const MAX_JUDGED_BYTES: usize = 2000;
/// Rules read this much of a message, taken from both ends.
const MAX_SCANNED_BYTES: usize = 256 * 1024;

/// A query, with the agents that could take it and the settings that apply to it.
struct RouteContext<'a> {
    query: &'a Query<'a>,
    eligible: AgentSet,
    settings: Settings,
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
            Err(_) if fallback.is_some() => undecided(&Ranking::default(), false),
            decided => decided?,
        };
        if let (None, Some(fallback)) = (&decision.target, fallback) {
            decision.candidates.extend(
                decision.candidates.is_empty().then(|| Candidate::given(fallback.clone(), 0.0)),
            );
            decision.stage = Stage::Fallback;
            decision.target = Some(fallback);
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
            && let Ok((ranking, _)) = self.rank_turn(&self.context(query), 0, &mut 0).await
        {
            decision.read.clone_from(&ranking.text);
            let others = undecided(&ranking, false).candidates.into_iter();
            decision
                .candidates
                .extend(others.filter(|other| Some(&other.target) != decision.target.as_ref()));
        }
    }

    /// The skills that are nearest in meaning to the latest turn, best first: a search, not a
    /// decision. With the classifier off there are at least ten, if as many are allowed.
    pub async fn search(&self, query: &Query<'_>) -> Result<Vec<Candidate>, RouteError> {
        let (ranking, _) = self.rank_turn(&self.context(query), 0, &mut 0).await?;
        Ok(ranking.ranked.iter().map(|ranked| ranked.candidate.clone()).collect())
    }

    fn context<'a>(&self, query: &'a Query<'a>) -> RouteContext<'a> {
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
        let (ranking, trimmed) = self.rank_turn(context, 0, &mut 0).await?;
        let decide = |stage, target: &Target| {
            let mut same_agent = ranking
                .ranked
                .iter()
                .map(|r| &r.candidate)
                .filter(|c| c.target.agent_index == target.agent_index);
            let candidate =
                same_agent.clone().find(|c| c.target == *target).or_else(|| same_agent.next());
            let score = candidate
                .map_or(0.0, |c| if stage == Stage::Similarity { c.similarity } else { c.score });
            Decision { target: Some(target.clone()), stage, score, ..undecided(&ranking, trimmed) }
        };
        let own_choice = match ranking.by_similarity(context.settings) {
            Some(similar) => Some((Stage::Similarity, &similar.target)),
            None => ranking
                .by_classifier(context.settings)
                .map(|likely| (Stage::Classifier, &likely.target)),
        };

        let stands_alone = ranking.transition == Transition::NewTopic
            || clear_choice(&ranking, context.settings).is_some();
        if !stands_alone {
            let mut belief = self.belief_from_history(context).await?;
            if belief.has_begun {
                belief.observe(&Observation::Weighed(Arc::clone(&ranking)), context.settings);
                let agrees = |leader: &&Target| {
                    !ranking.is_follow_up()
                        && own_choice.is_some_and(|(_, own)| own.agent_index == leader.agent_index)
                };
                if let Some(leader) = belief.leader().filter(|leader| !agrees(leader)) {
                    return Ok(decide(Stage::Conversation, leader));
                }
            }
        }
        Ok(match own_choice {
            Some((stage, target)) => decide(stage, target),
            None => match self.judge(context, &ranking).await {
                Some(target) => decide(Stage::Judge, target),
                None => undecided(&ranking, trimmed),
            },
        })
    }

    /// Ranks the turn that is `back` turns before the latest, and says whether it was trimmed.
    /// Adds the number of passages that it cost to `read`.
    async fn rank_turn(
        &self,
        context: &RouteContext<'_>,
        back: usize,
        read: &mut usize,
    ) -> Result<(Arc<Ranking>, bool), RouteError> {
        let Some(semantic) = &self.semantic else {
            *read += 1;
            return Ok(Default::default());
        };
        let message = semantic.read(&context.query.conversation.user_turn(back));
        *read += message.passages.len() + message.parsed_bytes / PASSAGE_BYTES;
        let ranking =
            semantic.rank(&message, context.query, &context.eligible, context.settings).await?;
        Ok((ranking, message.trimmed))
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
                    let (ranking, _) = self.rank_turn(context, back, &mut read).await?;
                    let clear =
                        clear_choice(&ranking, context.settings).map(|clear| clear.target.clone());
                    clear.map_or(Observation::Weighed(ranking), Observation::Decided)
                }
            });
        }
        turns.iter().rev().for_each(|turn| belief.observe(turn, context.settings));
        Ok(belief)
    }

    async fn judge(&self, context: &RouteContext<'_>, ranking: &Ranking) -> Option<&Target> {
        let judge = context.query.judge?;
        let config = self.config.judge.as_ref()?;
        let eligible =
            ranking.ranked.iter().filter(|r| r.candidate.barred.is_none()).take(SHOWN_CANDIDATES);
        eligible.clone().next().filter(|best| best.candidate.score >= config.min_score)?;
        let options: Vec<&Skill> = eligible.map(|r| &self.catalog.skills[r.skill]).collect();
        let request =
            text::ends(&text::joined(context.query.conversation.user_turn(0)), MAX_JUDGED_BYTES)
                .into_owned();
        let answer = judge.ask(judge::prompt(&options, request)).await?;
        Some(&options[judge::verdict(&answer, &options)?].target)
    }
}

fn undecided(ranking: &Ranking, trimmed: bool) -> Decision {
    // A demoted skill is always listed, so that the explanation shows why it lost.
    let is_shown = |(position, r): &(usize, &Ranked)| *position < SHOWN_CANDIDATES || r.is_demoted;
    let shown = ranking.ranked.iter().enumerate().filter(is_shown);
    let candidates: Vec<Candidate> = shown.map(|(_, r)| r.candidate.clone()).collect();
    let score = candidates.first().map_or(0.0, |best| best.score);
    let read = ranking.text.clone();
    Decision { target: None, stage: Stage::NoRoute, score, rule: None, candidates, trimmed, read }
}
