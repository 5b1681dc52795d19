//! `POST /a2a`: A2A 1.0 and 0.3, over JSON-RPC.

mod background;
mod card;
mod encoder;
mod mirror;
mod push;
mod reading;
mod repeats;
mod send;
mod tasks;
mod turns;

use async_trait::async_trait;
use serde_json::{Value, json};
use usher_pipeline::{Error, RequestKind};
use usher_protocol::a2a::{self, Dialect, Method, Task};
use usher_protocol::rpc::{self, INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, RpcError};
use usher_protocol::value::Edit;

use self::card::PublicCard;
use self::tasks::A2aCaller;
pub(crate) use self::tasks::A2aTasks;
use crate::frontend::{DISCOVERY, Frontend, Head, Path, Route, under};
use crate::reply::{ErrorFormat, Reply};

const PATH: &str = "/a2a";
const CARD_PATHS: [&str; 2] = ["/.well-known/agent-card.json", "/.well-known/agent.json"];

pub(crate) fn routes(tasks: &A2aTasks) -> Vec<Route> {
    let card = |path: &str| match CARD_PATHS.iter().find_map(|card| path.strip_suffix(card))? {
        "" => Some(None),
        base => under(PATH, base),
    };
    vec![
        Route::get(Path::Matching(card), DISCOVERY, PublicCard).public(),
        Route::post(
            Path::Under(PATH),
            RequestKind::new("a2a", "POST /a2a"),
            A2aFrontend(tasks.clone()),
        ),
    ]
}

/// How one request is answered.
#[derive(Clone)]
struct Responder {
    id: Value,
    dialect: Dialect,
    /// How many of a task's messages the caller wants.
    history: Option<usize>,
}

impl Responder {
    fn shown(&self, mut task: Task) -> Value {
        self.history.inspect(|count| task.keep_history(*count));
        task.0
    }

    async fn send(&self, result: &Value, reply: &mut Reply<'_>) -> Result<(), Error> {
        reply.send_json(&rpc::response(&self.id, result)).await
    }

    async fn send_task(&self, task: Task, reply: &mut Reply<'_>) -> Result<(), Error> {
        self.send(&self.dialect.write_task(self.shown(task)), reply).await
    }

    /// The result of a send, or with `is_last` given, an event of a stream.
    async fn update(
        &self,
        mut update: Value,
        is_last: Option<bool>,
        reply: &mut Reply<'_>,
    ) -> Result<(), Error> {
        let task = Task(update.remove("task"));
        update.set("task", self.shown(task));
        // In 0.3, only a status can say that it is a stream's last event.
        if is_last == Some(true) && self.dialect == Dialect::V03 && update["task"].is_object() {
            let task = &update["task"];
            let status = json!({"taskId": task["id"], "contextId": task["contextId"], "status": task["status"]});
            let first = self.dialect.write_update(update, false);
            reply.send_event(&rpc::response(&self.id, &first), false).await?;
            update = json!({"statusUpdate": status});
        }
        let update = self.dialect.write_update(update, is_last.unwrap_or(true));
        match is_last {
            Some(is_last) => reply.send_event(&rpc::response(&self.id, &update), is_last).await,
            None => self.send(&update, reply).await,
        }
    }
}

fn refuse(code: i64, message: impl ToString) -> Error {
    RpcError::new(code, message).into()
}

/// A count that may be absent. Protobuf's JSON allows it in quotes.
fn count(params: &Value, key: &str) -> Result<Option<usize>, Error> {
    let given = Some(&params[key]).filter(|given| !given.is_null());
    let read =
        |given: &Value| given.as_u64().or_else(|| given.as_str()?.parse().ok()).map(|n| n as usize);
    let wrong =
        || refuse(INVALID_PARAMS, format_args!("`{key}` must be a whole number of at least 0"));
    given.map(|given| read(given).ok_or_else(wrong)).transpose()
}

struct A2aFrontend(A2aTasks);

#[async_trait]
impl Frontend for A2aFrontend {
    fn error_format(&self) -> ErrorFormat {
        ErrorFormat::A2a(Value::Null, Dialect::V1)
    }

    async fn serve(&self, head: &Head<'_>, reply: &mut Reply<'_>) -> Result<(), Error> {
        let context = head.context;
        let target = head.name.as_deref();
        let in_query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let in_query = in_query
            .filter(|(key, _)| key.eq_ignore_ascii_case("a2a-version"))
            .map(|(_, value)| value)
            .last();
        let in_header = context
            .headers
            .get("a2a-version")
            .map(|value| String::from_utf8_lossy(value.as_bytes()));
        let version = in_header.or(in_query).filter(|version| !version.is_empty());
        let stated = version.as_deref().map_or(Some(Dialect::V03), Dialect::of);
        reply.set_error_format(ErrorFormat::A2a(Value::Null, stated.unwrap_or(Dialect::V1)));
        let identity = head.identify(reply).await?;

        // The body counts against the gateway's buffers for as long as the caller waits.
        let body = reply.read_body_to_decode().await?;
        let mut request = rpc::parse(&body)?;
        let id = Some(request.remove("id"))
            .filter(|id| id.is_string() || id.is_number())
            .unwrap_or_default();
        let known = request.text("method").and_then(Method::named);
        let dialect = known.map(|(_, dialect)| dialect).or(stated).unwrap_or(Dialect::V1);
        reply.set_error_format(ErrorFormat::A2a(id.clone(), dialect));
        if request["jsonrpc"] != "2.0" || request.text("method").is_none() || id.is_null() {
            return Err(refuse(
                INVALID_REQUEST,
                "a request needs `jsonrpc: \"2.0\"`, an `id` and a `method`",
            ));
        }
        if stated.is_none() {
            return Err(refuse(a2a::VERSION_NOT_SUPPORTED, "the versions here are 1.0 and 0.3"));
        }
        let (method, _) =
            known.ok_or_else(|| refuse(METHOD_NOT_FOUND, "A2A has no such method"))?;
        let mut params = request.remove("params");
        dialect.read_params(&mut params);
        if !params.is_object() && !params.is_null() {
            return Err(refuse(INVALID_PARAMS, "`params` must be an object"));
        }
        let agent =
            target.map(|name| crate::targets::named(context, &identity, name)).transpose()?;
        let history =
            count(&params, "historyLength")?.or(count(&params["configuration"], "historyLength")?);
        let responder = Responder { id, dialect, history };

        let caller = A2aCaller { context, identity: &identity, tasks: &self.0 };
        match method {
            Method::Send | Method::Stream => {
                send::send(caller, target, params, method == Method::Stream, responder, reply).await
            }
            Method::Get => reading::get(caller, &params, &responder, reply).await,
            Method::List => reading::list(caller, &params, responder, reply).await,
            Method::Cancel => reading::cancel(caller, &params, &responder, reply).await,
            Method::Subscribe => reading::subscribe(caller, &params, &responder, reply).await,
            Method::ExtendedCard => {
                responder.send(&card::extended(caller, agent.as_ref(), dialect), reply).await
            }
            Method::SetPush | Method::GetPush | Method::ListPush | Method::DeletePush => {
                responder
                    .send(&push::configure(caller, method, params, dialect).await?, reply)
                    .await
            }
        }
    }
}
