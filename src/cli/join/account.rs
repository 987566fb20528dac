//! The service account that a hub has in a member, and the objects that give it its rights. Nothing here does I/O.

use anyhow::Result;
use serde_json::{Value, json};

use super::store::named;
use crate::cli::member;
use tidegate_api::object::{Object, json::items, name};
use tidegate_reconcile::fail_safe::heartbeat;

/// The namespace of the account, and of the agent.
pub const SYSTEM: &str = "tidegate-system";

/// The label of a tenant's RoleBindings. The value is the account.
pub const TENANT: &str = "tidegate.dev/tenant";

const RBAC: &str = "rbac.authorization.k8s.io";

/// The member's rules for namespaced kinds, which are bound in each of a tenant's namespaces.
const TENANT_ROLE: &str = "tidegate-tenant";

/// What a tenant may read of the kinds that have no namespace.
const DISCOVERY_ROLE: &str = "tidegate-tenant-discovery";

pub struct Account {
    pub name: String,
    pub is_tenant: bool,
    /// The only namespaces in which a tenant has rights.
    pub namespaces: Vec<String>,
}

fn rbac(kind: &str, namespace: &str, name: &str) -> Object {
    named(&format!("{RBAC}/v1"), kind, namespace, name)
}

/// Whether a rule of the member's role is for a kind that has no namespace.
pub fn is_cluster_scoped(resource: &str) -> bool {
    ["namespaces", "customresourcedefinitions", "ingressclasses"].contains(&resource)
        || resource.contains("admissionpolic")
}

impl Account {
    /// On the hub, the usual name is the controller's own account. The controller must not gain the member's role, or
    /// have its token stored where a Fleet's owner can read it.
    pub fn for_cluster(is_hub: bool) -> Account {
        Account {
            name: if is_hub { "tidegate-member" } else { "tidegate" }.into(),
            is_tenant: false,
            namespaces: Vec::new(),
        }
    }

    pub fn for_tenant(hub_namespace: &str, namespaces: Vec<String>) -> Account {
        Account {
            name: name::bounded(&format!("{TENANT_ROLE}-{hub_namespace}"), "", name::LABEL),
            is_tenant: true,
            namespaces,
        }
    }

    pub fn service_account(&self) -> Object {
        named("v1", "ServiceAccount", SYSTEM, &self.name)
    }

    /// The Secret that Kubernetes fills with a token that never expires.
    pub fn permanent_token(&self) -> Object {
        let mut secret = named("v1", "Secret", SYSTEM, &format!("{}-token", self.name));
        secret.annotate("kubernetes.io/service-account.name", Some(&self.name));
        secret.set(&["type"], "kubernetes.io/service-account-token");
        secret
    }

    fn binding(&self, namespace: &str, name: &str, (role_kind, role): (&str, &str)) -> Object {
        let mut binding =
            rbac(if namespace.is_empty() { "ClusterRoleBinding" } else { "RoleBinding" }, namespace, name);
        binding.set(&["roleRef"], json!({"apiGroup": RBAC, "kind": role_kind, "name": role}));
        binding.set(&["subjects"], json!([{"kind": "ServiceAccount", "name": self.name, "namespace": SYSTEM}]));
        binding
    }

    /// The binding that gives a tenant its rights in `namespace`.
    pub fn tenant_binding(&self, namespace: &str) -> Object {
        let mut binding = self.binding(namespace, &self.name, ("ClusterRole", TENANT_ROLE));
        binding.set(&["metadata", "labels", TENANT], self.name.as_str());
        binding
    }

    /// The roles that are the same for every account of its sort.
    pub fn shared_roles(&self) -> Result<Vec<Object>> {
        let mut roles = member::manifests()?;
        roles.retain(|object| object["kind"] == "ClusterRole");
        if !self.is_tenant {
            return Ok(roles);
        }
        let (mut namespaced, mut discovery) = (Vec::new(), Vec::new());
        for rule in roles.iter().flat_map(|role| items(&role["rules"])) {
            let is_global = |one: &&Value| one.as_str().is_some_and(is_cluster_scoped);
            let (global, local): (Vec<_>, Vec<_>) = items(&rule["resources"]).iter().partition(is_global);
            let with =
                |resources| json!({"apiGroups": rule["apiGroups"], "resources": resources, "verbs": rule["verbs"]});
            let only_reads =
                items(&rule["verbs"]).iter().all(|verb| verb == "get" || verb == "list" || verb == "watch");
            discovery.extend((!global.is_empty() && only_reads).then(|| with(global)));
            namespaced.extend((!local.is_empty()).then(|| with(local)));
        }
        let role = |(name, rules): (&str, Vec<Value>)| {
            let mut role = rbac("ClusterRole", "", name);
            role.set(&["rules"], rules);
            role
        };
        Ok([(TENANT_ROLE, namespaced), (DISCOVERY_ROLE, discovery)].map(role).into())
    }

    /// The account and its bindings. It may ask for tokens for itself, and for no other account.
    pub fn own_objects(&self) -> Vec<Object> {
        let name = format!("{}-token", self.name);
        let mut role = rbac("Role", SYSTEM, &name);
        let rule = |group, resource, verb, name| json!({"apiGroups": [group], "resources": [resource], "verbs": [verb], "resourceNames": [name]});
        let rules = [
            rule("", "serviceaccounts/token", "create", &*self.name),
            rule("coordination.k8s.io", "leases", "get", heartbeat::LEASE),
        ];
        role.set(&["rules"], rules.to_vec());
        let cluster_wide = match self.is_tenant {
            true => self.binding("", &self.name, ("ClusterRole", DISCOVERY_ROLE)),
            false => self.binding("", "tidegate-member", ("ClusterRole", "tidegate-member")),
        };
        let common = [self.service_account(), cluster_wide, role, self.binding(SYSTEM, &name, ("Role", &name))];
        common.into_iter().chain(self.namespaces.iter().map(|namespace| self.tenant_binding(namespace))).collect()
    }
}

/// Returns `wanted`. If it is a binding, the subjects that others have added to `live` are kept.
pub fn keeping_subjects(wanted: &Object, live: Option<&Object>) -> Object {
    let mut merged = wanted.clone();
    if let Some(subjects) = live.and_then(|live| live["subjects"].as_array()) {
        let new = items(&wanted["subjects"]).iter().filter(|one| !subjects.contains(one));
        merged.set(&["subjects"], Vec::from_iter(subjects.iter().chain(new).cloned()));
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_account_for_a_whole_cluster_is_the_one_in_the_manifests() {
        let account = Account::for_cluster(false);
        let made = [account.own_objects(), account.shared_roles().unwrap()].concat();
        for shipped in member::manifests().unwrap().iter().filter(|object| object["kind"] != "Namespace") {
            assert!(made.contains(shipped), "{}", shipped.0);
        }
    }

    #[test]
    fn the_hub_joins_with_an_account_that_is_not_the_controllers() {
        let all = Value::from_iter(Account::for_cluster(true).own_objects().into_iter().map(|object| object.0));
        assert!(!all.to_string().contains("\"tidegate\""), "{all}");
    }

    #[test]
    fn outside_its_namespaces_a_tenant_only_reads_kinds_that_have_none() {
        let roles = Account::for_tenant("web", vec!["shop".into()]).shared_roles().unwrap();
        let [namespaced, discovery] = [0, 1].map(|at| roles[at]["rules"].to_string());
        assert!(namespaced.contains("secrets") && !namespaced.contains("\"namespaces\""), "{namespaced}");
        assert!(discovery.contains("\"namespaces\""), "{discovery}");
        for word in ["secrets", "persistentvolumeclaims", "create", "patch", "delete"] {
            assert!(!discovery.contains(word), "{discovery}");
        }
    }

    #[test]
    fn a_binding_keeps_the_subjects_that_others_added() {
        let [wanted, live] = ["ours", "theirs"].map(|name| Object(json!({"subjects": [{"name": name}]})));
        assert_eq!(keeping_subjects(&wanted, Some(&live))["subjects"], json!([{"name": "theirs"}, {"name": "ours"}]));
    }
}
