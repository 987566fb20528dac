//! The descriptor of a router, and the registry of them. The rest of the controller finds routers through it.

use serde_json::Value;

use super::{Router, alb, detection::Detector, dialect::Dialect, gateway, istio, kuma, nginx, none, rules::Format};
use crate::context::{ClusterContext, Permission};
use tidegate_api::{
    RoutingProvider,
    object::{Kind, Object, Shared},
    validate::RouterAbilities,
};

/// The registry of routers.
pub fn descriptor(provider: RoutingProvider) -> &'static Descriptor {
    match provider {
        RoutingProvider::Istio => &istio::DESCRIPTOR,
        RoutingProvider::GatewayApi => &gateway::DESCRIPTOR,
        RoutingProvider::Nginx => &nginx::DESCRIPTOR,
        RoutingProvider::Kuma => &kuma::DESCRIPTOR,
        RoutingProvider::Alb => &alb::DESCRIPTOR,
        RoutingProvider::None => &none::DESCRIPTOR,
    }
}

pub fn descriptors() -> impl Iterator<Item = &'static Descriptor> {
    RoutingProvider::ALL.iter().copied().map(descriptor)
}

/// All that the rest of tidegate knows about a router.
pub struct Descriptor {
    /// Reads and writes its routes.
    pub router: &'static dyn Router,
    /// What validation accepts for it.
    pub abilities: RouterAbilities,
    /// The kinds that carry its weights.
    pub routes: &'static [Kind],
    /// Every kind that it uses, with the access that it needs.
    pub permissions: &'static [Permission],
    /// The fields of `spec` that it edits in the users' objects. Flux is told not to correct them.
    pub edited_fields: &'static [(Kind, &'static [&'static str])],
    /// Whether its weights are in annotations of the users' routes. Flux is told not to correct those either, and such
    /// routes have an admission guard of their own. It is true for an ALB, and false for NGINX, whose weight is on an
    /// Ingress that tidegate creates.
    pub edits_annotations: bool,
    /// Set if a metric can name one of its `routes` through a variable.
    pub route_variable: Option<RouteVariable>,
    /// Set if its routes can select some of a Service's pods by their labels.
    pub subsets: Option<Subsets>,
    /// How its routes are written, if it is built on `rules`.
    pub rule_format: Option<&'static Format>,
    /// The request metrics that its proxies may export. The first dialect for which Prometheus has series is used.
    pub dialects: &'static [&'static Dialect],
    /// How `doctor` finds it in a cluster.
    pub installation: Option<Installation>,
    /// How `init` finds that a workload uses it.
    pub detectors: &'static [Detector],
    /// Set for a mesh with sidecars.
    pub sidecars: Option<Sidecars>,
    /// Substrings of the label and annotation keys that affect how it routes to a Service. Those keys are copied to the
    /// primary's and canary's Services.
    pub service_metadata: &'static [&'static str],
    /// Whether it may reach a Service through its node ports. The canary's copy then has some if the Service does.
    pub uses_node_ports: bool,
    /// The `appProtocol` that the Service's copies need for a port that has none.
    pub default_app_protocol: Option<AppProtocol>,
}

/// Takes the user's Service and one of its ports, and returns the `appProtocol`.
type AppProtocol = fn(&ClusterContext, &Object, &Value) -> Option<String>;

pub struct RouteVariable {
    /// `ingress` or `route`.
    pub name: &'static str,
    /// The names of the Services that a route leads to.
    pub backends: fn(&Value) -> Vec<&str>,
}

pub struct Subsets {
    /// The kind that defines them, as `spec.subsets` with a `name` and `labels` each.
    pub kind: Kind,
    /// Whether an object of that kind is for the named Service.
    pub is_for: fn(&ClusterContext, &Shared, &str) -> bool,
}

pub struct Installation {
    /// The product's name, for messages.
    pub product: &'static str,
    pub sign: InstalledIf,
}

pub enum InstalledIf {
    /// The cluster serves this kind.
    Serves(Kind),
    /// An object of this kind contains this text.
    Mentions(Kind, &'static str),
}

pub struct Sidecars {
    /// Turns injection on in a Namespace, unless someone has made a choice there already.
    pub enable_injection: fn(&mut Object),
    /// The pod annotation that lists the inbound ports which bypass the sidecar.
    pub exclude_inbound_ports: &'static str,
}

impl Descriptor {
    /// The kinds that it writes.
    pub fn written_kinds(&self) -> impl Iterator<Item = Kind> {
        self.permissions.iter().filter(|one| one.verbs.contains(&"patch")).map(|one| one.kind)
    }

    /// Whether it makes objects of this kind. Another router may only edit the users' objects of the same kind.
    pub fn creates(&self, kind: Kind) -> bool {
        self.permissions.iter().any(|one| one.kind == kind && one.verbs.contains(&"create"))
    }

    /// The fields of `spec` that it edits in the users' routes, if the guard `tidegate-keep-routes` keeps them.
    pub fn split_fields(&self) -> impl Iterator<Item = &'static str> {
        let of_routes =
            self.edited_fields.iter().filter(|(kind, _)| self.routes.contains(kind) && !self.edits_annotations);
        of_routes.flat_map(|(_, fields)| fields.iter().copied())
    }
}
