//! Follows the objects that have a label, with one watch and no other request, so that an idle agent costs little.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use tidegate_api::object::{Object, Shared};
use tidegate_cluster::{Backoff, Client, Collection, DEADLINE, Error, StreamState};

/// A watch that has stopped delivering is noticed after this long.
const WATCH_LENGTH: Duration = Duration::from_secs(30);

/// Any further objects of a namespace are ignored. With one limit for all, a namespace could crowd the others out.
const MAX_OBJECTS: usize = 1000;

/// By namespace and name.
pub type Objects = BTreeMap<(String, String), Shared>;

fn update(all: &mut Objects, object: Object, is_deleted: bool) {
    let key = (object.namespace().to_owned(), object.name().to_owned());
    let neighbours = || all.range((key.0.clone(), String::new())..).take_while(|((own, _), _)| *own == key.0).count();
    if is_deleted {
        all.remove(&key);
    } else if all.contains_key(&key) || neighbours() < MAX_OBJECTS {
        all.insert(key, object.into());
    } else {
        tracing::warn!(namespace = key.0, name = key.1, "ignoring an object, as its namespace has over {MAX_OBJECTS}");
    }
}

/// Keeps `known` up to date. While the cluster can't be read, it has what was last seen.
pub async fn follow(client: &Client, collection: Collection<'_>, known: &watch::Sender<Objects>) {
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
    loop {
        let began = Instant::now();
        let Err(error) = list_and_watch(client, collection, known).await;
        if began.elapsed() > WATCH_LENGTH {
            backoff.reset();
        }
        if error.code() != Some(410) {
            tracing::warn!(path = collection.path, %error, "can't watch the cluster");
        }
        sleep(backoff.next_delay()).await;
    }
}

async fn list_and_watch(
    client: &Client,
    collection: Collection<'_>,
    known: &watch::Sender<Objects>,
) -> Result<Infallible, Error> {
    let mut listed = Objects::new();
    let mut version = client.list(collection, DEADLINE, |object| update(&mut listed, object, false)).await?;
    known.send_replace(listed);
    loop {
        let mut stream = client.watch(collection, &version, WATCH_LENGTH).await?;
        let end = Instant::now() + WATCH_LENGTH;
        loop {
            let read = stream.read(|object, is_deleted| known.send_modify(|all| update(all, object, is_deleted)));
            match timeout_at(end + DEADLINE, read).await.map_err(|_| Error::Timeout(WATCH_LENGTH + DEADLINE))?? {
                StreamState::Open => {}
                StreamState::Closed if Instant::now() + DEADLINE >= end => break,
                // The cluster may come back from a backup, so it is listed again.
                StreamState::Closed => return Err(Error::Transport("the watch ended early".into())),
                StreamState::Broken(error) => return Err(error),
            }
        }
        version = stream.version().into();
    }
}
