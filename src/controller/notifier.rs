//! Sends notifications in the background. The task of a Rollout or a group only adds to a queue, and never blocks on it.
//!
//! A notification is saved in the status along with the decision that caused it, and removed once it is delivered or
//! given up on. So a controller that stops in between sends it when it starts again, and may send it twice.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{sync::mpsc, time::sleep};

use super::supervisor::Task;
use tidegate_api::{Labels, Milestone, Note, PendingNotification, Reason, Receiver, ReceiverType, Via, object::Shared};
use tidegate_cluster::{
    outbound::{Call, Credentials, Endpoint, Extras},
    providers::Secrets,
};
use tidegate_release::{
    Event,
    notify::{self, Notice, Origin},
};

/// How many notifications the status keeps, and each receiver's queue. When a queue is full, further ones are dropped.
const BACKLOG: usize = 16;

/// Retries after about 1, 3 and 9 seconds. The jitter keeps Rollouts that failed together from retrying together.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(700))
    .with_factor(3.0)
    .with_max_times(3)
    .with_jitter();

/// Retries for about 11 minutes after HTTP 429. One alert can roll back hundreds of Rollouts that share a receiver.
const RATE_LIMITED_RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(1500))
    .with_max_delay(Duration::from_secs(90))
    .with_max_times(10)
    .with_jitter();

/// A receiver's type, and the name of its Secret.
type Address = (ReceiverType, String);

/// Identifies one notification to one receiver.
type Delivery = (Timestamp, Milestone, u32, String);

fn delivery(pending: &PendingNotification, receiver: &str) -> Delivery {
    (pending.at, pending.event, pending.release, receiver.into())
}

fn address(key: &str) -> Option<Address> {
    let (kind, secret) = key.split_once('/')?;
    Some((ReceiverType::ALL.into_iter().find(|one| one.name() == kind)?, secret.into()))
}

pub struct Notifier {
    task: Task,
    /// A queue for each receiver, so that each gets its notifications in order and none blocks another.
    queues: BTreeMap<String, mpsc::Sender<(Delivery, Notice)>>,
    /// The deliveries in the status that have been queued, and whether each has ended.
    started: Arc<Mutex<BTreeMap<Delivery, bool>>>,
}

impl Notifier {
    pub fn new(task: Task) -> Notifier {
        Notifier { task, queues: BTreeMap::new(), started: Arc::default() }
    }

    /// Adds `notices` for `receivers` to `all`, which is part of a status, and removes what has ended from it.
    pub fn record(&self, all: &mut Vec<PendingNotification>, notices: Vec<Notice>, receivers: &[Receiver]) {
        for pending in all.iter_mut() {
            let started = self.started.lock();
            let left = pending.receivers.iter().filter(|to| started.get(&delivery(pending, to)) != Some(&true));
            pending.receivers = left.cloned().collect();
        }
        for notice in notices {
            let wanting =
                BTreeSet::from_iter(receivers.iter().filter(|one| one.wants(notice.milestone)).map(Receiver::key));
            all.push(notice.pending(Vec::from_iter(wanting)));
        }
        all.retain(|pending| !pending.receivers.is_empty());
        // These are in a queue already, so they are lost only if the controller stops.
        all.drain(..all.len().saturating_sub(BACKLOG));
    }

    pub fn warn(&self, object: &Shared, message: &str) {
        warn(&self.task, object, message);
    }

    /// Queues the notifications that are `saved` in the status of `object`, unless they have been queued before.
    pub fn send(&mut self, object: &Shared, origin: &Origin, saved: &[PendingNotification]) {
        let each = saved.iter().flat_map(|one| one.receivers.iter().map(move |to| (one, to)));
        let listed = BTreeSet::from_iter(each.clone().map(|(pending, to)| delivery(pending, to)));
        self.started.lock().retain(|delivery, _| listed.contains(delivery));
        self.queues.retain(|key, _| listed.iter().any(|(.., to)| to == key));
        for (pending, key) in each {
            let id = delivery(pending, key);
            if self.started.lock().contains_key(&id) {
                continue;
            }
            let Some(to) = address(key) else { continue };
            let notice = Notice::from_pending(origin.clone(), pending.clone());
            let (task, started) = (&self.task, &self.started);
            let sender =
                || Sender { task: task.clone(), object: object.clone(), to: to.clone(), started: started.clone() };
            started.lock().insert(id.clone(), false);
            let queue = self.queues.entry(key.clone()).or_insert_with(|| sender().start());
            if queue.try_send((id.clone(), notice.clone())).is_err() {
                sender().give_up(&notice, "dropped", &format!("{BACKLOG} earlier messages are still waiting"));
                sender().finish(&id);
            }
        }
    }
}

fn warn(task: &Task, object: &Shared, message: &str) {
    task.context.events.publish(object, &Event { warning: true, note: Note::new(Reason::NotificationFailed, message) });
}

struct Sender {
    task: Task,
    object: Shared,
    to: Address,
    started: Arc<Mutex<BTreeMap<Delivery, bool>>>,
}

/// Why an attempt failed. The text never contains the URL or the receiver's response.
enum Failure {
    Transient(String),
    RateLimited,
    Permanent(String),
}

impl Sender {
    /// The task ends once its queue is dropped and empty, so the last notices of a deleted Rollout still go out.
    fn start(self) -> mpsc::Sender<(Delivery, Notice)> {
        let (queue, mut waiting) = mpsc::channel(BACKLOG);
        tokio::spawn(async move {
            while let Some((id, notice)) = waiting.recv().await {
                self.deliver(&notice).await;
                self.finish(&id);
            }
        });
        queue
    }

    /// Has the object's task take the delivery out of the status.
    fn finish(&self, id: &Delivery) {
        if let Some(has_ended) = self.started.lock().get_mut(id) {
            *has_ended = true;
        }
        self.task.signal.raise();
    }

    async fn deliver(&self, notice: &Notice) {
        let mut waits = RETRIES.build();
        let mut rate_limited_waits = RATE_LIMITED_RETRIES.build();
        loop {
            let (wait, why) = match self.try_once(notice).await {
                Ok(()) => return self.task.context.telemetry.notified(self.to.0, "delivered"),
                Err(Failure::Transient(why)) => (waits.next(), why),
                Err(Failure::RateLimited) => (rate_limited_waits.next(), "it answers HTTP 429".into()),
                Err(Failure::Permanent(why)) => (None, why),
            };
            let Some(wait) = wait else { return self.give_up(notice, "failed", &why) };
            sleep(wait).await;
        }
    }

    /// Reads the Secret on each attempt, so that a retry uses a Secret that has just been created or fixed.
    async fn try_once(&self, notice: &Notice) -> Result<(), Failure> {
        let (context, (kind, secret)) = (&self.task.context, &self.to);
        if kind.sets_commit_status() && notice.commit.is_none() {
            let why = "its commit is not known; put the whole SHA in the workload's annotation \
                       tidegate.dev/source-revision, together with the change or after it";
            return Err(Failure::Permanent(why.into()));
        }
        let dashboard = context.options.dashboard_url.as_ref().map(url::Url::as_str);
        let prepare = |data: &Labels| {
            let address = data.get("address").map(|address| address.trim().to_owned());
            let address = address.ok_or("has no key `address`; store the URL under it")?;
            let message = notify::message(*kind, notice, data, dashboard, Timestamp::now())?;
            let address = match &*message.path {
                "" => address,
                path => format!("{}{path}", address.trim_end_matches('/')),
            };
            let credentials = Credentials::optional(data)?;
            Ok((address, Extras { headers: message.headers, body: Some(message.body), credentials }))
        };
        let secrets = Secrets::new(&context.hub, &self.task.namespace);
        let (address, extras) = secrets.open(secret, prepare).await.map_err(Failure::Transient)?;
        // `discord.com` is not a Service in the namespace `com`.
        let endpoint = Endpoint { address: &address, via: Some(Via::Direct), skip_verify: false };
        let call = Call::post(serde_json::Value::Null);
        let answer = context.http.send(&endpoint, None, &call, &extras).await;
        let (code, body) = answer.map_err(|error| Failure::Transient(error.to_string()))?;
        if notify::is_set_already(*kind, notice, code, &body) { Ok(()) } else { judge(*kind, code) }
    }

    fn give_up(&self, notice: &Notice, result: &str, why: &str) {
        let (kind, secret) = &self.to;
        self.task.context.telemetry.notified(*kind, result);
        let message =
            format!("the {} receiver in Secret {secret} was not told \"{}\": {why}", kind.name(), notice.title());
        warn(&self.task, &self.object, &message);
    }
}

fn judge(kind: ReceiverType, code: u16) -> Result<(), Failure> {
    match code {
        200..300 => Ok(()),
        300..400 => {
            Err(Failure::Permanent(format!("it redirects (HTTP {code}), which is not followed; correct the address")))
        }
        429 => Err(Failure::RateLimited),
        // GitLab is busy with another status of the same commit.
        409 if kind == ReceiverType::Gitlab => Err(Failure::Transient("it answers HTTP 409".into())),
        400..500 if kind.sets_commit_status() && code != 408 => Err(Failure::Permanent(format!(
            "it answers HTTP {code}; check the address, that the token may set statuses, and that the commit is in that repository"
        ))),
        408 | 500.. => Err(Failure::Transient(format!("it answers HTTP {code}"))),
        _ => Err(Failure::Permanent(format!("it answers HTTP {code}; check the address, and the receiver's type"))),
    }
}
