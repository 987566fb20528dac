//! A fleet of Kubernetes clusters on loopback, for tidegate's tests and demo.
//!
//! The control planes, Prometheus, Alertmanager and Traefik are real. The node agent, the pods and the mesh are
//! stand-ins, which share no code with the product. With [`Options::istio`] the mesh is real too.
//! `docs/guides/lab.md` is the manual.
//!
//! # Writing a scenario
//!
//! ```no_run
//! # use tidegate_e2e::*;
//! # async fn scenario(manifests: &str) -> anyhow::Result<()> {
//! let lab = Lab::shared(Options::default()).await?;
//! let eu = lab.cluster("eu-1");
//! eu.create_namespace("shop", &[]).await?;
//! eu.apply("shop", manifests).await?;
//! let load = eu.load(Target::new("shop", "shop", 8080), 50)?;
//! eu.set_behaviour(Pods::in_namespace("shop").image("shop:v2"), Behaviour::new().errors(20));
//! # Ok(()) }
//! ```
//!
//! - Tests share one [`Lab`], so keep each to its own namespaces, and to its own host names in Traefik. A [`Link`] is a
//!   proxy that injects faults between one client and an API server.
//! - A test that needs a CRD to be absent starts its own cluster with [`Lab::add_cluster`].
//! - Every member has the validating guards, and `us-1` also has the mutating ones.
//! - A scenario fails if the controller writes a field that the API server doesn't know.
//! - Tests set [`Options::frugal`]. Only the hub then serves Events, and of the members only `ap-1` has EndpointSlices,
//!   which Traefik and port-forwards need.

mod alertmanager;
mod api;
mod audit;
mod auditor;
mod bare;
mod browser;
mod callers;
mod cluster;
mod control_plane;
mod crds;
mod graphite;
pub mod guarded;
mod guards;
mod istio;
mod json;
mod karmada;
mod kruise;
mod kubeconfig;
mod kubelet;
mod lab;
mod latest;
mod light;
mod link;
mod load;
mod manifests;
mod measure;
mod mesh;
mod moto;
mod net;
mod network;
mod node;
mod pki;
mod programs;
mod prometheus;
mod runtime;
mod sandbox;
mod separate;
mod stack;
pub mod stage;
mod traefik;
mod tunnel;
mod wait;
mod watch;

pub use alertmanager::Alertmanager;
pub use api::{Api, ApiError};
pub use audit::{Audit, AuditEntry};
pub use auditor::Auditor;
pub use browser::{Browser, BrowserUnavailable};
pub use callers::Callers;
pub use cluster::{Cluster, Following};
pub use control_plane::ENDPOINTS_MEMBER;
pub use crds::Crds;
pub use graphite::Graphite;
pub use guards::MUTATING_MEMBER;
pub use istio::IstioPrograms;
pub use json::{items, name, text};
pub use karmada::Karmada;
pub use kruise::Kruise;
pub use kubeconfig::Kubeconfig;
pub use kubelet::Forwarded;
pub use lab::{Lab, Options};
pub use light::{LightCluster, LightLab};
pub use link::{DelayedRequest, Link, LinkMode, SeenRequest, TcpLink, TcpMode};
pub use load::{Load, Mark, Sample, Summary, Target};
pub use measure::percentiles;
pub use mesh::Reporter;
pub use moto::Moto;
pub use net::free_port;
pub use node::{Behaviour, Crash, Pods};
pub use programs::{AlertmanagerUnavailable, Programs, graphite, moto, oidc_provider, victoria_metrics};
pub use prometheus::{Prometheus, Series};
pub use sandbox::{FEWER_COLLECTIONS, Process, server_command};
pub use separate::SeparateNetwork;
pub use stack::{Layout, Stack};
pub use wait::eventually;
