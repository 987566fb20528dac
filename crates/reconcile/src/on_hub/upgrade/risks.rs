//! Finds what an upgrade would break or be blocked by, before it begins.

use std::sync::LazyLock;

use jiff::SignedDuration;
use regex::Regex;

use super::{HubContext, health::member};
use crate::context::{CacheResult, ClusterReader, Outcome};
use tidegate_api::{
    Note, Reason,
    object::{Kind, json::count},
    some_of,
};

/// The API server has a series of this for each deprecated API that has been called since it started.
const DEPRECATED_APIS: &str = "apiserver_requested_deprecated_apis";

const POLL: SignedDuration = SignedDuration::from_secs(30);

/// Adds a warning for each kind of risk of upgrading to `version`. Returns whether the cluster could be read.
pub fn report(ctx: &HubContext, version: &str, out: &mut Outcome) -> bool {
    out.wake_at(ctx.now + POLL);
    let Some(warnings) = out.known(member(ctx).and_then(|member| warnings(member, version))) else { return false };
    out.observed.warnings.extend(warnings);
    true
}

fn warnings(member: &dyn ClusterReader, version: &str) -> CacheResult<Vec<Note>> {
    let (series, budgets) = (member.server_metric(DEPRECATED_APIS), member.every(Kind::Budget));
    let apis = Vec::from_iter(series?.iter().map(|line| Api::of(line)));
    let (removed, deprecated): (Vec<_>, Vec<_>) =
        apis.iter().partition(|api| api.removed_in.is_some_and(|removed_in| Some(removed_in) <= minor(version)));
    let names = |apis: Vec<&Api>| some_of(apis.iter().map(|api| &api.name));
    let mut blocking = budgets?;
    blocking
        .retain(|one| count(&one["status"]["expectedPods"]) > 0 && count(&one["status"]["disruptionsAllowed"]) == 0);
    let blocking = some_of(blocking.iter().map(|one| format!("{}/{}", one.namespace(), one.name())));
    let found = [
        (Reason::RemovedApiInUse, format!("something calls APIs that {version} no longer has"), names(removed)),
        (Reason::DrainBlocked, "these PodDisruptionBudgets allow no eviction".into(), blocking),
        (Reason::DeprecatedApiInUse, "something calls deprecated APIs".into(), names(deprecated)),
    ];
    let found = found.into_iter().filter(|(.., names)| !names.is_empty());
    Ok(found.map(|(reason, what, names)| Note::new(reason, format!("{what}: {names}"))).collect())
}

struct Api {
    name: String,
    removed_in: Option<(u32, u32)>,
}

impl Api {
    fn of(series: &str) -> Api {
        static LABEL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"(\w+)="([^"]*)""#).expect("a valid pattern"));
        let label = |name: &str| {
            LABEL
                .captures_iter(series)
                .find(|found| &found[1] == name)
                .map_or(String::new(), |found| found[2].to_owned())
        };
        let api_version = format!("{}/{}", label("group"), label("version"));
        let name = format!("{} {}", api_version.trim_start_matches('/'), label("resource"));
        Api { name, removed_in: minor(&label("removed_release")) }
    }
}

/// The first two numbers of a version such as `v1.34.2` or `1.32`.
fn minor(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.trim_start_matches('v').split('.').map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}
