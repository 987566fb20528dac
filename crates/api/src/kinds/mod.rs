//! The custom resources that tidegate serves, with their defaults.
//!
//! Doc comments on fields become the descriptions in `crds/`, so they are written for users.

#![expect(clippy::duplicated_attributes, reason = "printer columns repeat their type")]

mod address;
mod alert;
mod application;
mod built_in;
mod chart;
mod command;
mod compare;
mod comparison;
mod condition;
mod fleet;
mod gateway;
mod group;
mod hook;
mod implicit;
mod in_waves;
mod message;
mod metric;
mod notification;
mod pods;
mod policy;
mod provider;
mod rollout;
mod routing;
mod scrub;
mod status;
mod steps;
mod template;
mod tenancy;
mod weight;
mod window;
mod workload;

pub use crate::object::Labels;
pub use address::Address;
pub use alert::*;
pub use application::*;
pub use built_in::{BuiltIn, Proxy};
pub use chart::*;
pub use command::*;
pub use compare::*;
pub use comparison::*;
pub use condition::*;
pub use fleet::*;
pub use gateway::*;
pub use group::*;
pub use hook::*;
pub use implicit::*;
pub use in_waves::*;
pub use message::{Division, Message};
pub use metric::*;
pub use notification::*;
pub use pods::*;
pub use policy::*;
pub use provider::*;
pub use rollout::*;
pub use routing::*;
pub use scrub::*;
pub use status::*;
pub use steps::*;
pub use template::*;
pub use tenancy::*;
pub use weight::*;
pub use window::*;
pub use workload::WorkloadKind;

/// Keeps a hub object until the workloads that depend on it have been handed back.
pub const FINALIZER: &str = "tidegate.dev/hand-back";

/// An object whose fields belong to another project and are kept as written.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(transparent)]
pub struct Opaque(pub serde_json::Map<String, serde_json::Value>);

impl schemars::JsonSchema for Opaque {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Opaque".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}

/// The longest time that any field takes: 30 days.
const MAX_SECONDS: u32 = 2_592_000;

fn seconds(value: Option<u32>, default: u32) -> jiff::SignedDuration {
    jiff::SignedDuration::from_secs(value.unwrap_or(default).into())
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// `text` as one segment of a URL's path, or one value in its query.
pub fn url_escaped(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}
