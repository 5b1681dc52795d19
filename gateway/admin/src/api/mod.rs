//! The admin listener: the dashboard, the API behind it, and metrics.

mod access;
mod agents;
mod audit;
mod budgets;
mod calls;
mod connection;
mod dashboard;
mod download;
mod error;
mod extract;
mod forget;
mod history;
mod hits;
mod keys;
mod listener;
mod overview;
mod pins;
mod policy;
mod registry;
mod replicas;
mod requests;
mod routing;
mod sign_in;
mod status;
mod tasks;
mod team_view;
mod usage;
mod verdicts;

use std::sync::Arc;
use std::time::Duration;

use axum::routing::get;
use axum::{Json, Router, middleware};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use usher_frontends::transport::Tls;
use usher_learning::Learner;
use usher_ledger::report::Step;
use usher_ledger::report::series::Rank;
use usher_pipeline::Services;
use usher_store::{VerdictSource, VerdictState};
use usher_tasks::Tasks;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::error::ApiError;
use crate::changes::PolicyKeeper;
use crate::sessions::Sessions;

const CATCH_UP_WAIT: Duration = Duration::from_secs(2);
const CATCH_UPS_AT_ONCE: usize = 16;

struct Admin {
    services: Arc<Services>,
    tasks: Tasks,
    keeper: Arc<PolicyKeeper>,
    learner: Arc<Learner>,
    sessions: Sessions,
    /// A drain waits for these.
    serving: TaskTracker,
    catch_ups: Arc<Semaphore>,
    replays: Semaphore,
    reviews: Semaphore,
}

type State = axum::extract::State<Arc<Admin>>;
type Answer<T> = Result<Json<T>, ApiError>;

#[derive(OpenApi)]
#[openapi(
    info(title = "Usher admin API", description = "Everything that the dashboard does. Money is an exact decimal string."),
    security(("operator" = [])),
    components(schemas(Rank, Step, VerdictSource, VerdictState))
)]
struct Description;

pub async fn serve(
    listener: TcpListener,
    tls: Option<Tls>,
    tasks: Tasks,
    keeper: Arc<PolicyKeeper>,
    learner: Arc<Learner>,
    sessions: Sessions,
    serving: TaskTracker,
) {
    let services = Arc::clone(&tasks.services);
    let catch_ups = Arc::new(Semaphore::new(CATCH_UPS_AT_ONCE));
    let admin = Arc::new(Admin {
        services,
        tasks,
        keeper,
        learner,
        sessions,
        serving,
        catch_ups,
        replays: Semaphore::new(1),
        reviews: Semaphore::new(1),
    });
    let accepting = listener::accept(listener, tls.as_ref(), router(&admin), &admin);
    Tls::renew_during(tls.as_ref(), accepting).await;
}

fn router(admin: &Arc<Admin>) -> Router {
    let (api, mut description) = OpenApiRouter::with_openapi(Description::openapi())
        .routes(routes!(status::session))
        .routes(routes!(sign_in::sign_out))
        .routes(routes!(status::metrics))
        .routes(routes!(usage::usage))
        .routes(routes!(usage::series))
        .routes(routes!(usage::names))
        .routes(routes!(calls::list))
        .routes(routes!(budgets::list))
        .routes(routes!(overview::show))
        .routes(routes!(usage::failures))
        .routes(routes!(usage::refusals))
        .routes(routes!(hits::guards))
        .routes(routes!(hits::cache))
        .routes(routes!(agents::list))
        .routes(routes!(pins::list))
        .routes(routes!(pins::approve))
        .routes(routes!(forget::forget))
        .routes(routes!(registry::register, registry::remove))
        .routes(routes!(registry::heartbeat))
        .routes(routes!(requests::list))
        .routes(routes!(requests::show))
        .routes(routes!(requests::resend))
        .routes(routes!(requests::route_again))
        .routes(routes!(tasks::list))
        .routes(routes!(tasks::show))
        .routes(routes!(tasks::transcript))
        .routes(routes!(tasks::retry))
        .routes(routes!(tasks::retry_many))
        .routes(routes!(tasks::dismiss_many))
        .routes(routes!(tasks::cancel))
        .routes(routes!(tasks::answer))
        .routes(routes!(routing::route))
        .routes(routes!(routing::dismiss))
        .routes(routes!(routing::add_trigger))
        .routes(routes!(verdicts::review))
        .routes(routes!(verdicts::dismiss))
        .routes(routes!(verdicts::history))
        .routes(routes!(verdicts::list, verdicts::give))
        .routes(routes!(verdicts::accept))
        .routes(routes!(verdicts::remove))
        .routes(routes!(verdicts::relabel))
        .routes(routes!(policy::show, policy::apply))
        .routes(routes!(policy::check))
        .routes(routes!(policy::replay))
        .routes(routes!(history::list))
        .routes(routes!(history::show))
        .routes(routes!(history::roll_back))
        .routes(routes!(keys::list, keys::create))
        .routes(routes!(keys::revoke))
        .routes(routes!(replicas::list))
        .routes(routes!(replicas::release))
        .routes(routes!(audit::list))
        .routes(routes!(audit::verify))
        .split_for_parts();
    let (open, sign_in) = OpenApiRouter::new()
        .routes(routes!(sign_in::methods, sign_in::begin))
        .routes(routes!(sign_in::finish))
        .split_for_parts();
    description.merge(sign_in);
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("operator", bearer);
    error::describe(&mut description);

    let description = Arc::new(description);
    let guarded = api
        .route("/api/openapi.json", get(async move || Json(description)))
        .route(
            "/api/{*rest}",
            axum::routing::any(async || ApiError::not_found("there is no such path")),
        )
        .method_not_allowed_fallback(async || ApiError::wrong_method())
        .layer(middleware::from_fn_with_state(Arc::clone(admin), access::guard));
    guarded
        .merge(open.layer(middleware::from_fn(access::bound_body)))
        .fallback(dashboard::file)
        .layer(middleware::map_response(dashboard::harden))
        .with_state(Arc::clone(admin))
}

impl Admin {
    /// Puts what has happened so far in the store. If that is slow or fails, a report is merely a
    /// moment old.
    async fn catch_up(&self) {
        let Ok(permit) = Arc::clone(&self.catch_ups).try_acquire_owned() else { return };
        let services = Arc::clone(&self.services);
        let flushing = self.serving.spawn(async move {
            drop((
                services.ledger.flush().await,
                services.requests.flush().await,
                services.decisions.flush().await,
                services.audit.flush().await,
                permit,
            ));
        });
        drop(tokio::time::timeout(CATCH_UP_WAIT, flushing).await);
    }
}
