//! Lists a member's objects, of any kind that it serves. Audits are rare and read many kinds, so nothing here is
//! watched.

use std::collections::BTreeMap;

use http::{Method, header};
use jiff::{SignedDuration, Timestamp, fmt::rfc2822::DateTimeParser};
use serde_json::Value;

use crate::connection::{Client, DEADLINE, Error, encode, selector, with_deadline};
use tidegate_api::{
    Labels,
    object::{
        Kind, Object,
        json::{items, text},
    },
};
use tidegate_reconcile::admission::{Cover, Resource, Target};

/// The maximum number of pages in one list, and the size of a page.
const PAGES: usize = 200;
const PAGE: usize = 250;

const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
pub const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
pub const WHOLE: &str = "application/json";

pub struct Inventory<'a> {
    pub member: &'a Client,
    pub clock: Clock,
    /// The resources that can be listed, with each group's preferred version first.
    resources: Vec<Resource>,
}

/// The lower and upper bounds of how far the member's clock, which dates its audits, is ahead of ours.
#[derive(Clone, Copy, Default)]
pub struct Clock(SignedDuration, SignedDuration);

impl Clock {
    /// Estimates the offset from a response's `Date` header, which is rounded down to the second.
    fn read(date: &str, asked: Timestamp, answered: Timestamp) -> Option<Clock> {
        let date = DateTimeParser::new().parse_timestamp(date).ok()?;
        Some(Clock(date.duration_since(answered), date.duration_since(asked) + SignedDuration::from_secs(1)))
    }

    /// The earliest second that the member's clock can have shown at our `time`.
    pub fn at_least(self, time: Timestamp) -> i64 {
        time.checked_add(self.0).unwrap_or(time).as_second()
    }

    /// The latest second that the member's clock can have shown at our `time`.
    pub fn at_most(self, time: Timestamp) -> i64 {
        time.checked_add(self.1).unwrap_or(time).as_second()
    }
}

/// An object that a policy applies to, or may apply to.
pub struct Covered<'a> {
    pub resource: &'a Resource,
    pub namespace: String,
    pub name: String,
    pub cover: Cover,
    /// The creation time, in seconds by the member's clock.
    pub created: i64,
}

impl Covered<'_> {
    pub fn title(&self) -> String {
        super::title(&self.resource.kind, &self.namespace, &self.name)
    }
}

/// The URL path of a collection. An empty `namespace` means all of them.
pub fn path(resource: &Resource, namespace: &str) -> String {
    let Resource { group, version, plural, .. } = resource;
    let root = if group.is_empty() { "/api".into() } else { format!("/apis/{group}") };
    let within = if namespace.is_empty() { "".into() } else { format!("/namespaces/{namespace}") };
    format!("{root}/{version}{within}/{plural}")
}

/// Describes a failed request, with the remedy if it was forbidden.
pub fn explain(what: &str, error: &Error) -> String {
    match error.code() {
        Some(403) => {
            format!("not allowed to {what}; apply deploy/member-policies.yaml to the cluster, or extend its roles")
        }
        _ => format!("can't {what}: {error}"),
    }
}

async fn fetch(member: &Client, path: &str, accept: &str) -> Result<(Value, Option<Clock>), Error> {
    let call = async {
        let asked = Timestamp::now();
        let response = member.open(Method::GET, path, accept, &Value::Null).await?;
        let date = response.headers().get(header::DATE).and_then(|date| date.to_str().ok());
        let clock = date.and_then(|date| Clock::read(date, asked, Timestamp::now()));
        Ok((Client::parse(response).await?, clock))
    };
    with_deadline(DEADLINE, call).await
}

impl<'a> Inventory<'a> {
    pub async fn take(member: &'a Client) -> Result<Inventory<'a>, String> {
        let mut inventory = Inventory { member, clock: Clock::default(), resources: Vec::new() };
        for root in ["/api", "/apis"] {
            let answer = fetch(member, root, DISCOVERY).await;
            let (groups, clock) = answer.map_err(|error| explain("discover the cluster's kinds", &error))?;
            if groups["kind"] != "APIGroupDiscoveryList" {
                return Err("the cluster has no aggregated discovery; audits need Kubernetes 1.30".into());
            }
            inventory.clock = clock.unwrap_or(inventory.clock);
            items(&groups["items"]).iter().for_each(|group| inventory.add(group));
        }
        Ok(inventory)
    }

    fn add(&mut self, group: &Value) {
        for version in items(&group["versions"]) {
            let listed =
                items(&version["resources"]).iter().filter(|one| items(&one["verbs"]).contains(&"list".into()));
            self.resources.extend(listed.map(|one| Resource {
                group: text(&group["metadata"]["name"]).into(),
                version: text(&version["version"]).into(),
                kind: text(&one["responseKind"]["kind"]).into(),
                plural: text(&one["resource"]).into(),
                namespaced: one["scope"] == "Namespaced",
            }));
        }
    }

    /// The resources that `pick` chooses, each in one version.
    pub fn resources(&self, pick: impl Fn(&Resource) -> bool) -> Vec<&Resource> {
        let mut picked = BTreeMap::new();
        for resource in self.resources.iter().filter(|one| pick(one)) {
            picked.entry((&resource.group, &resource.plural)).or_insert(resource);
        }
        picked.into_values().collect()
    }

    pub async fn find(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Object>, String> {
        self.member.get(kind, namespace, name).await.map_err(|error| explain(&format!("read {kind} {name}"), &error))
    }

    pub async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Object, String> {
        self.find(kind, namespace, name).await?.ok_or_else(|| format!("{kind} {name} does not exist"))
    }

    /// Hands each object to `take`, in the `form` [`METADATA`] or [`WHOLE`].
    pub async fn list(
        &self,
        resource: &Resource,
        namespace: &str,
        labels: &Labels,
        form: &str,
        mut take: impl FnMut(Object),
    ) -> Result<(), String> {
        let selector = selector(labels);
        let mut next = String::new();
        for _ in 0..PAGES {
            let query = encode(&[("labelSelector", &selector), ("limit", &PAGE.to_string()), ("continue", &next)]);
            let page = fetch(self.member, &format!("{}?{query}", path(resource, namespace)), form).await;
            let (mut page, _) = page.map_err(|error| explain(&format!("list {}", resource.plural), &error))?;
            let listed = page.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take);
            listed.into_iter().flatten().map(Object).for_each(&mut take);
            next = text(&page["metadata"]["continue"]).into();
            if next.is_empty() {
                return Ok(());
            }
        }
        Err(format!("there are over {} {}, which is more than an audit reads", PAGES * PAGE, resource.plural))
    }

    /// The objects for which `covers` does not rule out this operation.
    pub async fn covered(
        &self,
        operation: &str,
        covers: &(dyn Fn(&Target) -> Cover + Sync),
    ) -> Result<Vec<Covered<'_>>, String> {
        let (mut namespaces, mut found, all) = (BTreeMap::new(), Vec::new(), Labels::new());
        let note = |one: Object| drop(namespaces.insert(one.name().to_owned(), one.labels()));
        self.list(&Resource::of(Kind::Namespace), "", &all, METADATA, note).await?;
        for resource in self.resources(|one| covers(&Target::any(one, operation)) != Cover::No) {
            let take = |object: Object| {
                let home = if resource.is_namespace() { object.name() } else { object.namespace() };
                let (namespace, labels) = (namespaces.get(home).map(|labels| (home, labels)), object.labels());
                let (name, any) = (Some(object.name()), Target::any(resource, operation));
                let cover = covers(&Target { namespace, name, labels: Some(&labels), ..any });
                if cover != Cover::No && !object.is_deleting() {
                    found.push(Covered {
                        resource,
                        namespace: object.namespace().into(),
                        name: object.name().into(),
                        cover,
                        created: text(&object["metadata"]["creationTimestamp"]).parse().map_or(0, Timestamp::as_second),
                    });
                }
            };
            self.list(resource, "", &all, METADATA, take).await?;
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_ours_is_placed_on_a_members_clock_that_is_a_minute_behind() {
        let at = |millis| Timestamp::from_millisecond(millis).unwrap();
        let clock = Clock::read("Thu, 01 Jan 1970 00:00:40 GMT", at(100_100), at(100_300)).unwrap();
        assert_eq!((clock.at_least(at(90_000)), clock.at_most(at(90_000))), (29, 30));
    }
}
