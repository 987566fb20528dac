//! Revisions: a pod template and the configuration that it reads, stored in the member as a ControllerRevision and
//! immutable copies. A ControllerRevision is created only once its copies exist.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    references::{self, Reference},
    secrets::{BACKUP_OF, keep_out_of_backups},
};
use crate::context::Purpose;
pub use crate::context::REVISION;
use crate::context::{CacheResult, ClusterContext, Outcome, Reach, WORKLOAD_KIND, Write};
use tidegate_api::{
    Labels, Message, Note, Reason,
    object::{
        Kind, Object, Shared,
        json::{count, digest, fields, items, set, strings, text},
        name,
    },
};

/// The annotation on a copy that names its original.
const COPY_OF: &str = "tidegate.dev/copy-of";

/// How many unreferenced revisions are kept, because one of them may be about to be released.
const SPARE: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Revision {
    /// The prefix `h1-` identifies the hashing scheme. A new scheme must use another prefix, and still read this one.
    pub hash: String,
    /// The ControllerRevision, whose `data` has the hash, the template and the configs. It is shared because most
    /// reconciles never need a copy of the template.
    record: Shared,
    /// The ConfigMaps and Secrets, keyed by `Kind/name`.
    pub configs: BTreeMap<String, Config>,
}

/// The content of a ConfigMap or Secret when the revision was captured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Config {
    /// A digest of each value; `None` if it was optional and absent. A Secret has one digest for all of them.
    pub keys: Option<Labels>,
}

impl Config {
    pub fn of(kind: Kind, object: Option<&Shared>) -> Config {
        let keys = object.map(|object| match kind {
            Kind::Secret => Labels::from([("data".into(), digest(&json!([object["type"], object["data"]])))]),
            _ => values(object).map(|(key, value)| (key.clone(), digest(value))).collect(),
        });
        Config { keys }
    }

    /// The name of the copy. An absent original also gets a name, under which nothing is stored, so that it stays
    /// absent for this revision.
    pub fn copy_name(&self, workload: &str, original: &str) -> String {
        let suffix = format!("-{}", digest(&json!([workload, original, self.keys])));
        name::bounded(&format!("{workload}-{original}"), &suffix, name::OBJECT)
    }
}

fn values(object: &Object) -> impl Iterator<Item = (&String, &Value)> {
    fields(&object["data"]).chain(fields(&object["binaryData"]))
}

fn key(reference: &Reference) -> String {
    format!("{}/{}", reference.kind, reference.name)
}

impl Revision {
    pub fn new(template: Value, configs: BTreeMap<String, Config>) -> Revision {
        let mut record = Object(json!({"data": {"configs": configs}}));
        record.set(&["data", "template"], template);
        let hash = format!("h1-{}", digest(&record["data"]));
        record.set(&["data", "hash"], &*hash);
        Revision { hash, record: record.into(), configs }
    }

    fn stored(record: Shared) -> Option<Revision> {
        let (hash, configs) =
            (record["data"]["hash"].as_str()?.into(), Deserialize::deserialize(&record["data"]["configs"]).ok()?);
        Some(Revision { hash, record, configs })
    }

    pub fn template(&self) -> &Value {
        &self.record["data"]["template"]
    }

    /// The Secrets that the revision's pods use directly, rather than through a copy.
    pub fn live_secrets(&self) -> impl Iterator<Item = String> {
        let is_live =
            |one: &Reference| one.kind == Kind::Secret && !(one.read_by_pod && self.configs.contains_key(&key(one)));
        references::list(self.template()).into_iter().filter(is_live).map(|one| one.name)
    }

    /// Builds the revision from `template` and the live configuration, or returns the problem that prevents it.
    pub fn capture(ctx: &ClusterContext, store: &Store, template: Value) -> CacheResult<Result<Revision, Note>> {
        let references = tracked(ctx, &template);
        // Start all the reads before returning on a cache miss, so that they load concurrently.
        let reads: Vec<_> = references.iter().map(|one| ctx.get(one.kind, &one.name)).collect();
        let mut configs = BTreeMap::new();
        for (reference, live) in references.iter().zip(reads) {
            let live = live?;
            if is_made_by_mounting(store, &template, reference, live.as_ref()) {
                continue;
            }
            if live.is_none() && !reference.optional {
                let message = Message::new(
                    format!(
                        "the workload in spec.workload uses {} {}/{}, which does not exist",
                        reference.kind, ctx.namespace, reference.name
                    ),
                    "create it",
                );
                return Ok(Err(Note::new(Reason::ConfigMissing, message)));
            }
            if !live.as_ref().is_some_and(|live| is_used_live(live)) {
                configs.insert(key(reference), Config::of(reference.kind, live.as_ref()));
            }
        }
        Ok(Ok(Revision::new(template, configs)))
    }

    /// Reconstructs the revision `hash`, as far as possible, from `pod`, the template of a clone that ran it.
    pub fn recover(ctx: &ClusterContext, hash: &str, mut pod: Value) -> CacheResult<Revision> {
        let mut labels = strings(&pod["metadata"]["labels"]);
        Reach::take(&mut labels);
        set(&mut pod, &["metadata", "labels"], json!(labels));
        let (mut configs, mut originals) = (BTreeMap::new(), BTreeMap::new());
        for reference in references::list(&pod) {
            let Some(ours) = ctx.get(reference.kind, &reference.name)?.filter(|one| ctx.owns(one)) else { continue };
            let Some(original) = ours.annotation(COPY_OF).or(ours.annotation(BACKUP_OF)) else { continue };
            if ours.annotation(COPY_OF).is_some() {
                configs.insert(format!("{}/{original}", reference.kind), Config::of(reference.kind, Some(&ours)));
            }
            originals.insert(key(&reference), original.to_owned());
        }
        references::rewrite(&mut pod, |reference| originals.get(&key(reference)).cloned());
        let record = Object(json!({"data": {"hash": hash, "template": pod, "configs": configs}}));
        Ok(Revision { hash: hash.into(), record: record.into(), configs })
    }

    /// The pod template, with its references pointing at the copies.
    pub fn pod(&self, workload: &str) -> Value {
        let mut template = self.template().clone();
        references::rewrite(&mut template, |reference| {
            let config = self.configs.get(&key(reference)).filter(|_| reference.read_by_pod)?;
            Some(config.copy_name(workload, &reference.name))
        });
        template
    }

    /// The kind, the original's name and the content of each copy.
    pub fn copies(&self) -> impl Iterator<Item = (Kind, &str, &Config)> {
        self.all_configs().filter(|(.., config)| config.keys.is_some())
    }

    /// Like [`Revision::copies`], with the optional ConfigMaps and Secrets that were absent.
    pub fn all_configs(&self) -> impl Iterator<Item = (Kind, &str, &Config)> {
        self.configs.iter().filter_map(|(key, config)| {
            let (kind, name) = key.split_once('/')?;
            Some((if kind == "Secret" { Kind::Secret } else { Kind::ConfigMap }, name, config))
        })
    }
}

/// The ConfigMaps and Secrets of a pod template that may be part of its revision.
pub fn tracked(ctx: &ClusterContext, template: &Value) -> Vec<Reference> {
    let secrets = ctx.spec.block.track_secrets == Some(true);
    let mut references = references::list(template);
    references.retain(|one| one.read_by_pod && (one.kind == Kind::ConfigMap || secrets) && !is_ca_name(&one.name));
    references
}

/// Whether `reference` is a Secret that the Secrets Store CSI driver creates when a pod first mounts its volume. There
/// is nothing to copy before a pod runs, so such a Secret is used directly, even after it exists.
fn is_made_by_mounting(store: &Store, template: &Value, reference: &Reference, live: Option<&Shared>) -> bool {
    let mounts = |pod: &Value| {
        items(&pod["spec"]["volumes"]).iter().any(|volume| volume["csi"]["driver"] == "secrets-store.csi.k8s.io")
    };
    let recorded = |revision: &Revision| revision.configs.get(&key(reference)).map(|config| config.keys.is_some());
    let uses_it_live = |revision: &Revision| revision.live_secrets().any(|name| name == reference.name);
    let is_made = match live {
        // An optional Secret that a stored revision records as absent stays absent, or that revision's hash would
        // change.
        None => store.0.iter().all(|revision| recorded(revision) != Some(false)),
        Some(live) => {
            live.label("secrets-store.csi.k8s.io/managed").is_some()
                && store.0.first().is_some_and(|newest| recorded(newest).is_none())
                && store.0.iter().any(uses_it_live)
        }
    };
    reference.kind == Kind::Secret && mounts(template) && is_made
}

fn is_ca_name(name: &str) -> bool {
    ["kube-root-ca.crt", "istio-ca-root-cert", "openshift-service-ca.crt"].contains(&name)
}

/// Whether pods use `config` directly instead of a copy. That applies if tracking is disabled, and to CA bundles,
/// because a stale copy breaks TLS when the CA rotates.
fn is_used_live(config: &Object) -> bool {
    let switches = ["tidegate.dev/config-tracking", "flagger.app/config-tracking"];
    let is_certificate = |value: &Value| text(value).trim_start().starts_with("-----BEGIN CERTIFICATE-----");
    switches.iter().any(|key| config.annotation(key).is_some_and(|value| value.starts_with("disable")))
        || config.label("trust.cert-manager.io/bundle").is_some()
        || config.label("config.openshift.io/inject-trusted-cabundle").is_some()
        || config.annotation("service.beta.openshift.io/inject-cabundle").is_some()
        || (values(config).next().is_some() && values(config).all(|(_, value)| is_certificate(value)))
}

/// The revisions stored in one member for one workload, newest first.
pub struct Store(Vec<Revision>);

impl Store {
    pub fn read(ctx: &ClusterContext) -> CacheResult<Store> {
        let mut objects = ctx.ours(Kind::ControllerRevision)?;
        objects.sort_by_key(|object| std::cmp::Reverse(count(&object["revision"])));
        Ok(Store(objects.into_iter().filter_map(Revision::stored).collect()))
    }

    pub fn get(&self, hash: &str) -> Option<&Revision> {
        self.0.iter().find(|revision| revision.hash == hash)
    }

    /// Whether every copy that `revision` reads exists.
    pub fn is_complete(&self, ctx: &ClusterContext, revision: &Revision) -> CacheResult<bool> {
        let exists = |(kind, original, config): (Kind, &str, &Config)| {
            ctx.reader.exists(kind, ctx.namespace, &config.copy_name(ctx.workload(), original))
        };
        revision.copies().map(exists).try_fold(true, |all, exists| Ok(all & exists?))
    }

    /// Stores `revision` from the live configuration, and returns whether it is fully stored already.
    pub fn keep(&self, ctx: &ClusterContext, revision: &Revision, out: &mut Outcome) -> CacheResult<bool> {
        let mut whole = true;
        for (kind, original, config) in revision.copies() {
            let name = config.copy_name(ctx.workload(), original);
            if ctx.reader.exists(kind, ctx.namespace, &name)? {
                continue;
            }
            whole = false;
            let Some(live) = ctx.get(kind, original)?.filter(|live| Config::of(kind, Some(live)) == *config) else {
                let message = Message::new(
                    format!(
                        "{kind} {}/{name}, a copy that revision {} reads, was deleted",
                        ctx.namespace, revision.hash
                    ),
                    format!(
                        "no primary is promoted until you create it again, with the content that {original} had then"
                    ),
                );
                out.observed.warnings.push(Note::new(Reason::RevisionMissing, message));
                continue;
            };
            let mut copy = ctx.draft(kind, &name, None);
            copy.annotate(COPY_OF, Some(original));
            keep_out_of_backups(&mut copy, &live);
            copy.set(&["immutable"], true);
            ["type", "data", "binaryData"].into_iter().for_each(|field| copy.set(&[field], live[field].clone()));
            out.queue(Write::ensure(kind, None, copy, Purpose::StoreRevision));
        }
        if self.get(&revision.hash).is_some() || !whole {
            return Ok(whole);
        }
        let name = name::bounded(ctx.workload(), &format!("-{}", revision.hash), name::OBJECT);
        let mut object = ctx.draft(Kind::ControllerRevision, &name, None);
        object.annotate(REVISION, Some(&revision.hash));
        object.annotate(WORKLOAD_KIND, Some(ctx.kind().crd_name()));
        object
            .set(&["revision"], self.0.first().map_or(0, |newest| count(&newest.record["revision"])).saturating_add(1));
        object.set(&["data"], revision.record["data"].clone());
        Ok(out.is_done_else_queue(Write::ensure(Kind::ControllerRevision, None, object, Purpose::StoreRevision)))
    }

    /// Deletes all but a few of the revisions that are not `needed`, and the copies that no revision reads.
    pub fn prune(
        &self,
        ctx: &ClusterContext,
        needed: &[&str],
        current: &Revision,
        out: &mut Outcome,
    ) -> CacheResult<()> {
        let unneeded = self.0.iter().filter(|old| old.hash != current.hash && !needed.contains(&old.hash.as_str()));
        out.delete_all(Kind::ControllerRevision, unneeded.skip(SPARE).map(|old| &old.record));
        let copies = self.0.iter().chain([current]).flat_map(Revision::copies);
        let read: Vec<String> = copies.map(|(_, name, config)| config.copy_name(ctx.workload(), name)).collect();
        for kind in [Kind::ConfigMap, Kind::Secret] {
            let mut unread = ctx.ours(kind)?;
            unread.retain(|copy| copy.annotation(COPY_OF).is_some() && !read.iter().any(|name| name == copy.name()));
            out.delete_all(kind, &unread);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// If this fails, an upgrade would start a release of every workload.
    #[test]
    fn hashes_and_names_never_move() {
        let template =
            json!({"spec": {"containers": [{"name": "app", "envFrom": [{"configMapRef": {"name": "env"}}]}]}});
        let config = Config::of(Kind::ConfigMap, Some(&Object(json!({"data": {"A": "1"}})).into()));
        let revision = Revision::new(template, BTreeMap::from([("ConfigMap/env".into(), config)]));
        assert_eq!(revision.hash, "h1-81c289612dda");
        assert_eq!(
            revision.pod("shop")["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"],
            "shop-env-a410047590db"
        );
    }

    #[test]
    fn a_field_that_no_kubernetes_has_yet_is_a_change_and_reaches_the_pod() {
        let with = |value: u32| Revision::new(json!({"spec": {"futureField": {"x": value}}}), BTreeMap::new());
        assert_ne!(with(1).hash, with(2).hash);
        assert_eq!(with(1).pod("shop")["spec"]["futureField"], json!({"x": 1}));
    }

    #[test]
    fn a_null_that_an_older_api_server_prints_is_no_change() {
        let hash = |metadata| Revision::new(json!({"metadata": metadata}), BTreeMap::new()).hash;
        assert_eq!(hash(json!({"creationTimestamp": null, "labels": {}})), hash(json!({"labels": {}})));
    }
}
