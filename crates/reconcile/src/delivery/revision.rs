//! A revision of a delivery: one version of its source, and one version of its sync's spec.
//!
//! It is stored as a copy of the Flux source that is pinned to that version, with the spec in an annotation. Flux keeps
//! that copy's artifact, so a rollback of a Git or OCI source needs no access to the repository.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::context::REVISION;
use tidegate_api::{
    Labels,
    object::{
        Kind, Object,
        json::{digest, fields, merge_patch, set, text},
        name,
    },
};

/// On a pinned source: its [`Content`], as JSON.
const CONTENT: &str = "tidegate.dev/content";

/// The places where a sync names its source.
const SOURCE_REFERENCES: [&[&str]; 3] = [&["sourceRef"], &["chartRef"], &["chart", "spec", "sourceRef"]];

pub(super) const CHART_VERSION: [&str; 3] = ["chart", "spec", "version"];

#[derive(Clone, Debug, PartialEq)]
pub struct Revision {
    /// The prefix `d1-` identifies the hashing scheme. A new scheme must use another prefix, and still read this one.
    pub hash: String,
    pub source_kind: Kind,
    content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Content {
    url: String,
    version: Version,
    /// The sync's spec, without its source and the fields that each cluster has for itself.
    spec: Value,
}

/// One version of a source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    /// As Flux writes it: `main@sha1:…`, `latest@sha256:…` or a chart's version.
    pub name: String,
    /// Identifies the files. Commits that leave them as they were, such as a revert, are the same revision.
    pub digest: String,
}

impl Version {
    /// A version of which only the name is known.
    pub fn named(name: &str) -> Version {
        Version { name: name.into(), digest: name.into() }
    }

    /// The version that a GitRepository or an OCIRepository has fetched.
    pub fn fetched_by(source: &Object) -> Option<Version> {
        let artifact = &source["status"]["artifact"];
        Some(Version { name: artifact["revision"].as_str()?.into(), digest: artifact["digest"].as_str()?.into() })
    }

    /// The branch or tag, and the commit or digest with its algorithm.
    fn parts(&self) -> (&str, &str) {
        self.name.rsplit_once('@').unwrap_or(("", &self.name))
    }

    /// The commit or digest, without its algorithm.
    pub fn hex(&self) -> &str {
        self.name.rsplit(':').next().unwrap_or("")
    }
}

/// The name of the source that stores the revision `hash` of a Rollout.
pub fn source_name(rollout: &str, hash: &str) -> String {
    name::bounded(rollout, &format!("-{hash}"), name::LABEL)
}

impl Revision {
    pub(super) fn new(source_kind: Kind, source: &Value, version: Version, mut spec: Value) -> Revision {
        SOURCE_REFERENCES.iter().for_each(|path| set(&mut spec, path, Value::Null));
        if source_kind == Kind::HelmRepository {
            set(&mut spec, &CHART_VERSION, version.name.as_str().into());
        }
        let url = text(&source["url"]).to_owned();
        // The spec is hashed as text, because a null in a chart's values is significant.
        let hash = format!("d1-{}", digest(&json!([url, version.digest, spec.to_string()])));
        Revision { hash, source_kind, content: Content { url, version, spec } }
    }

    /// The revision that `source` stores, if it is a pinned source.
    pub fn stored(source_kind: Kind, source: &Object) -> Option<Revision> {
        let content = serde_json::from_str(source.annotation(CONTENT)?).ok()?;
        Some(Revision { hash: source.annotation(REVISION)?.into(), source_kind, content })
    }

    pub(super) fn annotations(&self) -> Labels {
        Labels::from([(REVISION.into(), self.hash.clone()), (CONTENT.into(), json!(self.content).to_string())])
    }

    pub fn version(&self) -> &Version {
        &self.content.version
    }

    /// The source's spec, changed to fetch only this version.
    pub(super) fn pinned_source(&self, mut spec: Value) -> Value {
        set(&mut spec, &["suspend"], Value::Null);
        let (version, given) = (self.version(), &spec["ref"]);
        let (branch_or_tag, digest) = version.parts();
        let pin = match self.source_kind {
            Kind::OciRepository => json!({"digest": digest}),
            // A commit that is on no branch is fetched only together with its tag.
            Kind::GitRepository if given["commit"].is_string() => merged(given, json!({"commit": version.hex()})),
            Kind::GitRepository if given["name"].is_string() => json!({"commit": version.hex(), "name": branch_or_tag}),
            Kind::GitRepository if given["tag"].is_string() || given["semver"].is_string() => {
                json!({"commit": version.hex(), "name": format!("refs/tags/{branch_or_tag}")})
            }
            Kind::GitRepository => json!({"commit": version.hex(), "branch": branch_or_tag}),
            _ => return spec,
        };
        set(&mut spec, &["ref"], pin);
        // The version can't change, and Flux clones the whole history each time that it fetches a commit.
        set(&mut spec, &["interval"], "24h".into());
        // The signature was verified when the version was first fetched, and that of a tag can't be checked again here.
        if self.source_kind == Kind::GitRepository {
            set(&mut spec, &["verify"], Value::Null);
        }
        spec
    }

    /// The spec of a sync of this `kind` that applies this revision of a Rollout.
    pub fn sync_spec(&self, kind: Kind, rollout: &str, own_fields: &OwnFields) -> Value {
        let mut spec = self.content.spec.clone();
        let [kustomization, oci_chart, chart] = SOURCE_REFERENCES;
        let path = match (kind, self.source_kind) {
            (Kind::Kustomization, _) => kustomization,
            (_, Kind::OciRepository) => oci_chart,
            _ => chart,
        };
        set(&mut spec, path, json!({"kind": self.source_kind.name(), "name": source_name(rollout, &self.hash)}));
        for (path, value) in own_fields {
            set(&mut spec, &Vec::from_iter(path.iter().map(String::as_str)), value.clone());
        }
        spec
    }

    /// The version in the form of an image, such as `shop@3f9c2a71b0de` or `ingress-nginx:4.11.2`. Rejections,
    /// `requires` and messages then treat it as they treat a workload's image.
    pub fn image(&self) -> String {
        let Content { url, version, spec } = &self.content;
        let last_segment = |path: &'_ str| path.trim_end_matches('/').rsplit('/').next().unwrap_or("").to_owned();
        match self.source_kind {
            Kind::HelmRepository => format!("{}:{}", last_segment(text(&spec["chart"]["spec"]["chart"])), version.name),
            _ => format!("{}@{:.12}", last_segment(url).trim_end_matches(".git"), version.hex()),
        }
    }

    /// The fields in which this revision differs from `baseline`, each with its new value.
    pub fn changes_from(&self, baseline: &Revision) -> Vec<(String, Value)> {
        let whole = |Content { url, version, spec }: &Content| json!({"source": [url, version.digest], "spec": spec});
        let mut changes = Vec::new();
        add_leaves("", &merge_patch(&whole(&baseline.content), &whole(&self.content)), &mut changes);
        changes
    }
}

/// The fields of a sync's spec that are no part of its revision, each with its path.
pub type OwnFields = Vec<(Vec<String>, Value)>;

fn merged(base: &Value, patch: Value) -> Value {
    let mut value = base.clone();
    json_patch::merge(&mut value, &patch);
    value
}

fn add_leaves(at: &str, value: &Value, leaves: &mut Vec<(String, Value)>) {
    for (key, inner) in fields(value) {
        let path = if at.is_empty() { key.clone() } else { format!("{at}.{key}") };
        match fields(inner).next() {
            Some(_) => add_leaves(&path, inner, leaves),
            None => leaves.push((path, inner.clone())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn revision(kind: Kind, name: &str, spec: Value) -> Revision {
        let version = Version { name: name.into(), digest: "sha256:files".into() };
        Revision::new(kind, &json!({"url": "https://git.example/shop.git"}), version, spec)
    }

    /// If this fails, an upgrade would start a release of every delivery.
    #[test]
    fn the_hash_never_moves_and_is_that_of_the_files_and_not_of_the_commit() {
        let hash = |name| revision(Kind::GitRepository, name, json!({"prune": true, "path": "./shop"})).hash;
        assert_eq!([hash("main@sha1:aa"), hash("main@sha1:bb")], ["d1-725764f9434d"; 2]);
    }

    #[test]
    fn each_kind_of_reference_is_pinned_so_that_flux_can_fetch_it() {
        let (git, oci) = (Kind::GitRepository, Kind::OciRepository);
        let cases = [
            (git, json!(null), "master@sha1:aa", json!({"commit": "aa", "branch": "master"})),
            (git, json!({"branch": "a@b"}), "a@b@sha1:aa", json!({"commit": "aa", "branch": "a@b"})),
            (git, json!({"semver": "1.x"}), "v1.2@sha1:aa", json!({"commit": "aa", "name": "refs/tags/v1.2"})),
            (
                git,
                json!({"name": "refs/tags/v1"}),
                "refs/tags/v1@sha1:aa",
                json!({"commit": "aa", "name": "refs/tags/v1"}),
            ),
            (git, json!({"commit": "bb"}), "sha1:aa", json!({"commit": "aa"})),
            (oci, json!({"tag": "latest"}), "latest@sha256:aa", json!({"digest": "sha256:aa"})),
            (oci, json!({"digest": "sha256:aa"}), "sha256:aa", json!({"digest": "sha256:aa"})),
        ];
        for (kind, given, name, expected) in cases {
            assert_eq!(revision(kind, name, json!({})).pinned_source(json!({"ref": given}))["ref"], expected, "{name}");
        }
    }

    #[test]
    fn a_null_in_the_values_is_a_change_and_survives_storage() {
        let with = |values| revision(Kind::HelmRepository, "1.2.3", json!({"values": values}));
        let (before, after) = (with(json!({"limits": {"cpu": 1}})), with(json!({"limits": null})));
        assert_ne!(with(json!({})).hash, after.hash);
        assert_eq!(after.changes_from(&before), [("spec.values.limits".into(), Value::Null)]);
        let source = Object(json!({"metadata": {"annotations": after.annotations()}}));
        assert_eq!(Revision::stored(Kind::HelmRepository, &source), Some(after));
    }
}
