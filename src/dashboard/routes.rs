//! The routes that the page calls. They are private to it, and may change with any version.

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    extract::{DefaultBodyLimit, Path, State, rejection::JsonRejection},
    middleware,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Event;
use serde_json::{Value, json};

use super::{
    Dashboard, assets, board, clusters, detail,
    guard::{self, Gate},
    login,
    request::{Action, CommandRequest, FleetRequest, Seen},
    timeline,
    viewer::{Access, Viewer, permission_for},
};
use crate::hub::{Failure, Hub, command, connection::is_namespace, fleet, liveness, snapshot::Snapshot};
use tidegate_api::{
    Command, Fleet, FleetCommand, FleetVerb, Rollout, cordon_annotation, object::json::text, validate::is_object_name,
};

const MAX_BODY: usize = 16 * 1024;

type Shared = State<Arc<Dashboard>>;
type Named = Path<(String, String)>;
type Asker = Extension<Viewer>;
type Answer = Result<Json<Value>, Refusal>;

/// An HTTP status, and a message that the page shows unchanged.
#[derive(Debug)]
pub struct Refusal(pub StatusCode, pub String);

pub fn all(dashboard: Arc<Dashboard>, gate: Gate) -> Router {
    let login = match &gate {
        Gate::Login(login) => login::routes(login.clone()),
        Gate::Token(_) => Router::new(),
    };
    let has_login = matches!(gate, Gate::Login(_));
    Router::new()
        .route("/api/rollouts", get(overview))
        .route("/api/rollouts/{namespace}/{name}", get(rollout))
        .route("/api/rollouts/{namespace}/{name}/timeline", get(history))
        .route("/api/rollouts/{namespace}/{name}/commands", post(give))
        .route("/api/clusters", get(all_clusters))
        .route("/api/clusters/{name}", get(one_cluster))
        .route("/api/fleets/{namespace}/{name}/commands", post(give_to_fleet))
        .with_state(dashboard)
        .route("/about", get(move || async move { Json(json!({"hasLogin": has_login})) }))
        .merge(login)
        .merge(assets::routes())
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .layer(middleware::from_fn_with_state(gate, guard::authorize))
}

async fn overview(State(dashboard): Shared, Extension(viewer): Asker) -> Answer {
    let mut rows = dashboard.board.rows(&dashboard.hub, &viewer, Timestamp::now()).await?;
    let groups = dashboard.board.groups(&dashboard.hub, &viewer).await?;
    let content = json!({"board": board::overview(&mut rows, &groups)});
    Ok(dashboard.answer(&viewer, dashboard.board.dated(content, &rows)))
}

async fn all_clusters(State(dashboard): Shared, Extension(viewer): Asker) -> Answer {
    let (Dashboard { hub, board, .. }, now) = (&*dashboard, Timestamp::now());
    let (rows, fleets) = (board.rows(hub, &viewer, now).await?, board.fleets(hub, &viewer).await?);
    Ok(dashboard.answer(&viewer, board.dated(json!({"allClusters": clusters::all(&rows, &fleets, now)}), &rows)))
}

async fn one_cluster(State(dashboard): Shared, Extension(viewer): Asker, Path(name): Path<String>) -> Answer {
    let (Dashboard { hub, board, .. }, now) = (&*dashboard, Timestamp::now());
    let (rows, fleets) = (board.rows(hub, &viewer, now).await?, board.fleets(hub, &viewer).await?);
    Ok(dashboard.answer(&viewer, board.dated(json!({"member": clusters::one(&name, &rows, &fleets, now)}), &rows)))
}

async fn rollout(State(dashboard): Shared, Extension(viewer): Asker, Path((namespace, name)): Named) -> Answer {
    let hub = dashboard.hub_in(namespace)?;
    let rollout = dashboard.read(&hub, &viewer, &name).await?;
    let (liveness, now) = (dashboard.board.liveness(rollout.status.lease.as_ref()), Timestamp::now());
    let mut denials = Vec::new();
    for action in Action::ALL {
        let denial = viewer.require_command(&hub, access_for(action, &rollout)).await.err();
        denials.extend(denial.map(|failure| (action, failure.to_string())));
    }
    let detail = detail::of(&rollout, &liveness, &denials, now);
    Ok(dashboard.answer(&viewer, json!({"detail": detail, "noController": rollout.no_controller})))
}

async fn history(State(dashboard): Shared, Extension(viewer): Asker, Path((namespace, name)): Named) -> Answer {
    let hub = dashboard.hub_in(namespace)?;
    let rollout = dashboard.read(&hub, &viewer, &name).await?;
    let about = format!("involvedObject.uid={}", text(&rollout.object["metadata"]["uid"]));
    let mut events = Vec::new();
    let listed = async {
        viewer.require(&hub, Access::to::<Event>("list", &hub.namespace, "")).await?;
        hub.scan::<Event>(Some(&hub.namespace), &about, |event| events.push(event)).await
    };
    let fault = listed.await.err().map(|failure| failure.to_string());
    Ok(Json(json!({"entries": timeline::of(&rollout, events), "fault": fault})))
}

async fn give(
    State(dashboard): Shared,
    Extension(viewer): Asker,
    Path((namespace, name)): Named,
    request: Result<Json<CommandRequest>, JsonRejection>,
) -> Answer {
    let request = dashboard.accept(request)?;
    let (hub, verb, viewer) = (dashboard.hub_in(namespace)?, request.action.verb(), viewer.afresh());
    let (reason, user) = (reason(&request.reason)?, viewer.user(&hub));
    let rollout = dashboard.read(&hub, &viewer, &name).await?;
    viewer.require_command(&hub, access_for(request.action, &rollout)).await?;
    if let Some(change) = request.staleness(&Seen::of(&rollout)).or_else(|| request.action.refusal(&rollout)) {
        return Err(Refusal(StatusCode::CONFLICT, change));
    }
    let command = Command { user: user.name_for(verb).await?, reason, ..request.action.command() };
    let stored = command::store(&hub, verb, command, &rollout, false).await?;
    let message = format!("{} is stored for {name}, at release {}", verb.name(), stored.release);
    if stored.user.is_empty() {
        tokio::spawn(async move { command::name_user(&hub, &user, &stored, &rollout).await });
    }
    Ok(Json(json!({"message": message})))
}

async fn give_to_fleet(
    State(dashboard): Shared,
    Extension(viewer): Asker,
    Path((namespace, name)): Named,
    request: Result<Json<FleetRequest>, JsonRejection>,
) -> Answer {
    let FleetRequest { action: verb, cluster, hours, reason: why } = dashboard.accept(request)?;
    let (hub, viewer) = (dashboard.hub_in(namespace)?, viewer.afresh());
    let is_about_cluster = matches!(verb, FleetVerb::Cordon | FleetVerb::Uncordon);
    if cluster.as_deref().map_or(is_about_cluster, |name| !is_about_cluster || !is_object_name(name)) {
        return Err(Refusal(
            StatusCode::BAD_REQUEST,
            "cordon and uncordon need a cluster's name, and the others none".into(),
        ));
    }
    viewer.require_command(&hub, Access::to::<Fleet>(verb.name(), &hub.namespace, &name)).await?;
    if let (FleetVerb::Cordon, Some(cluster), Some(_)) = (verb, &cluster, viewer.person())
        && hub.get::<Fleet>(&name).await?["metadata"]["annotations"][cordon_annotation(cluster)].is_string()
    {
        viewer.require_command(&hub, Access::to::<Fleet>(FleetVerb::Uncordon.name(), &hub.namespace, &name)).await?;
    }
    let command = fleet::command(verb, &viewer.user(&hub).name().await?, &reason(&why)?);
    let until = hours
        .filter(|_| verb == FleetVerb::Cordon)
        .map(|hours| command.at + SignedDuration::from_hours(hours.get().into()));
    fleet::store(&hub, &name, &[FleetCommand { cluster, until, ..command }], false).await?;
    Ok(Json(json!({"message": format!("{} is stored for Fleet {name}", verb.name())})))
}

fn access_for(action: Action, rollout: &Snapshot) -> Access {
    let command = command::pin_to_release(action.verb(), action.command(), &rollout.status);
    Access::to::<Rollout>(permission_for(action.verb(), &command), rollout.namespace(), rollout.name())
}

fn reason(text: &str) -> Result<String, Refusal> {
    command::reason(text).map_err(|why| Refusal(StatusCode::BAD_REQUEST, format!("the reason is too long: {why}")))
}

impl Dashboard {
    async fn read(&self, hub: &Hub, viewer: &Viewer, name: &str) -> anyhow::Result<Snapshot> {
        viewer.require(hub, Access::to::<Rollout>("get", &hub.namespace, name)).await?;
        let mut rollout = Snapshot::read(hub.get::<Rollout>(name).await?)?;
        let known = self.board.liveness(rollout.status.lease.as_ref());
        rollout.no_controller = known.absence(liveness::due(&rollout.status), Timestamp::now()).map(String::from);
        Ok(rollout)
    }

    /// Adds to `content` what every page shows.
    fn answer(&self, viewer: &Viewer, mut content: Value) -> Json<Value> {
        let user = viewer.person().map(|person| &person.name);
        // In a pod the hub's address is an internal one, which means nothing to those who log in.
        let hub = user.is_none().then_some(&self.hub.address);
        content["session"] = json!({
            "hub": hub, "user": user, "namespace": self.board.namespace, "readOnly": self.read_only,
            "now": Timestamp::now(),
        });
        Json(content)
    }

    /// The body of a command, unless commands are disabled.
    fn accept<T>(&self, request: Result<Json<T>, JsonRejection>) -> Result<T, Refusal> {
        if self.read_only {
            return Err(Refusal(StatusCode::FORBIDDEN, "this dashboard was started with --read-only".into()));
        }
        request.map(|Json(request)| request).map_err(|rejection| Refusal(rejection.status(), rejection.body_text()))
    }

    fn hub_in(&self, namespace: String) -> Result<Hub, Refusal> {
        if !is_namespace(&namespace) || self.board.namespace.as_ref().is_some_and(|only| *only != namespace) {
            return Err(Refusal(StatusCode::NOT_FOUND, format!("this dashboard does not show namespace {namespace}")));
        }
        Ok(self.hub.in_namespace(&namespace))
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Refusal {
        let status = match error.downcast_ref() {
            Some(Failure::Absent(_)) => {
                return Refusal(StatusCode::NOT_FOUND, "it does not exist, or has been deleted".into());
            }
            Some(Failure::Closed(_)) => StatusCode::FORBIDDEN,
            Some(Failure::Refused(_) | Failure::Unknown(_)) => StatusCode::BAD_GATEWAY,
            None => StatusCode::CONFLICT,
        };
        Refusal(status, format!("{error:#}"))
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Refusal {
        anyhow::Error::from(failure).into()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"message": self.1}))).into_response()
    }
}
