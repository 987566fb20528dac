//! Plans the Flux objects that an Application or a Fleet needs. Flux applies them, and nothing here does I/O.
//!
//! A *sync* is a Kustomization or a HelmRelease. Deleting one makes Flux delete everything that it applied, so the
//! rules in [`removal`] are what keeps delivery from causing an outage.

pub mod application;
pub mod arrival;
pub mod confinement;
mod confirmation;
pub mod copied_secrets;
mod drift;
pub mod injection;
pub mod pinning;
mod plan;
pub mod plugins;
pub mod progress;
mod removal;
mod render;
pub mod revision;
#[cfg(test)]
mod tests;

use serde_json::{Value, json};

pub use plan::{Item, Plan, Request, plan};
pub use removal::Guards;
use tidegate_api::{
    Labels, SecretKey,
    object::{Kind, Object, json::items, name},
};

pub const SOURCE_KINDS: [Kind; 3] = [Kind::GitRepository, Kind::HelmRepository, Kind::OciRepository];
pub const SYNC_KINDS: [Kind; 2] = [Kind::Kustomization, Kind::HelmRelease];

/// The Application or Fleet that a Flux object is for, as `Kind/name`. Unlike an owner reference, it is still valid
/// after the hub is restored from a backup.
const OWNER: &str = "tidegate.dev/delivered-for";

/// The sync policy or plugin that a Flux object is for.
const PART: &str = "tidegate.dev/part";

/// The cluster that a Flux object is for.
const CLUSTER: &str = "tidegate.dev/cluster";

pub fn cluster_of(object: &Object) -> Option<&str> {
    object.annotation(CLUSTER)
}

/// The kind and name of the Application or Fleet that `object` was made for.
pub fn owner_of(object: &Object) -> Option<(Kind, &str)> {
    let (kind, name) = object.annotation(OWNER)?.split_once('/')?;
    Some(([Kind::Application, Kind::Fleet].into_iter().find(|one| one.name() == kind)?, name))
}

/// A cluster that Flux applies to.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub name: String,
    /// The kind of the member's object, and its kubeconfig. The hub has neither.
    member: Option<(Kind, SecretKey)>,
}

impl Target {
    pub fn hub() -> Target {
        Target { name: tidegate_api::HUB.into(), member: None }
    }

    pub fn member(kind: Kind, name: &str, kubeconfig: SecretKey) -> Target {
        Target { name: name.into(), member: Some((kind, kubeconfig)) }
    }

    fn kube_config(&self) -> Value {
        self.member.as_ref().map_or(Value::Null, |(_, secret)| json!({"secretRef": secret}))
    }
}

/// The two names that a policy's object in one cluster can have: Kurator's name, which is truncated to 63 characters,
/// and a name that stays unique when truncated. `member` is the kind and name of the cluster's object, or `None` for
/// the hub.
pub fn sync_names(policy: &str, member: Option<(Kind, &str)>) -> [String; 2] {
    let (kind, cluster) = member.map_or(("currentcluster", "host"), |(kind, name)| (kind.name(), name));
    let whole = format!("{policy}-{kind}-{cluster}").to_lowercase();
    let cut = whole[..whole.floor_char_boundary(name::LABEL)].trim_end_matches(['-', '.']).to_owned();
    [cut, name::bounded(&whole, "", name::LABEL)]
}

/// One Flux object that should exist.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub kind: Kind,
    /// The preferred name, and the name to use if another object has that. They may be the same.
    names: [String; 2],
    pub part: String,
    pub cluster: Option<String>,
    labels: Labels,
    annotations: Labels,
    spec: Value,
    /// Set for a sync that is pinned to a revision. `spec` is then what the latest revision is made from.
    pub in_waves: Option<pinning::InWaves>,
}

impl Wanted {
    /// An object that has one name, and is for no cluster in particular.
    fn new(kind: Kind, name: &str, part: &str, labels: Labels, spec: Value) -> Wanted {
        let (names, annotations) = ([name.into(), name.into()], Labels::new());
        Wanted { kind, names, part: part.into(), cluster: None, labels, annotations, spec, in_waves: None }
    }
}

/// The Application or Fleet that Flux objects are for.
pub struct Owner<'a> {
    pub object: &'a Object,
    /// The UID of the owner's namespace, which becomes a second owner of each sync. Otherwise a foreground deletion
    /// would make the garbage collector delete the syncs at once, before any workload is handed back.
    pub anchor: Option<&'a str>,
}

impl Owner<'_> {
    fn mark(&self) -> String {
        format!("{}/{}", tidegate_api::object::json::text(&self.object["kind"]), self.object.name())
    }

    fn has(&self, object: &Object) -> bool {
        object.annotation(OWNER) == Some(&self.mark())
    }

    /// Whether `object` has an owner reference to this owner.
    fn is_parent_of(&self, object: &Object) -> bool {
        let names_it = |owner: &Value| owner["kind"] == self.object["kind"] && owner["name"] == self.object.name();
        items(&object["metadata"]["ownerReferences"]).iter().any(names_it)
    }

    /// Whether Kurator created `object` for this owner.
    fn inherits(&self, object: &Object) -> bool {
        let label = if self.object["kind"] == "Fleet" { plugins::FLEET_LABEL } else { tidegate_api::APPLICATION_LABEL };
        object.annotation(OWNER).is_none()
            && (self.is_parent_of(object) || object.label(label) == Some(self.object.name()))
    }

    fn references(&self, kind: Kind) -> Value {
        let object = self.object;
        let own = json!({
            "apiVersion": object["apiVersion"],
            "kind": object["kind"],
            "name": object.name(),
            "uid": object.uid(),
        });
        let anchor = self.anchor.filter(|_| SYNC_KINDS.contains(&kind));
        let anchor =
            anchor.map(|uid| json!({"apiVersion": "v1", "kind": "Namespace", "name": object.namespace(), "uid": uid}));
        [own].into_iter().chain(anchor).collect()
    }
}
