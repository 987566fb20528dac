//! Divides the hub's objects among several controllers.

mod claim;
mod ownership;
mod peers;

use claim::Claim;
pub use ownership::{Ownership, Verdict};
pub use peers::Peers;
use tidegate_api::{ClusterSelector, object::Object, validate};

#[derive(clap::Args, Clone, Debug)]
pub struct Shard {
    /// Act only on the Applications, Rollouts, RolloutGroups, Fleets and AttachedClusters with these labels, written as for kubectl
    #[arg(long, value_name = "SELECTOR", requires = "shard", value_parser = selector)]
    selector: Option<Selector>,
    /// The name of this shard, whose replicas compete for the Lease tidegate-NAME
    #[arg(long, value_name = "NAME", requires = "selector", value_parser = name)]
    shard: Option<String>,
    /// The namespace of this shard's Lease, if it uses leader election.
    #[arg(skip)]
    pub lease_namespace: Option<String>,
}

#[derive(Clone, Debug)]
struct Selector {
    text: String,
    parsed: ClusterSelector,
}

fn selector(text: &str) -> Result<Selector, String> {
    Ok(Selector { text: text.into(), parsed: ClusterSelector::parse(text)? })
}

fn lease_name(shard: &str) -> String {
    format!("tidegate-{shard}")
}

fn name(text: &str) -> Result<String, &'static str> {
    let fits = validate::is_object_name(text) && text.len() <= 50;
    fits.then(|| text.into()).ok_or("use up to 50 lower-case letters, digits and `-`")
}

impl Shard {
    pub fn lease(&self) -> String {
        self.shard.as_deref().map_or("tidegate".into(), lease_name)
    }

    fn claim(&self) -> Option<Claim> {
        let (name, selector) = (self.shard.clone()?, self.selector.as_ref()?.text.clone());
        Some(Claim { name, selector, lease_namespace: self.lease_namespace.clone() })
    }

    fn selects(&self, object: &Object) -> bool {
        self.selector.as_ref().is_none_or(|selector| selector.parsed.matches(&object.labels()))
    }

    /// Keeps a Rollout in the shard of its Application.
    pub fn copy_labels(&self, application: &Object, rollout: &mut Object) {
        for key in self.selector.iter().flat_map(|selector| selector.parsed.keys()) {
            rollout.set(&["metadata", "labels", key], application.label(key));
        }
    }
}
