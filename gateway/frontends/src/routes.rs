//! Lists the frontends, and hands each request to the one whose route takes it.

use std::sync::Arc;

use usher_pipeline::credentials::note_address;
use usher_pipeline::replicas::PeerMessage;
use usher_pipeline::{Context, Error, RequestKind, Services, Snapshot, discover_as_sender};
use usher_tasks::Tasks;

use crate::a2a::{self, A2aTasks};
use crate::callers::CallerShares;
use crate::downstream::{Downstream, Peer};
use crate::frontend::{Head, Route};
use crate::mcp::{self, Sessions};
use crate::reply::{ErrorFormat, Lingering, Reply, offloading};
use crate::{
    anthropic, connections, embeddings, feedback, openai, origin, probes, responses, route_query,
    task_api, usage,
};

pub struct Frontends {
    pub tasks: Tasks,
    a2a_tasks: A2aTasks,
    mcp_sessions: Arc<Sessions>,
    shares: CallerShares,
    /// The first that takes a request has it.
    routes: Vec<Route>,
}

impl Frontends {
    pub fn new(services: &Arc<Services>) -> anyhow::Result<Self> {
        let a2a_tasks = A2aTasks::new(services)?;
        let mcp_sessions = Arc::new(Sessions::new(services));
        let routes = [
            anthropic::routes(),
            openai::routes(),
            responses::routes(),
            embeddings::routes(),
            a2a::routes(&a2a_tasks),
            mcp::routes(&mcp_sessions),
            task_api::routes(),
            route_query::routes(),
            feedback::routes(),
            usage::routes(),
            connections::routes(),
            probes::routes(),
        ];
        let routes = routes.into_iter().flatten().collect();
        Ok(Self {
            tasks: a2a_tasks.background.clone(),
            a2a_tasks,
            mcp_sessions,
            shares: CallerShares::default(),
            routes,
        })
    }

    /// Acts on what a caller has asked of another replica.
    pub fn deliver(&self, message: PeerMessage) {
        match message {
            PeerMessage::CancelTask(id) => _ = self.tasks.cancel_run(&id),
            PeerMessage::CancelTurn { owner, task } => self.a2a_tasks.cancel_turn(&owner, &task),
            PeerMessage::Verdict(verdict) => self.tasks.receive_verdict(verdict),
            PeerMessage::Mcp(relayed) => self.mcp_sessions.receive(relayed),
        }
    }

    /// Answers and reports one request. Returns the rest of a reply that stays open.
    pub(crate) async fn handle(
        &self,
        snapshot: &Arc<Snapshot>,
        downstream: &mut Downstream,
        peer: &Peer,
    ) -> Option<Lingering> {
        let request = downstream.head();
        let mut headers = request.headers.clone();
        if snapshot.policy.anonymous.is_some() {
            note_address(&mut headers, peer.address);
        }
        let path = request.uri.path().strip_suffix('/').unwrap_or(request.uri.path());
        let is_turned_away = peer.is_one_too_many && path != probes::HEALTH_PATH;
        let found = self.routes.iter().find_map(|route| Some((route, route.take(path, &headers)?)));
        let (route, name) = found.unzip();
        let mut context = Context::new(&self.tasks.services, snapshot, &headers);
        let discovered;
        if !snapshot.awaiting_users.is_empty() && route.is_some_and(|route| !route.is_public) {
            discovered = Box::pin(discover_as_sender(context, peer.certificate.as_ref())).await;
            context.snapshot = &discovered;
        }
        let head = Head {
            context,
            method: request.method.clone(),
            uri: request.uri.clone(),
            name: name.flatten(),
            certificate: peer.certificate.as_ref(),
            shares: &self.shares,
        };

        let format = route.map(|route| route.frontend.error_format()).unwrap_or_default();
        let route = check_method(route, &head);
        let kind = route.as_ref().map_or(RequestKind::OTHER, |route| route.kind);
        let mut reply = Reply::new(head.context, &self.tasks, kind, downstream);
        // What is no `POST` is no JSON-RPC request either.
        if route.is_ok() || matches!(format, ErrorFormat::Api(_)) {
            reply.set_error_format(format);
        }
        let result = match route.and_then(|route| check_page(route, &head)) {
            _ if is_turned_away => {
                Err(Error::Unavailable("the gateway has as many connections as it may"))
            }
            Ok(route) => {
                offloading(reply.memory().clone(), route.frontend.serve(&head, &mut reply)).await
            }
            Err(error) => Err(error),
        };
        reply.conclude(result).await
    }
}

fn check_method<'r>(route: Option<&'r Route>, head: &Head<'_>) -> Result<&'r Route, Error> {
    let unknown = "there is no such path; try /v1/chat/completions, /v1/responses, /v1/messages, /a2a or /mcp";
    let route = route.ok_or_else(|| Error::NotFound(unknown.to_owned()))?;
    match route.method {
        Some(allowed) if allowed != head.method_name() => Err(Error::MethodNotAllowed(allowed)),
        _ => Ok(route),
    }
}

/// Refuses a request that a foreign web page may have sent.
fn check_page<'r>(route: &'r Route, head: &Head<'_>) -> Result<&'r Route, Error> {
    origin::check_origin(head.context)?;
    if !route.is_public && head.method_name() == "GET" {
        origin::check_host(head.context)?;
    }
    Ok(route)
}
