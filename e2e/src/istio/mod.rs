//! Real Istio for one cluster: istiod with its validation webhook, and an Envoy in each pod.
//!
//! The lab does the work of the sidecar injector and of Istio's agent. There are no certificates, so there is no mTLS.

mod access_log;
mod client;
mod envoy;
mod istiod;
mod netns;

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde_json::Value;

pub use self::client::Caller;
pub use self::envoy::Envoy;
use self::istiod::Istiod;
pub use self::netns::next_address;
use crate::api::Api;
use crate::control_plane::Site;
use crate::mesh::{Call, Proxy, Via};
use crate::node::Identity;

/// How late everything that istiod sends reaches a proxy.
pub const XDS_DELAY: Duration = Duration::from_millis(500);

/// The two programs, which the user supplies.
#[derive(Clone, Debug)]
pub struct IstioPrograms {
    istiod: PathBuf,
    envoy: PathBuf,
}

impl IstioPrograms {
    pub fn from_environment() -> Result<Self> {
        let program = |variable: &str, what: &str| {
            let path = std::env::var_os(variable).filter(|path| !path.is_empty());
            let path = std::path::absolute(path.with_context(|| format!("{variable} must be the path of {what}"))?)?;
            ensure!(path.is_file(), "{variable} must be the path of {what}, but {} is no file", path.display());
            Ok(path)
        };
        Ok(Self {
            istiod: program("TIDEGATE_ISTIOD", "istiod, which Istio's image calls pilot-discovery")?,
            envoy: program("TIDEGATE_ENVOY", "Envoy")?,
        })
    }
}

pub struct Istio {
    site: Arc<Site>,
    programs: IstioPrograms,
    istiod: Istiod,
    /// The stand-in, which exports the metrics.
    stand_in: Arc<Proxy>,
    /// Where requests go that Envoy passes through to a Service's own address.
    kube_proxy: SocketAddr,
    pods: Mutex<HashMap<Ipv4Addr, Registered>>,
}

struct Registered {
    identity: Arc<Identity>,
    envoy: Weak<Envoy>,
}

impl Istio {
    pub async fn start(
        site: &Arc<Site>,
        programs: &IstioPrograms,
        api: &Api,
        stand_in: Arc<Proxy>,
        kube_proxy: SocketAddr,
    ) -> Result<Arc<Self>> {
        site.require_pod_network()?;
        let istiod = Istiod::start(site, &programs.istiod, api).await?;
        let (site, programs) = (site.clone(), programs.clone());
        Ok(Arc::new(Self { site, programs, istiod, stand_in, kube_proxy, pods: Mutex::default() }))
    }

    /// Gives a pod a network namespace with this address, and an Envoy in it.
    pub async fn inject(self: &Arc<Self>, pod: &Value, address: Ipv4Addr) -> Result<Arc<Envoy>> {
        let identity = Arc::new(Identity::of(pod));
        let envoy = Arc::new(Envoy::start(self, pod, identity.clone(), address).await?);
        self.pods.lock().insert(address, Registered { identity, envoy: Arc::downgrade(&envoy) });
        Ok(envoy)
    }

    fn identity(&self, address: Ipv4Addr) -> Option<Arc<Identity>> {
        Some(self.pods.lock().get(&address)?.identity.clone())
    }

    /// The way in for `call`: the sidecar of the caller's pod, or the gateway's pod. Each is known by its label `app`.
    pub fn caller(&self, call: &Call) -> Result<Caller> {
        let own = call.namespace.as_deref().unwrap_or("default");
        let (namespace, app) = match &call.via {
            Via::Gateway(name) => name.split_once('/').unwrap_or((own, name)),
            _ => (own, call.source().0),
        };
        let is_it = |pod: &&Registered| {
            pod.identity.namespace == namespace && pod.identity.labels.get("app").is_some_and(|own| own == app)
        };
        let envoy = self.pods.lock().values().filter(is_it).find_map(|pod| pod.envoy.upgrade());
        let envoy = envoy.with_context(|| format!("no pod in {namespace} has the label app={app}"))?;
        let address = match call.via {
            Via::Gateway(_) => envoy.network.address,
            _ => self.stand_in.cluster_ip(call).with_context(|| format!("{} is no Service", call.host))?,
        };
        Caller::new(envoy, (address, call.port).into(), &self.site.pki.ca)
    }
}
