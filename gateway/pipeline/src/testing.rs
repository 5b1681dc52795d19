//! For the tests of stages: real services in a temporary folder, and a mock of the next stage.

#![expect(clippy::unwrap_used, reason = "a fixture fails a test as its assertions do")]

use std::sync::Arc;

use async_trait::async_trait;
use http::HeaderMap;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use usher_agents::{CallObserver, Frame, Polled, Response};
use usher_ledger::Ledger;
use usher_ledger::audit::Audit;
use usher_policies::{Identity, Inputs};
use usher_protocol::openai::Chat;
use usher_protocol::{AgentError, Answer, AnswerState, Api};
use usher_store::{Journals, StateFolder, Store};

use crate::route::Route;
use crate::{
    Context, Error, Exchange, Next, RequestKind, ResponseStream, Sender, Services, Snapshot,
    Sources, Stage, Turn,
};
use usher_fleet::{HealthChecker, Registry};

/// A policy's sections, with one agent that is never reached.
pub const ONE_AGENT: &str = "agents: {agent: {openai: {url: 'http://127.0.0.1:9'}}}";

pub struct Fixture {
    pub services: Arc<Services>,
    pub snapshot: Arc<Snapshot>,
    pub sender: Sender,
    headers: HeaderMap,
    _folder: TempDir,
}

impl Fixture {
    /// `sections` follow the policy's version, and its caller `app`.
    pub async fn new(sections: &str) -> Self {
        drop(Arc::unwrap_or_clone(usher_policies::backend::tls::provider()).install_default());
        let folder = TempDir::new().unwrap();
        let text =
            format!("version: 1\ncallers: {{app: {{key: test-key-0123456789}}}}\n{sections}");
        let path = folder.path().join("usher.yaml");
        let policy = usher_policies::parse(&text, &path, &mut Inputs::default()).unwrap();
        let storage = policy.storage();
        let store = Arc::new(Store::open(&storage).await.unwrap());
        let state = StateFolder::of(&storage);
        let journals = Journals::of(&store, &storage).await.unwrap();
        let ledger = Ledger::open_in(journals, "test", Arc::clone(&store)).await.unwrap();
        let audit = Audit::open(Arc::clone(&store), &state, None).await.unwrap();
        let registry = Registry::open(Arc::clone(&store), &audit).await.unwrap();
        let health_checker = HealthChecker::new(&state).unwrap();
        let snapshot = tokio::task::spawn_blocking(move || {
            let sources =
                Sources { state: &state, previous: None, health_checker: None, spend: None };
            Snapshot::build(Arc::new(policy), sources).unwrap()
        });
        let snapshot = snapshot.await.unwrap();
        let services = Services::new(snapshot, store, ledger, audit, health_checker, registry);
        let services = Arc::new(services.await.unwrap());

        let snapshot = services.snapshot();
        let headers = HeaderMap::new();
        let identity = Identity::of(&snapshot.policy.callers["app"]);
        let sender =
            Sender::new(&services.trees, &snapshot, &headers, identity, false).await.unwrap();
        Self { services, snapshot, sender, headers, _folder: folder }
    }

    pub fn context(&self) -> Context<'_> {
        Context::new(&self.services, &self.snapshot, &self.headers)
    }

    pub fn exchange<'a>(&'a self, turn: &'a Turn) -> Exchange<'a> {
        let context = self.context();
        Exchange::new(
            context,
            &self.sender,
            turn,
            context.begin(RequestKind::OTHER),
            context.cancellation(),
        )
    }

    /// An exchange that has been routed to `agent` or `agent/skill`.
    pub fn routed<'a>(&'a self, turn: &'a Turn, target: &str) -> Exchange<'a> {
        let target = self.snapshot.target(target).unwrap();
        let mut exchange = self.exchange(turn);
        exchange.route =
            Some(Route::new(&self.sender, turn, target, usher_router::Stage::Rule, 1.0));
        exchange
    }
}

pub fn chat(text: &str) -> Turn {
    let body = json!({"messages": [{"role": "user", "content": text}]});
    Chat.decode(body.to_string().into()).unwrap().into()
}

type Script = dyn Fn(&mut Exchange<'_>) -> (Vec<Frame>, Result<Response, Error>) + Send + Sync;

/// A last stage that sends the frames of its script, and returns its result.
pub struct Mock {
    script: Box<Script>,
    targets: Mutex<Vec<String>>,
}

impl Mock {
    pub fn new(
        script: impl Fn(&mut Exchange<'_>) -> (Vec<Frame>, Result<Response, Error>)
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self { script: Box::new(script), targets: Mutex::default() }
    }

    pub fn answering(text: &'static str) -> Self {
        Self::new(move |_| (Vec::new(), Ok(Answer::text(AnswerState::Completed, text).into())))
    }

    /// Where each of its calls was going.
    pub fn targets(&self) -> Vec<String> {
        self.targets.lock().clone()
    }
}

#[async_trait]
impl Stage for Mock {
    async fn call(&self, exchange: &mut Exchange<'_>, _: Next<'_>) -> Result<Response, Error> {
        self.targets.lock().push(exchange.target()?.to_string());
        if let Some(attempt) = &mut exchange.attempt {
            let pool = &exchange.context.snapshot.pools[attempt.route.target.agent_index];
            attempt.endpoint = pool.endpoints().first();
            attempt.reservation.sending()?;
        }
        let (frames, result) = (self.script)(exchange);
        for frame in frames {
            exchange.frames.send(frame).await?;
        }
        result
    }
}

/// For a script: the agent's chat completion, metered as its backend would.
pub fn raw_reply(exchange: &mut Exchange<'_>, reply: &Value) -> Result<Response, Error> {
    let reply = reply.to_string();
    let metered = Chat.meter_reply(reply.as_bytes(), &mut exchange.attempt.as_mut().unwrap().meter);
    metered.map(|()| Response::Raw(reply.into())).map_err(|error| failure(exchange, error))
}

/// For a script: the agent's failure.
pub fn failure(exchange: &Exchange<'_>, error: AgentError) -> Error {
    Error::of_call(exchange.attempt.as_ref().unwrap().agent, error.into())
}

pub async fn collect(mut stream: ResponseStream<'_>) -> (Vec<Frame>, Result<Response, Error>) {
    let mut frames = Vec::new();
    loop {
        match stream.next().await {
            Polled::Frame(frame) => frames.push(frame),
            Polled::End(result) => return (frames, result),
        }
    }
}
