//! Looks at agents: reads their cards and lists, and probes the endpoints that are out.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;
use usher_agents::Protocol;
use usher_agents::buffer::{BufferLimits, BufferPool};
use usher_agents::http::{Client, Line, NoTrustRoots};
use usher_agents::offer::Offer;
use usher_agents::pool::{Member, Pool};
use usher_policies::{Agent, Policy};

use crate::store::StateFolder;

const MEETING_POLL: Duration = Duration::from_millis(5);

/// Also holds the connections and the buffers that all calls to agents draw on.
pub(crate) struct Scout {
    pub(crate) client: Client,
    pub(crate) buffers: BufferPool,
    folder: PathBuf,
    looks: TaskTracker,
}

impl Scout {
    pub(crate) fn new(state: &StateFolder) -> Result<Arc<Self>, NoTrustRoots> {
        let (buffers, looks) = (BufferPool::default(), TaskTracker::new());
        Ok(Arc::new(Self { client: Client::new()?, buffers, folder: state.offers(), looks }))
    }

    pub(crate) fn line<'a>(&'a self, policy: &Policy, agent: &'a Agent) -> Line<'a> {
        // Answers are paid for, so they get room that new requests cannot take.
        let limits = BufferLimits { total: 2 * policy.edge.buffers.total, ..policy.edge.buffers };
        Line {
            client: &self.client,
            tls: agent.tls.as_ref(),
            timeouts: agent.timeouts,
            buffers: &self.buffers,
            limits,
        }
    }

    /// Starts each look that is due. An endpoint has one at a time.
    pub(crate) fn look(self: &Arc<Self>, policy: &Arc<Policy>, pools: &[Arc<Pool>]) {
        for (index, pool) in pools.iter().enumerate() {
            for (position, member) in pool.members().iter().enumerate() {
                if member.health.begin_look(&member.site.link, policy.health) {
                    let (scout, policy, pool) =
                        (Arc::clone(self), Arc::clone(policy), Arc::clone(pool));
                    self.looks.spawn(async move {
                        scout
                            .look_at(&policy, &policy.agents[index], &pool.members()[position])
                            .await;
                    });
                }
            }
        }
    }

    /// Gives agents that were never seen this long to say what they offer. The rest do so later.
    pub(crate) async fn meet(
        self: &Arc<Self>,
        policy: &Arc<Policy>,
        pools: &[Arc<Pool>],
        patience: Duration,
    ) {
        self.look(policy, pools);
        let (deadline, members) =
            (Instant::now() + patience, || pools.iter().flat_map(|pool| pool.members()));
        while Instant::now() < deadline && members().any(|member| member.health.is_unseen()) {
            sleep(MEETING_POLL).await;
        }
    }

    async fn look_at(&self, policy: &Policy, agent: &Agent, member: &Member) {
        let change = member.health.end_look(member.site.link.probe(self.line(policy, agent)).await);
        let (agent, endpoint) = (&**agent.name(), member.site.link.origin());
        if let Some(problem) = change.problem {
            tracing::warn!(agent, endpoint, problem, "an agent cannot be used");
        }
        if change.has_returned {
            tracing::info!(agent, endpoint, "an endpoint is back");
        }
        if let Some(offer) = member.health.offer().filter(|_| change.has_new_offer) {
            let path = offer_file(&self.folder, member);
            // Without the file, a start during an outage only knows less.
            drop(tokio::task::spawn_blocking(move || save(&path, &offer)).await);
        }
    }
}

fn offer_file(folder: &Path, member: &Member) -> PathBuf {
    folder.join(format!("{}.json", member.id))
}

fn save(path: &Path, offer: &Offer) -> anyhow::Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec(offer)?)?;
    Ok(file.persist(path).map(drop)?)
}

impl Scout {
    /// What an agent's first endpoint that has answered last offered.
    pub(crate) fn live_offer(pool: &Pool) -> Option<Arc<Offer>> {
        let mut offers = pool.members().iter().filter_map(|member| member.health.offer());
        let first = offers.next()?;
        // An endpoint of a version that is not allowed offers nothing.
        Some(if first.skills.is_empty() { offers.next().unwrap_or(first) } else { first })
    }

    /// What it offered before this process began. This blocks.
    pub(crate) fn saved_offer(pool: &Pool, state: &StateFolder) -> Option<Arc<Offer>> {
        let speaking =
            pool.members().iter().filter(|member| member.site.link.protocol() != Protocol::OpenAi);
        let mut files =
            speaking.filter_map(|member| std::fs::read(offer_file(&state.offers(), member)).ok());
        files.find_map(|file| serde_json::from_slice(&file).ok())
    }
}
