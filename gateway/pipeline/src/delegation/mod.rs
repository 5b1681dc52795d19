//! Agents that call agents: the signed call path, and the root whose deadline and budget they share.

mod lineage;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use ring::hmac;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use usher_ledger::Payer;
use usher_policies::{Account, Identity, Policy, Tags, Token};
use usher_protocol::{InvalidRequest, Request};
use usher_store::hash_key;
use usher_store::time::{ms_after, time_until};

pub use self::lineage::Lineage;
use crate::replicas::{Lock, Peers};
use crate::tags::{self, GivenTags};
use crate::{Error, Owner, Snapshot};

const HEADER: &str = "x-usher-call-path";
const BAGGAGE_KEY: &str = "usher.call_path";
const TIMEOUT_HEADER: &str = "x-usher-timeout-ms";

/// The root requests whose agents may be calling others now.
pub(crate) struct Trees {
    key: hmac::Key,
    roots: Mutex<HashMap<Arc<str>, Arc<Root>>>,
    peers: Arc<Peers>,
}

pub(crate) struct Root {
    pub(crate) id: Arc<str>,
    /// What its tokens name. Each call of a task has its own.
    key: Arc<str>,
    payer: Payer,
    /// The [`Owner::person_key`] of its sender.
    person: Arc<str>,
    accounts: Vec<Account>,
    tags: GivenTags,
    deadline: Instant,
}

/// A root as other replicas find it.
#[derive(Serialize, Deserialize)]
struct SharedRoot {
    id: Arc<str>,
    payer: Payer,
    #[serde(default)]
    person: Option<Arc<str>>,
    #[serde(flatten)]
    tags: GivenTags,
    deadline_ms: i64,
}

/// The caller that had this name and id, whatever it is called now.
fn find(
    snapshot: &Snapshot,
    caller: &str,
    id: Option<&str>,
    team: &Option<Arc<str>>,
    user: Option<Arc<str>>,
) -> Result<Identity, Error> {
    let gone = || Error::Forbidden(format!("the policy no longer has the caller `{caller}`"));
    let caller = snapshot.policy.caller_by_id(id.unwrap_or(caller), caller).ok_or_else(gone)?;
    snapshot.policy.identity(caller.name(), team.as_deref(), user).ok_or_else(gone)
}

impl Root {
    /// With the accounts that `snapshot` gives its payer.
    fn rebuild(
        snapshot: &Snapshot,
        id: &Arc<str>,
        key: &Arc<str>,
        payer: Payer,
        person: Arc<str>,
        tags: GivenTags,
        deadline: Instant,
    ) -> Result<Self, Error> {
        let workflows = payer.workflows.iter().filter_map(|name| snapshot.target(name));
        let workflows = workflows.map(|to| snapshot.policy.agents[to.agent_index].account.clone());
        let verified_user = payer.user.clone().filter(|_| payer.issuer.is_some());
        let sender =
            find(snapshot, &payer.caller, payer.caller_id.as_deref(), &payer.team, verified_user)?;
        let sender = Identity { token: payer.issuer.as_deref().map(Token::from_issuer), ..sender };
        let accounts = sender.accounts(payer.user.as_deref()).chain(workflows).collect();
        Ok(Self {
            id: Arc::clone(id),
            key: Arc::clone(key),
            payer,
            person,
            accounts,
            tags,
            deadline,
        })
    }

    fn lock_name(key: &str) -> String {
        format!("root {key}")
    }

    /// The root that tokens name by `key`, in this process or in another.
    async fn living(
        trees: &Trees,
        snapshot: &Snapshot,
        key: &Arc<str>,
    ) -> Result<Option<Arc<Self>>, Error> {
        if let Some(root) = trees.roots.lock().get(key) {
            return Ok(Some(Arc::clone(root)));
        }
        let holder = trees.peers.holder_elsewhere(&Self::lock_name(key)).await?;
        let rebuild = |SharedRoot { id, payer, person, tags, deadline_ms }| {
            // A replica of an earlier release names nobody, so this tree shares nothing.
            let person = person.unwrap_or_else(|| Arc::clone(&id));
            let deadline = Instant::now() + time_until(deadline_ms);
            Self::rebuild(snapshot, &id, key, payer, person, tags, deadline).map(Arc::new)
        };
        holder.and_then(|(_, detail)| serde_json::from_str(&detail).ok()).map(rebuild).transpose()
    }
}

/// What a token says.
#[derive(Serialize, Deserialize)]
struct CallPath {
    root: Arc<str>,
    /// The request that its recipient is serving.
    parent: Arc<str>,
    /// The agents so far. The last is the recipient.
    agents: Vec<Arc<str>>,
}

/// Who sent a request, and on whose behalf.
pub struct Sender {
    pub identity: Identity,
    /// The request that began the tree, and the one that this is a call of.
    pub(crate) tree: Option<(Arc<Root>, Arc<str>)>,
    path: Vec<Arc<str>>,
    /// When the caller or its root stops waiting.
    pub deadline: Option<Instant>,
    /// Whether a background task is sending in its caller's name.
    pub is_task: bool,
    /// Those of its root, its caller and its header.
    tags: Tags,
    metadata_tags: OnceLock<Tags>,
}

/// Keeps a root's tokens valid.
pub(crate) struct RootGuard<'a> {
    trees: &'a Trees,
    key: Arc<str>,
    lock: Option<Lock>,
}

impl Drop for RootGuard<'_> {
    fn drop(&mut self) {
        self.trees.roots.lock().remove(&self.key);
    }
}

impl Trees {
    pub(crate) fn new(secret: &str, peers: Arc<Peers>) -> Self {
        Self {
            key: hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()),
            roots: Mutex::default(),
            peers,
        }
    }

    fn sign(&self, path: &CallPath) -> String {
        let claims = serde_json::to_vec(path).unwrap_or_default();
        format!("{}.{}", BASE64.encode(&claims), BASE64.encode(hmac::sign(&self.key, &claims)))
    }

    fn verify(&self, token: &str) -> Option<CallPath> {
        let (claims, tag) = token.split_once('.')?;
        let claims = BASE64.decode(claims).ok()?;
        hmac::verify(&self.key, &claims, &BASE64.decode(tag).ok()?).ok()?;
        serde_json::from_slice(&claims).ok()
    }
}

fn token(headers: &HeaderMap) -> Option<&str> {
    let in_baggage = || {
        let lists = headers.get_all("baggage").iter().filter_map(|list| list.to_str().ok());
        let mut entries =
            lists.flat_map(|list| list.split(',')).filter_map(|entry| entry.split_once('='));
        entries.find(|(key, _)| key.trim() == BAGGAGE_KEY)?.1.split(';').next()
    };
    headers
        .get(HEADER)
        .map(|token| token.to_str().unwrap_or_default())
        .or_else(in_baggage)
        .map(str::trim)
}

fn own_deadline(headers: &HeaderMap) -> Result<Option<Instant>, Error> {
    let Some(given) = headers.get(TIMEOUT_HEADER) else { return Ok(None) };
    let message = format!("`{TIMEOUT_HEADER}` must be a whole number of milliseconds");
    let wait = given.to_str().ok().and_then(|text| text.parse::<u32>().ok());
    let wait = wait.ok_or(InvalidRequest::new(message))?;
    Ok(Some(Instant::now() + Duration::from_millis(wait.into())))
}

impl Sender {
    /// For work that is in no tree of calls, and has no deadline.
    pub fn alone(identity: Identity) -> Self {
        let tags = identity.caller.tags.clone();
        Self {
            identity,
            tree: None,
            path: Vec::new(),
            deadline: None,
            is_task: false,
            tags,
            metadata_tags: OnceLock::new(),
        }
    }

    pub(crate) async fn new(
        trees: &Trees,
        snapshot: &Snapshot,
        headers: &HeaderMap,
        identity: Identity,
        is_resent: bool,
    ) -> Result<Self, Error> {
        let refuse = |cause: &str| Error::Forbidden(format!("the call path {cause}"));
        let deadline = own_deadline(headers)?;
        let tags = identity.caller.tags.or(&tags::in_header(headers)?);
        let agent = identity.caller.acts_as.clone();
        let Some(token) = token(headers) else {
            if identity.caller.requires_call_path && !is_resent {
                return Err(refuse(&format!(
                    "is missing; send back the `{HEADER}` that the agent got"
                )));
            }
            let path = agent.into_iter().collect();
            return Ok(Self { path, deadline, tags, ..Self::alone(identity) });
        };
        let CallPath { root, parent, agents } =
            trees.verify(token).ok_or_else(|| refuse("was not signed by this gateway"))?;
        if agents.last() != agent.as_ref() {
            return Err(refuse("was given to another agent"));
        }
        let root = Box::pin(Root::living(trees, snapshot, &root)).await?;
        let root = root.filter(|root| Instant::now() < root.deadline);
        let root = root.ok_or_else(|| refuse("has expired, since its root request has ended"))?;
        let deadline = deadline.into_iter().chain([root.deadline]).min();
        let tags = root.tags.deliberate.or(&tags.without(&root.tags.from_metadata));
        Ok(Self {
            tree: Some((root, parent)),
            path: agents,
            deadline,
            tags,
            ..Self::alone(identity)
        })
    }

    /// Takes tags from its first request, which is its own. Any later one is Usher's, on its behalf.
    pub(crate) fn note_metadata(&self, request: &Request, policy: &Policy) {
        self.metadata_tags
            .get_or_init(|| self.roots_metadata().or(&tags::in_metadata(request, policy)));
    }

    fn roots_metadata(&self) -> Tags {
        self.tree.as_ref().map(|(root, _)| root.tags.from_metadata.clone()).unwrap_or_default()
    }

    pub(crate) fn tags(&self) -> GivenTags {
        let from_metadata =
            self.metadata_tags.get().cloned().unwrap_or_else(|| self.roots_metadata());
        GivenTags { deliberate: self.tags.clone(), from_metadata }
    }

    pub(crate) fn last_agent(&self) -> Option<&str> {
        self.path.last().map(|name| &**name)
    }

    pub(crate) fn check_path(&self, next: &Arc<str>, max_depth: usize) -> Result<(), Error> {
        let is_repeated = self.path.contains(next);
        if is_repeated || self.path.len() >= max_depth {
            let path = self.path.iter().chain([next]).cloned().collect();
            return Err(Error::Loop { path, max_depth: (!is_repeated).then_some(max_depth) });
        }
        Ok(())
    }

    pub(crate) fn roots_accounts(&self) -> impl Iterator<Item = Account> {
        self.tree.iter().flat_map(|(root, _)| root.accounts.iter().cloned())
    }

    pub(crate) fn payer(&self) -> Option<Payer> {
        self.root_of_tree().cloned()
    }

    /// Who began the tree of calls that its request is part of.
    pub(crate) fn root_of_tree(&self) -> Option<&Payer> {
        self.tree.as_ref().map(|(root, _)| &root.payer)
    }

    pub(crate) fn team(&self) -> Option<Arc<str>> {
        self.identity.team.as_ref().map(|team| Arc::clone(&team.scope.name))
    }

    /// Who pays for all that its request leads to.
    pub(crate) fn root_payer(&self, claimed_user: Option<&str>) -> Payer {
        self.payer().unwrap_or_else(|| Payer {
            caller: Arc::clone(self.identity.name()),
            caller_id: self.identity.caller.distinct_id(),
            team: self.team(),
            user: self.identity.user(claimed_user).map(Arc::from),
            issuer: self.identity.user_issuer().cloned(),
            workflows: Vec::new(),
        })
    }

    /// Who began the tree of calls that its request is part of, or else sent it.
    pub fn person(&self, claimed_user: Option<&str>) -> Arc<str> {
        match &self.tree {
            Some((root, _)) => Arc::clone(&root.person),
            None => Owner::new(&self.identity, claimed_user).person_key().into(),
        }
    }

    /// Whose session with an MCP server it uses. An agent has one for each person that it serves.
    pub(crate) fn session_key(&self, claimed_user: Option<&str>) -> String {
        hash_key([
            &*Owner::new(&self.identity, claimed_user).user_key(),
            &*self.person(claimed_user),
        ])
    }

    fn root_id(&self, request: &Arc<str>) -> Arc<str> {
        Arc::clone(self.tree.as_ref().map_or(request, |(root, _)| &root.id))
    }
}

/// The call to an agent that may call others.
pub(crate) struct Delegation<'a> {
    pub(crate) sender: &'a Sender,
    /// The end user that the request names.
    pub(crate) user: Option<&'a str>,
    pub(crate) agent: &'a Arc<str>,
    pub(crate) request_id: &'a Arc<str>,
    pub(crate) time_left: Duration,
}

/// Adds the agent's token to its headers.
pub(crate) async fn add_call_path<'a>(
    trees: &'a Trees,
    Delegation { sender, user, agent, request_id: id, time_left }: Delegation<'_>,
    headers: &mut HeaderMap,
) -> Option<RootGuard<'a>> {
    let agents = sender.path.iter().chain([agent]).cloned().collect();
    // A task outlasts its root request, so each of its calls keeps its own tokens valid.
    let living = sender.tree.as_ref().filter(|_| !sender.is_task);
    let root = Arc::clone(living.map_or(id, |(root, _)| &root.key));
    let token = trees.sign(&CallPath { root, parent: Arc::clone(id), agents });

    let passed_on = headers.get_all("baggage").iter().filter_map(|list| list.to_str().ok());
    let others =
        passed_on.flat_map(|list| list.split(',')).filter(|entry| !entry.contains(BAGGAGE_KEY));
    let baggage = others.fold(format!("{BAGGAGE_KEY}={token}"), |list, entry| list + "," + entry);
    for (name, value) in [(HEADER, token), ("baggage", baggage)] {
        HeaderValue::try_from(value).map(|value| headers.insert(name, value)).ok();
    }

    if living.is_some() {
        return None;
    }
    let own_end = Instant::now() + time_left;
    let root = Root {
        id: sender.root_id(id),
        key: Arc::clone(id),
        payer: sender.root_payer(user),
        person: sender.person(user),
        tags: sender.tags(),
        accounts: match &sender.tree {
            Some(_) => sender.roots_accounts().collect(),
            None => sender.identity.accounts(user).collect(),
        },
        deadline: sender.deadline.map_or(own_end, |deadline| deadline.min(own_end)),
    };
    let deadline_ms = ms_after(root.deadline - Instant::now());
    let shared = SharedRoot {
        id: Arc::clone(&root.id),
        payer: root.payer.clone(),
        person: Some(Arc::clone(&root.person)),
        tags: root.tags.clone(),
        deadline_ms,
    };
    trees.roots.lock().insert(Arc::clone(id), Arc::new(root));
    let mut guard = RootGuard { trees, key: Arc::clone(id), lock: None };
    // Without the store, the call goes ahead, and only its calls to other replicas are refused.
    let detail = serde_json::to_string(&shared).unwrap_or_default();
    guard.lock = trees.peers.try_lock(Root::lock_name(id), detail).await.ok().flatten();
    Some(guard)
}
