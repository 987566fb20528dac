//! Runs one task for each object on the hub, so that no object blocks another.

use std::{collections::HashMap, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    Context,
    shard::{Ownership, Verdict},
};
use tidegate_api::{
    FINALIZER, Message, Note, Reason, StoredStatus, conditions,
    object::{Kind, Object, Packed, Shared, json},
};
use tidegate_cluster::{Error, Reader, Signal};
use tidegate_reconcile::context::{Action, CacheMiss, CacheResult, ClusterReader, Purpose, Write};

const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(10))
    .without_max_times();

/// A write that finds a newer version is retried at once, and after this if it happens again.
const AFTER_CONFLICTS: Duration = Duration::from_millis(500);

/// One object's task.
#[derive(Clone)]
pub struct Task {
    pub context: Arc<Context>,
    /// Raised when anything that the task has read is changed by someone else.
    pub signal: Arc<Signal>,
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

/// When to reconcile again if no signal is raised first.
pub type Next = Option<Duration>;

pub const AT_ONCE: Next = Some(Duration::ZERO);

pub trait Reconciler: Send + Sized + 'static {
    const KIND: Kind;

    /// Whether the reconciler also runs for the objects of other shards.
    const IN_EVERY_SHARD: bool = false;

    fn new(task: Task) -> Self;

    /// Reconciles the object. It is also called when this replica becomes the leader.
    fn reconcile(&mut self, object: &Shared) -> impl Future<Output = Result<Next, Error>> + Send;
}

pub async fn supervise<R: Reconciler>(context: &Arc<Context>) {
    let signal = Signal::new();
    let mut tasks = JoinSet::new();
    let mut running = HashMap::new();
    let mut reported = None;
    loop {
        let reader = Reader::new(&context.hub, &signal);
        let fault = match (reader.serves(R::KIND), reader.versions(R::KIND)) {
            (Ok(false), _) => Some("the CRD is not installed; apply crds/".to_owned()),
            (_, Err(CacheMiss::Failed(error))) => Some(error.message),
            (_, Err(CacheMiss::Loading)) => reported.clone(),
            (_, Ok(versions)) => {
                for key in versions.into_keys().filter(|key| !running.contains_key(key)).collect::<Vec<_>>() {
                    let task = Task::new(context, R::KIND, key.clone());
                    running.insert(key, tasks.spawn(run::<R>(task)).id());
                }
                None
            }
        };
        if let Some(error) = fault.as_ref()
            && fault != reported
        {
            tracing::warn!(kind = %R::KIND, error, "can't read the hub");
        }
        reported = fault;
        tokio::select! {
            () = signal.woken() => {}
            Some(ended) = tasks.join_next_with_id() => {
                let id = ended.as_ref().map_or_else(|error| error.id(), |(id, ())| *id);
                running.retain(|_, own| *own != id);
                if let Err(error) = ended {
                    tracing::error!(kind = %R::KIND, %error, "a task failed, and will be started again");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }
}

/// The object as it was last read, for use while the hub can't be read.
struct Last {
    uid: String,
    version: String,
    object: Packed,
}

/// Reconciles one object until it is deleted, or is replaced by another of the same name.
pub async fn run<R: Reconciler>(task: Task) {
    let mut reconciler = None;
    let mut ownership = Ownership::default();
    let mut last: Option<Last> = None;
    // The backoff is `Some` from a failure until the next success.
    let mut backoff = None;
    loop {
        let follows = !task.context.leadership.is_held();
        let object = match task.reader().get(task.kind, &task.namespace, &task.name) {
            Ok(Some(object)) if last.as_ref().is_none_or(|last| last.uid == object.uid()) => {
                if last.as_ref().is_none_or(|last| last.version != object.version()) {
                    let (uid, version) = (object.uid().into(), object.version().into());
                    last = Some(Last { uid, version, object: Packed::new(&object) });
                }
                Some(object)
            }
            Ok(_) => return,
            Err(_) => last.as_ref().and_then(|last| last.object.unpack()),
        };
        let result = match object {
            Some(object) => Box::pin(reconcile::<R>(&task, &object, &mut ownership, &mut reconciler)).await,
            None => {
                reconciler = None;
                Ok(None)
            }
        };
        let next = match result {
            Ok(next) => {
                backoff = None;
                next
            }
            Err(error) if error.is_stale() => {
                backoff.replace(RETRIES.build()).map_or(AT_ONCE, |_| Some(AFTER_CONFLICTS))
            }
            Err(error) => {
                tracing::warn!(
                    kind = %task.kind, namespace = task.namespace, name = task.name, %error,
                    "a request to the hub failed"
                );
                backoff.get_or_insert_with(|| RETRIES.build()).next()
            }
        };
        tokio::select! {
            _ = timeout(next.unwrap_or(Duration::MAX), task.signal.woken()) => {}
            () = task.context.leadership.taken(), if follows => {}
            () = ownership.changed() => {}
        }
    }
}

/// Reconciles `object` if it is this shard's. Otherwise the reconciler is dropped, which ends all that it has started.
async fn reconcile<R: Reconciler>(
    task: &Task,
    object: &Shared,
    ownership: &mut Ownership,
    reconciler: &mut Option<R>,
) -> Result<Next, Error> {
    // Objects that are only read need no claim: clusters of other kinds and, alongside Kurator, everything but
    // Rollouts and their groups.
    let is_written = task.kind == R::KIND
        && (matches!(R::KIND, Kind::Rollout | Kind::RolloutGroup) || !task.context.options.rollouts_only);
    let verdict = if is_written { Box::pin(ownership.check(task, object)).await } else { Ok(Verdict::Act) };
    let again = match verdict {
        Ok(Verdict::Reread) => return Ok(AT_ONCE),
        Ok(Verdict::Act) => return reconciler.get_or_insert_with(|| R::new(task.clone())).reconcile(object).await,
        Ok(Verdict::Skip(next)) => Ok(next),
        Err(error) => Err(error),
    };
    if !R::IN_EVERY_SHARD {
        *reconciler = None;
        return again;
    }
    let next = reconciler.get_or_insert_with(|| R::new(task.clone())).reconcile(object).await?;
    Ok(next.into_iter().chain(again?).min())
}

impl Task {
    pub fn new(context: &Arc<Context>, kind: Kind, (namespace, name): (String, String)) -> Task {
        Task { context: context.clone(), signal: Signal::new(), kind, namespace, name }
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader::new(&self.context.hub, &self.signal)
    }

    /// An object in the task's namespace, fetched if need be.
    pub async fn fetch(&self, kind: Kind, name: &str) -> CacheResult<Option<Shared>> {
        self.reader().fetch(kind, &self.namespace, name).await
    }

    pub async fn write(&self, write: Option<Write>) -> Result<(), Error> {
        let Some(write) = write else { return Ok(()) };
        if !matches!(write.action, Action::Delete(_)) {
            return self.context.hub.write(&write, &self.signal).await;
        }
        // Bypass the cache, which would treat the object as gone while its finalizer still keeps it and others must
        // wait.
        let result = self.context.hub.client().write(&write).await;
        self.refresh(write.kind, write.object()).await?;
        result.map(drop)
    }

    /// Refreshes one object in the cache.
    pub async fn refresh(&self, kind: Kind, object: &Object) -> Result<(), Error> {
        self.context.hub.refresh(kind, object.namespace(), object.name(), &self.signal).await
    }

    /// Adds or removes our finalizer, and says whether that changed the object.
    pub async fn set_finalizer(&self, object: &Shared, wanted: bool) -> Result<bool, Error> {
        // Also remove Kurator's finalizer, which would otherwise stay forever on an object that Kurator used to manage.
        let inherited = match self.kind {
            Kind::Application if object.is_deleting() => "apps.kurator.dev",
            Kind::Fleet if object.is_deleting() => "fleet.kurator.dev",
            _ => FINALIZER,
        };
        let held = has_finalizer(object, FINALIZER) || has_finalizer(object, inherited);
        if held == wanted || (wanted && object.is_deleting()) {
            return Ok(false);
        }
        let finalizers = json::items(&object["metadata"]["finalizers"]);
        let others = finalizers.iter().filter(|one| *one != FINALIZER && *one != inherited).cloned();
        let mut after = Object::clone(object);
        after.set(&["metadata", "finalizers"], others.chain(wanted.then(|| FINALIZER.into())).collect::<Vec<_>>());
        self.write(Write::ensure(self.kind, Some(object), after, Purpose::Finalizer)).await.map(|()| true)
    }

    /// Reports in its status why the object is not acted on, and changes nothing else in it.
    pub async fn report_stalled(&self, object: &Object, fault: Note) -> Result<(), Error> {
        let before = StoredStatus(object).conditions();
        let wanted = [("Ready", false, fault.clone()), ("Stalled", true, fault.clone())];
        let mut status = Object(object["status"].clone());
        status.set(&["conditions"], json!(conditions(&before, wanted, object.generation(), Timestamp::now())));
        if matches!(self.kind, Kind::Rollout | Kind::RolloutGroup) {
            status.set(&["message"], fault.message);
        }
        self.save(object, status.0).await
    }

    /// Saves `status` if it differs from the object's.
    pub async fn save(&self, object: &Object, status: impl Serialize) -> Result<(), Error> {
        let status = json!(status);
        if object["status"] != status {
            self.context.hub.write_status(self.kind, object, status, &self.signal).await?;
        }
        Ok(())
    }
}

pub fn has_finalizer(object: &Object, name: &str) -> bool {
    json::items(&object["metadata"]["finalizers"]).iter().any(|one| one == name)
}

/// Reads the `spec` or `status` of an object. The error names the field.
pub fn parse<T: DeserializeOwned>(object: &Object, part: &str) -> Result<T, Note> {
    let empty = json!({});
    let value = if object[part].is_null() { &empty } else { &object[part] };
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = error.path().to_string();
        let field = if path == "." { part.into() } else { format!("{part}.{path}") };
        let (kind, name) = (json::text(&object["kind"]), object.name());
        Note::new(
            Reason::InvalidSpec,
            Message::new(format!("{kind} {name}: {field}: {}", error.inner()), "`tidegate lint` shows how to fix it"),
        )
    })
}
