//! Keeping one shelf of a mirror current: list, then watch from there.
//!
//! kube's watcher says nothing while it retries, and a shelf must know when it may be stale.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use http::Method;
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::{
    client::{Client, DEADLINE, Error, MAX_ANSWER, encode},
    cluster::Core,
    mirror::{Interest, Item, ShelfId, ShelfState, Side, has_ours, is_listed_whole, is_whole, key},
    signal::Signal,
};
use crate::object::{Kind, Object, WORKLOAD_LABEL, json};

/// How long the server keeps a watch open. One that outlasts this has died without a word.
const WATCH_SECONDS: u64 = 290;

const LIST_DEADLINE: Duration = Duration::from_secs(30);
const PAGE: &str = "250";
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(5);

/// All that Cluster API serves before its release 1.11. Only metadata is read of its Clusters, so either version does.
const OLD_CAPI_VERSION: &str = "cluster.x-k8s.io/v1beta1";

struct Watch {
    core: Arc<Core>,
    id: ShelfId,
    /// Where to go on from. `None` means that a list is needed.
    version: Option<String>,
    /// Asking for [`OLD_CAPI_VERSION`].
    old_version: bool,
}

pub async fn run(core: Arc<Core>, id: ShelfId) {
    let mut watch = Watch { core, id, version: None, old_version: false };
    let mut retry = FIRST_RETRY;
    loop {
        let began = Instant::now();
        let result = if watch.version.is_some() { watch.follow().await } else { watch.list().await };
        if began.elapsed() > LAST_RETRY * 2 {
            retry = FIRST_RETRY;
        }
        match result {
            Ok(()) if watch.version.is_some() && began.elapsed() > FIRST_RETRY => continue,
            Ok(()) => {}
            Err(error) if error.code() == Some(404) && id.0 == Kind::CapiCluster && !watch.old_version => {
                (watch.old_version, watch.version) = (true, None);
                continue;
            }
            // Karmada's Clusters have no CRD, so the lack of one doesn't show that there are none.
            Err(error) if error.code() == Some(404) && id.0.is_custom() && id.0 != Kind::KarmadaCluster => {
                watch.await_kind(&error).await
            }
            Err(error) if error.code() == Some(410) => watch.version = None,
            Err(error) => {
                tracing::debug!(kind = %id.0, %error, "a watch failed");
                watch.version = None;
                watch.set_state(ShelfState::Failed(format!("can't watch {}s: {error}", id.0)));
                watch.core.suspect(&error);
            }
        }
        sleep(retry).await;
        retry = (retry * 2).min(LAST_RETRY);
    }
}

impl Watch {
    fn set_state(&self, state: ShelfState) {
        self.core.mirror.lock().set_state(self.id, state);
    }

    fn path(&self, query: &[(&str, &str)]) -> String {
        let (kind, side) = self.id;
        let selector = match side {
            Side::Ours => WORKLOAD_LABEL.to_owned(),
            Side::Theirs if has_ours(kind) => format!("!{WORKLOAD_LABEL}"),
            Side::Theirs => String::new(),
            Side::Labelled(selector) => selector.to_owned(),
        };
        let namespace = if kind == Kind::Crd { "" } else { &self.core.namespace };
        let mut path = kind.path(namespace);
        if self.old_version {
            path = path.replacen(kind.api_version(), OLD_CAPI_VERSION, 1);
        }
        format!("{path}?{}", encode(&[query, &[("labelSelector", &selector)]].concat()))
    }

    fn accept(whole: bool, list: &str) -> String {
        let partial = format!("application/json;as=PartialObjectMetadata{list};g=meta.k8s.io;v=v1");
        if whole { "application/json".into() } else { partial }
    }

    async fn list(&mut self) -> Result<(), Error> {
        self.core.mirror.lock().begin_list(self.id);
        let mut items = BTreeMap::new();
        let mut next = String::new();
        loop {
            let path = self.path(&[("limit", PAGE), ("continue", &next)]);
            let accept = Watch::accept(is_listed_whole(self.id), "List");
            let page =
                async { Client::parse(self.core.client.open(Method::GET, &path, &accept, &Value::Null).await?).await };
            let mut page = timeout(LIST_DEADLINE, page).await.unwrap_or(Err(Error::timed_out(LIST_DEADLINE)))?;
            let listed = page.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take);
            for object in listed.into_iter().flatten().map(Object) {
                let is_edited = || {
                    json::fields(&object["metadata"]["annotations"]).any(|(key, _)| key.starts_with("tidegate.dev/"))
                };
                let whole = is_whole(self.id) || (is_listed_whole(self.id) && is_edited());
                items.insert(key(&object), Item::new(self.id, object, whole));
            }
            next = json::text(&page["metadata"]["continue"]).into();
            if next.is_empty() {
                let version = json::text(&page["metadata"]["resourceVersion"]);
                self.core.mirror.lock().end_list(self.id, items, version, ShelfState::Current);
                self.version = Some(version.into());
                return self.follow().await;
            }
        }
    }

    async fn follow(&mut self) -> Result<(), Error> {
        let (version, seconds) = (self.version.clone().unwrap_or_default(), WATCH_SECONDS.to_string());
        let query =
            [("watch", "1"), ("allowWatchBookmarks", "1"), ("resourceVersion", &version), ("timeoutSeconds", &seconds)];
        let (path, accept) = (self.path(&query), Watch::accept(is_whole(self.id), ""));
        let opened = timeout(DEADLINE, self.core.client.open(Method::GET, &path, &accept, &Value::Null)).await;
        let response = opened.unwrap_or(Err(Error::timed_out(DEADLINE)))?;
        let limit = Duration::from_secs(WATCH_SECONDS) + DEADLINE;
        let events = async {
            if !response.status().is_success() {
                return Client::parse(response).await.map(drop);
            }
            let (mut body, mut buffer) = (response.into_body(), Vec::new());
            // A connection that breaks has lost nothing: the next watch starts from the last event.
            while let Some(Ok(frame)) = body.frame().await {
                for piece in frame.data_ref().into_iter().flat_map(|data| data.split_inclusive(|&byte| byte == b'\n')) {
                    buffer.extend_from_slice(piece);
                    if piece.ends_with(b"\n") {
                        self.take_event(&std::mem::take(&mut buffer))?;
                    }
                }
                if buffer.len() > MAX_ANSWER {
                    return Err(Error::Transport("an event is over 64 MiB".into()));
                }
            }
            Ok(())
        };
        timeout(limit, events).await.unwrap_or(Err(Error::timed_out(limit)))
    }

    fn take_event(&mut self, line: &[u8]) -> Result<(), Error> {
        let mut event = json::parse(line).map_err(|error| Error::transport(&error))?;
        let object = Object(event.get_mut("object").map(Value::take).unwrap_or_default());
        let kind = json::text(&event["type"]);
        if kind == "ERROR" {
            let code = json::count(&object["code"]).try_into().unwrap_or(500);
            return Err(Error::Api { code, message: json::text(&object["message"]).into() });
        }
        self.version = Some(object.version().into());
        if kind != "BOOKMARK" {
            self.core.mirror.lock().observe(self.id, object, kind == "DELETED");
        }
        Ok(())
    }

    /// After a 404, which a proxy can give as well: only a missing CRD shows that the cluster has no such objects.
    /// Returns when there is one, so that a cluster without KEDA is not asked about it for ever.
    async fn await_kind(&mut self, error: &Error) {
        (self.old_version, self.version) = (false, None);
        let (signal, kind) = (Signal::new(), self.id.0);
        let name = (String::new(), kind.crd_name());
        loop {
            {
                let mut mirror = self.core.mirror.lock();
                let unserved = mirror.shelves.get(&self.id).is_some_and(|shelf| shelf.state == ShelfState::Unserved);
                let crds = self.core.shelf(&mut mirror, (Kind::Crd, Side::Theirs));
                match (&crds.state, crds.get(&name)) {
                    (ShelfState::Current, None) if !unserved => {
                        mirror.end_list(self.id, BTreeMap::new(), "0", ShelfState::Unserved)
                    }
                    (ShelfState::Current, None) | (ShelfState::Loading, _) => {}
                    // A CRD takes a moment to be served, and until then it has no objects.
                    _ if unserved => return,
                    _ => {
                        return mirror.set_state(
                            self.id,
                            ShelfState::Failed(format!(
                                "can't watch {kind}s: {error}; if the CRD lacks version {}, upgrade it",
                                kind.api_version()
                            )),
                        );
                    }
                }
                mirror.subscribe(Interest::Named(Kind::Crd, name.clone()), &signal);
            }
            signal.woken().await;
        }
    }
}
