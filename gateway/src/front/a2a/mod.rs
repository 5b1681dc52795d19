//! `POST /a2a`: A2A 1.0 and 0.3, over JSON-RPC.

mod background;
mod card;
mod mirror;
mod push;
mod reading;
mod repeats;
mod send;
mod tasks;
mod turns;
mod writer;

use http::Uri;
use serde_json::{Value, json};
use usher_agents::a2a::{self, Dialect, Method, Task};
use usher_agents::rpc::{self, INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, RpcError};
use usher_agents::value::Edit;

pub(crate) use self::card::public_card;
pub(crate) use self::mirror::Mirror;
pub(crate) use self::push::pushed;
pub(crate) use self::turns::cancel_turn;
use crate::path::{self, Context, Error, Exchange, Shape};

/// How one request is answered.
#[derive(Clone)]
struct Wire {
    id: Value,
    dialect: Dialect,
    /// How many of a task's messages the caller wants.
    history: Option<usize>,
}

impl Wire {
    fn shown(&self, mut task: Task) -> Value {
        self.history.inspect(|count| task.keep_history(*count));
        task.0
    }

    async fn reply(&self, result: &Value, exchange: &mut Exchange<'_>) -> Result<(), Error> {
        exchange.send_json(&rpc::response(&self.id, result)).await
    }

    async fn reply_task(&self, task: Task, exchange: &mut Exchange<'_>) -> Result<(), Error> {
        self.reply(&self.dialect.write_task(self.shown(task)), exchange).await
    }

    /// The result of a send, or with `is_last` given, an event of a stream.
    async fn update(
        &self,
        mut update: Value,
        is_last: Option<bool>,
        exchange: &mut Exchange<'_>,
    ) -> Result<(), Error> {
        let task = Task(update.remove("task"));
        update.set("task", self.shown(task));
        // In 0.3, only a status can say that it is a stream's last event.
        if is_last == Some(true) && self.dialect == Dialect::V03 && update["task"].is_object() {
            let task = &update["task"];
            let status = json!({"taskId": task["id"], "contextId": task["contextId"], "status": task["status"]});
            let first = self.dialect.write_update(update, false);
            exchange.send_event(&rpc::response(&self.id, &first), false).await?;
            update = json!({"statusUpdate": status});
        }
        let update = self.dialect.write_update(update, is_last.unwrap_or(true));
        match is_last {
            Some(is_last) => exchange.send_event(&rpc::response(&self.id, &update), is_last).await,
            None => self.reply(&update, exchange).await,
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

/// `target` is the agent or skill that the URL names.
pub(crate) async fn serve(
    context: Context<'_>,
    target: Option<&str>,
    uri: &Uri,
    exchange: &mut Exchange<'_>,
) -> Result<(), Error> {
    let in_query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let in_query = in_query
        .filter(|(key, _)| key.eq_ignore_ascii_case("a2a-version"))
        .map(|(_, value)| value)
        .last();
    let in_header =
        context.headers.get("a2a-version").map(|value| String::from_utf8_lossy(value.as_bytes()));
    let version = in_header.or(in_query).filter(|version| !version.is_empty());
    let stated = version.as_deref().map_or(Some(Dialect::V03), Dialect::of);
    exchange.speak(Shape::A2a(Value::Null, stated.unwrap_or(Dialect::V1)));
    let identity = path::identify(context, exchange).await?;

    // The body counts against the gateway's buffers for as long as the caller waits.
    let body = exchange.read_body().await?;
    let mut request = rpc::parse(&body)?;
    let id = Some(request.remove("id"))
        .filter(|id| id.is_string() || id.is_number())
        .unwrap_or_default();
    let known = request.text("method").and_then(Method::named);
    let dialect = known.map(|(_, dialect)| dialect).or(stated).unwrap_or(Dialect::V1);
    exchange.speak(Shape::A2a(id.clone(), dialect));
    if request["jsonrpc"] != "2.0" || request.text("method").is_none() || id.is_null() {
        return Err(refuse(
            INVALID_REQUEST,
            "a request needs `jsonrpc: \"2.0\"`, an `id` and a `method`",
        ));
    }
    if stated.is_none() {
        return Err(refuse(a2a::VERSION_NOT_SUPPORTED, "the versions here are 1.0 and 0.3"));
    }
    let (method, _) = known.ok_or_else(|| refuse(METHOD_NOT_FOUND, "A2A has no such method"))?;
    let mut params = request.remove("params");
    dialect.read_params(&mut params);
    if !params.is_object() && !params.is_null() {
        return Err(refuse(INVALID_PARAMS, "`params` must be an object"));
    }
    let agent = target.map(|name| super::named(context, &identity, name)).transpose()?;
    let history =
        count(&params, "historyLength")?.or(count(&params["configuration"], "historyLength")?);
    let wire = Wire { id, dialect, history };

    match method {
        Method::Send | Method::Stream => {
            send::send(context, identity, target, params, method == Method::Stream, wire, exchange)
                .await
        }
        Method::Get => reading::get(context, &identity, &params, &wire, exchange).await,
        Method::List => reading::list(context, &identity, &params, wire, exchange).await,
        Method::Cancel => reading::cancel(context, &identity, &params, &wire, exchange).await,
        Method::Subscribe => reading::subscribe(context, &identity, &params, &wire, exchange).await,
        Method::ExtendedCard => {
            wire.reply(&card::extended(context, &identity, agent.as_ref(), dialect), exchange).await
        }
        Method::SetPush | Method::GetPush | Method::ListPush | Method::DeletePush => {
            wire.reply(
                &push::configure(context, &identity, method, params, dialect).await?,
                exchange,
            )
            .await
        }
    }
}
