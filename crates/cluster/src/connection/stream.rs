//! The list and watch protocol of the Kubernetes API, for both the controller's caches and the command line.
//!
//! kube's `watcher` is not used, because it retries without saying so, and a cache must know when it may be stale.

use std::{io::BufRead, time::Duration};

use http::Method;
use http_body_util::BodyExt;
use kube::client::Body;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{
    client::{Client, DEADLINE, MAX_ANSWER, encode, with_deadline},
    error::Error,
    turns::Turns,
};
use tidegate_api::object::{Object, SplitObject, json};

/// The number of objects in one page of a list.
const PAGE: &str = "250";

/// The objects to list or watch.
#[derive(Clone, Copy, Default)]
pub struct Collection<'a> {
    /// The path of the collection, with no query.
    pub path: &'a str,
    pub label_selector: &'a str,
    pub field_selector: &'a str,
    pub metadata_only: bool,
}

impl Collection<'_> {
    fn url(&self, query: &[(&str, &str)]) -> String {
        let selectors = [("labelSelector", self.label_selector), ("fieldSelector", self.field_selector)];
        let given = query.iter().copied().chain(selectors).filter(|(_, value)| !value.is_empty());
        format!("{}?{}", self.path, encode(&Vec::from_iter(given)))
    }

    /// The `Accept` header. `partial_kind` is the kind of the answer if only metadata is wanted.
    fn accept(&self, partial_kind: &str) -> String {
        match self.metadata_only {
            true => format!("application/json;as={partial_kind};g=meta.k8s.io;v=v1"),
            false => "application/json".into(),
        }
    }
}

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(default)]
    metadata: Value,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    kind: String,
    #[serde(borrow)]
    object: &'a RawValue,
}

fn parse(text: &str) -> serde_json::Result<Object> {
    json::parse(text.as_bytes()).map(Object)
}

impl Client {
    /// The answer to one list request, with these further parameters.
    pub(super) async fn list_page(
        &self,
        collection: Collection<'_>,
        query: &[(&str, &str)],
        deadline: Duration,
    ) -> Result<Vec<u8>, Error> {
        let (url, accept) = (collection.url(query), collection.accept("PartialObjectMetadataList"));
        let page = async { Client::accepted_body(self.open(Method::GET, &url, &accept, &Value::Null).await?).await };
        with_deadline(deadline, page).await
    }

    /// Passes each object to `take`, and returns the version from which to watch. `deadline` is for each page.
    pub async fn list(
        &self,
        collection: Collection<'_>,
        deadline: Duration,
        mut take: impl FnMut(Object),
    ) -> Result<String, Error> {
        self.list_texts(collection, deadline, None, |text| parse(text).map(&mut take)).await
    }

    /// Like [`Client::list`], with each object's JSON. With `turns`, each page waits for one.
    pub(super) async fn list_texts(
        &self,
        collection: Collection<'_>,
        deadline: Duration,
        turns: Option<&Turns>,
        mut take: impl FnMut(&str) -> serde_json::Result<()>,
    ) -> Result<String, Error> {
        let mut next = String::new();
        loop {
            let query = [("limit", PAGE), ("continue", &next)];
            let page = self.list_page(collection, &query, deadline);
            let body = if let Some(turns) = turns { turns.run(page).await } else { page.await }?;
            let Page { metadata, items } = serde_json::from_slice(&body).map_err(Error::not_json)?;
            items.into_iter().flatten().try_for_each(|item| take(item.get())).map_err(Error::not_json)?;
            next = json::text(&metadata["continue"]).into();
            if next.is_empty() {
                return Ok(json::text(&metadata["resourceVersion"]).into());
            }
        }
    }

    /// Opens a watch of the changes after `version`, which the server is asked to close after `length`.
    pub async fn watch(
        &self,
        collection: Collection<'_>,
        version: &str,
        length: Duration,
    ) -> Result<WatchStream, Error> {
        let seconds = length.as_secs().to_string();
        let query =
            [("watch", "1"), ("allowWatchBookmarks", "1"), ("resourceVersion", version), ("timeoutSeconds", &seconds)];
        let (url, accept) = (collection.url(&query), collection.accept("PartialObjectMetadata"));
        let response = with_deadline(DEADLINE, self.open(Method::GET, &url, &accept, &Value::Null)).await?;
        if !response.status().is_success() {
            let (code, body) = with_deadline(DEADLINE, Client::read(response, MAX_ANSWER)).await?;
            return Err(Error::from_body(code, &body));
        }
        Ok(WatchStream { body: response.into_body(), partial_line: Vec::new(), version: version.into() })
    }
}

/// The events of one watch request.
pub struct WatchStream {
    body: Body,
    partial_line: Vec<u8>,
    version: String,
}

/// The state of a watch's connection after a read.
pub enum StreamState {
    Open,
    /// The server ended the response.
    Closed,
    Broken(Error),
}

impl WatchStream {
    /// The version of the last event, from which the next watch can go on.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Waits for more data, and passes each changed object in it to `take`, with whether it was deleted. The caller sets
    /// the deadline. An error means that the server sent an error, or something that is not an event.
    pub async fn read(&mut self, mut take: impl FnMut(Object, bool)) -> Result<StreamState, Error> {
        self.read_events(|text, _, deleted| parse(text).map(|object| take(object, deleted))).await
    }

    /// Like [`WatchStream::read`], without parsing the objects.
    pub(super) async fn read_split(&mut self, mut take: impl FnMut(SplitObject, bool)) -> Result<StreamState, Error> {
        self.read_events(|_, object, deleted| {
            take(object, deleted);
            Ok(())
        })
        .await
    }

    async fn read_events(
        &mut self,
        mut take: impl FnMut(&str, SplitObject, bool) -> serde_json::Result<()>,
    ) -> Result<StreamState, Error> {
        let frame = match self.body.frame().await {
            Some(Ok(frame)) => frame,
            Some(Err(error)) => return Ok(StreamState::Broken(Error::transport(&error))),
            None => return Ok(StreamState::Closed),
        };
        let mut rest = frame.data_ref().map_or(&[][..], |data| data);
        // Reading from a slice can't fail.
        while rest.read_until(b'\n', &mut self.partial_line).is_ok_and(|length| length > 0) {
            if self.partial_line.ends_with(b"\n") {
                self.finish_event(&mut take)?;
            }
        }
        if self.partial_line.len() > MAX_ANSWER {
            return Err(Error::Transport("an event is over 64 MiB".into()));
        }
        Ok(StreamState::Open)
    }

    fn finish_event(
        &mut self,
        take: &mut impl FnMut(&str, SplitObject, bool) -> serde_json::Result<()>,
    ) -> Result<(), Error> {
        let line = std::mem::take(&mut self.partial_line);
        let Event { kind, object } = serde_json::from_slice(&line).map_err(Error::not_json)?;
        if kind == "ERROR" {
            let status = parse(object.get()).map_err(Error::not_json)?;
            return Err(Error::from_status(json::count(&status["code"]).try_into().unwrap_or(500), &status));
        }
        let split = SplitObject::new(object.get()).map_err(Error::not_json)?;
        self.version = split.metadata_string("resourceVersion");
        if kind != "BOOKMARK" {
            take(object.get(), split, kind == "DELETED").map_err(Error::not_json)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_events_before_an_error_are_delivered_and_a_bookmark_only_moves_the_version() {
        let events = r#"{"type": "ADDED", "object": {"metadata": {"name": "a", "resourceVersion": "2"}}}
            {"type": "DELETED", "object": {"metadata": {"name": "b", "resourceVersion": "3"}}}
            {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "4"}}}
            {"type": "ERROR", "object": {"code": 410, "message": "too old"}}
        "#;
        let body = Body::from(events.as_bytes().to_vec());
        let mut stream = WatchStream { body, partial_line: Vec::new(), version: "1".into() };
        let mut seen = Vec::new();
        let read = stream.read(|object, deleted| seen.push((object.name().to_owned(), deleted))).await;
        assert_eq!(read.err().and_then(|error| error.code()), Some(410));
        assert_eq!(seen, [("a".to_owned(), false), ("b".to_owned(), true)]);
        assert_eq!(stream.version(), "4");
    }
}
