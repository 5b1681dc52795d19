//! An agent's endpoints: which are healthy, how loaded each is, and which takes the next call.

mod health;
mod seats;

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;

pub use self::health::{Change, Health, HealthSettings, Standing};
pub use self::seats::Seat;
use self::seats::{Load, Queue};
use crate::Link;

/// An agent's endpoints, as the policy states them.
#[derive(Debug)]
pub struct PoolConfig {
    /// Whose they are.
    pub agent: String,
    /// At least one, unless the agent is a workflow.
    pub sites: Vec<Site>,
    /// Each version's share of new conversations. If empty, every endpoint counts the same.
    pub weights: IndexMap<String, u32>,
    /// How many calls may wait for an endpoint.
    pub queue_size: usize,
    /// How long each may wait.
    pub queue_wait: Duration,
}

/// One endpoint, as the policy states it.
#[derive(Debug, Clone)]
pub struct Site {
    /// How to call it.
    pub link: Arc<Link>,
    /// The version that it runs.
    pub version: Option<Arc<str>>,
    /// The most calls that it takes at once.
    pub max_concurrent: Option<u32>,
}

/// One endpoint, with its live state.
pub struct Member {
    /// Names it in stored tasks and contexts.
    pub id: String,
    /// What the policy says of it.
    pub site: Site,
    /// How it is doing.
    pub health: Arc<Health>,
    load: Arc<Load>,
}

impl Member {
    /// Its calls in flight.
    pub fn in_flight(&self) -> u32 {
        self.load.get()
    }
}

/// What a call needs of its endpoint.
#[derive(Debug, Clone, Copy, Default)]
pub struct Wish<'a> {
    /// Whose call it is. Senders take turns in the queue.
    pub sender: &'a str,
    /// The endpoint that holds its task or context.
    pub endpoint: Option<&'a str>,
    /// Whether no other endpoint will do, as for a task.
    pub is_bound: bool,
    /// The version that its conversation is on.
    pub version: Option<&'a str>,
    /// Calls with the same lot draw the same version.
    pub lot: Option<u64>,
    /// The endpoints that have failed it, which are the last resort.
    pub tried: &'a [String],
    /// The longest that it can wait.
    pub patience: Duration,
}

/// Why a call got no endpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoSeat {
    /// Each one that would do is out.
    Out,
    /// They are full, and so is the queue or the wait.
    Full,
}

/// An agent's endpoints under one policy.
pub struct Pool {
    members: Vec<Member>,
    weights: IndexMap<String, u32>,
    queue: Arc<Queue>,
    queue_size: usize,
    queue_wait: Duration,
}

impl Pool {
    /// An endpoint that `previous` had keeps its health, its load and its session.
    pub fn new(config: &PoolConfig, previous: Option<&Self>) -> Self {
        let member = |site: &Site| {
            let (id, mut site) = (site.link.id(&config.agent), site.clone());
            let known = previous.and_then(|pool| pool.member(&id));
            let mut health = known.map(|known| Arc::clone(&known.health));
            match known {
                Some(known) if known.site.link.can_stand_for(&site.link) => {
                    site.link = Arc::clone(&known.site.link);
                }
                // What it offers may depend on the settings that changed.
                _ if site.link.protocol() != crate::Protocol::OpenAi => health = None,
                _ => {}
            }
            let load = known.map(|known| Arc::clone(&known.load)).unwrap_or_default();
            Member { id, site, health: health.unwrap_or_default(), load }
        };
        Self {
            members: config.sites.iter().map(member).collect(),
            weights: config.weights.clone(),
            queue: previous.map(|pool| Arc::clone(&pool.queue)).unwrap_or_default(),
            queue_size: config.queue_size,
            queue_wait: config.queue_wait,
        }
    }

    /// Its endpoints, in the policy's order.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// The endpoint with that id.
    pub fn member(&self, id: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    /// How many calls are waiting for an endpoint.
    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    /// Whether its endpoints run more than one version.
    pub fn has_versions(&self) -> bool {
        self.members.windows(2).any(|pair| pair[0].site.version != pair[1].site.version)
    }

    /// Whether a healthy endpoint is left that is not among `tried`.
    pub fn has_untried(&self, tried: &[String]) -> bool {
        self.members.iter().any(|member| !member.health.is_out() && !tried.contains(&member.id))
    }

    /// Whether a call would get a place now, at `endpoint` if it needs that one.
    pub fn has_room(&self, endpoint: Option<&str>) -> bool {
        let mut suited = self.members.iter().filter(|one| endpoint.is_none_or(|id| id == one.id));
        suited.any(|member| !member.health.is_out() && seats::is_free(member))
    }

    /// Takes a place at the least loaded endpoint that suits `wish`, or waits its turn for one.
    pub async fn seat(&self, wish: Wish<'_>) -> Result<(&Member, Seat), NoSeat> {
        let suited = self.suited(wish);
        if suited.is_empty() {
            return Err(NoSeat::Out);
        }
        let seat = self
            .queue
            .take(wish.sender, &suited, self.queue_size, self.queue_wait.min(wish.patience))
            .await;
        let seat = seat.ok_or(NoSeat::Full)?;
        let member = suited.into_iter().find(|member| seat.is_at(&member.load));
        Ok((member.ok_or(NoSeat::Full)?, seat))
    }

    fn suited(&self, wish: Wish<'_>) -> Vec<&Member> {
        let mut suited: Vec<&Member> =
            self.members.iter().filter(|member| !member.health.is_out()).collect();
        let is_home = |member: &Member| wish.endpoint == Some(&member.id);
        if wish.is_bound {
            suited.retain(|member| is_home(member));
        }
        if suited.len() > 1 {
            prefer(&mut suited, |member| !wish.tried.contains(&member.id));
            prefer(&mut suited, is_home);
            let runs =
                |member: &Member, version: Option<&str>| member.site.version.as_deref() == version;
            let is_served = |version: &&str| suited.iter().any(|m| runs(m, Some(version)));
            let drawn = || {
                let lot = wish.lot.unwrap_or_else(|| fastrand::u64(..));
                let unweighted =
                    || suited[(wish.lot? % suited.len() as u64) as usize].site.version.as_deref();
                self.draw(lot, is_served).or_else(unweighted)
            };
            if let Some(version) = wish.version.filter(is_served).or_else(drawn) {
                prefer(&mut suited, |member| runs(member, Some(version)));
            }
            // Among equally loaded endpoints, none is always first.
            fastrand::shuffle(&mut suited);
        }
        suited
    }

    fn draw<'a>(&'a self, lot: u64, is_served: impl Fn(&&'a str) -> bool) -> Option<&'a str> {
        let shares =
            self.weights.iter().map(|(version, weight)| (version.as_str(), u64::from(*weight)));
        let shares = || shares.clone().filter(|(version, _)| is_served(version));
        let mut left = lot % shares().map(|(_, weight)| weight).sum::<u64>().max(1);
        let drawn = shares()
            .find(|(_, weight)| left.checked_sub(*weight).map(|rest| left = rest).is_none());
        drawn.map(|(version, _)| version)
    }
}

/// Keeps those that pass `test`, unless none does.
fn prefer(members: &mut Vec<&Member>, test: impl Fn(&Member) -> bool) {
    if members.iter().any(|member| test(member)) {
        members.retain(|member| test(member));
    }
}
