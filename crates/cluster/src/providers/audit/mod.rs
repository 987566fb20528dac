//! The `policy-violations` metric. It counts what an admission policy would refuse, or the violations that any other
//! workload's canary adds.
//!
//! A violation counts as soon as it is known. A count passes only once the audit is fresh and complete.

mod added;
mod constraints;
mod inventory;
mod replay;
mod reports;
mod scan;
mod sides;

use std::{collections::BTreeSet, time::Duration};

use futures::future::BoxFuture;
use jiff::Timestamp;
use tokio::time::timeout;

use super::{Interval, Provider, Source, Subject};
use inventory::Inventory;
use tidegate_api::{Address, SecretName};
use tidegate_api::{Metric, object::Kind};
use tidegate_reconcile::admission::AuditStart;
use tidegate_release::{AnalysisRequest, analysis::Measurement};

/// The deadline for all the requests of one audit.
const DEADLINE: Duration = Duration::from_secs(240);

/// The most violators that a message names.
const NAMED: usize = 4;

pub struct Audits;

impl Provider for Audits {
    fn name(&self) -> &'static str {
        "audit"
    }

    fn interval(&self) -> Interval {
        Interval::OwnWindow
    }

    fn secret_use<'a>(&self, _: &'a Metric, _: &'a Source) -> Option<(&'a SecretName, Address)> {
        None
    }

    fn measure<'a>(
        &'a self,
        metric: &'a Metric,
        subject: &'a Subject,
        round: &'a AnalysisRequest,
    ) -> BoxFuture<'a, Measurement> {
        Box::pin(async move {
            let late = || format!("the audit did not end in {} s; narrow the policy", DEADLINE.as_secs());
            let audit = timeout(DEADLINE, audit(metric, subject, round)).await.unwrap_or_else(|_| Err(late()));
            audit.map_or_else(Measurement::Error, |audit| audit.measurement(metric))
        })
    }
}

async fn audit(metric: &Metric, subject: &Subject, round: &AnalysisRequest) -> Result<Audit, String> {
    let member = subject.member()?;
    let (kind, names) = (subject.kind.ok_or("the workload's kind is not supported")?, &subject.variables);
    let inventory = Inventory::take(member).await?;
    if !kind.is_policy() {
        let has_had_time = Timestamp::now().duration_since(round.wave_since) >= metric.interval();
        return added::audit(&inventory, kind, names, round, has_had_time).await;
    }
    let policy = inventory.get(kind, "", &names.name).await?;
    let Some(trial) = AuditStart::of(&policy) else { return Ok(Audit::pending("the policy has only just changed")) };
    match kind {
        Kind::AdmissionBinding => replay::audit(&inventory, &policy, &trial).await,
        Kind::Constraint(_) => {
            let audit = constraints::audit(&policy, inventory.clock.at_most(trial.since));
            Ok(constraints::unless_idle(audit, &inventory, &policy).await)
        }
        _ => {
            let has_had_time = Timestamp::now().duration_since(trial.since) >= metric.interval();
            scan::audit(&inventory, kind, &policy, inventory.clock.at_least(trial.since), has_had_time).await
        }
    }
}

/// What one audit found.
#[derive(Debug, Default)]
struct Audit {
    count: usize,
    /// The counted violations whose objects are known by name.
    named: BTreeSet<String>,
    /// The policy engine's message for one of the violations.
    reason: Option<String>,
    /// A description of what was audited.
    extent: String,
    /// Why the count may still grow. `onNoData` does not apply.
    pending: Option<String>,
    /// Why the audit can never be complete.
    inconclusive: Option<String>,
}

impl Audit {
    fn pending(why: impl Into<String>) -> Audit {
        Audit { pending: Some(why.into()), ..Audit::default() }
    }

    fn inconclusive(why: impl Into<String>) -> Audit {
        Audit { inconclusive: Some(why.into()), ..Audit::default() }
    }

    /// Counts an object, once.
    fn refuse(&mut self, title: String, reason: &str) {
        self.count += usize::from(self.named.insert(title));
        self.reason.get_or_insert_with(|| reason.into());
    }

    fn measurement(self, metric: &Metric) -> Measurement {
        let count = u32::try_from(self.count).unwrap_or(u32::MAX);
        let is_over = metric.range().max.is_some_and(|max| f64::from(count) > max);
        match (self.pending, self.inconclusive) {
            (Some(why), _) if !is_over => return Measurement::Waiting(why),
            (_, Some(why)) if !is_over => return Measurement::NoData(why),
            _ if self.named.is_empty() => return Measurement::Counted { count, which: self.extent },
            _ => {}
        }
        let named: Vec<String> = self.named.into_iter().take(NAMED).collect();
        let more = if self.count > named.len() { " and more" } else { "" };
        let reason = self.reason.filter(|reason| !reason.is_empty()).map(|reason| format!(" ({reason})"));
        Measurement::Counted { count, which: format!("{}{more}{}", named.join(", "), reason.unwrap_or_default()) }
    }
}

/// How messages name an object, and how audits match it with its reports.
fn title(kind: &str, namespace: &str, name: &str) -> String {
    if namespace.is_empty() { format!("{kind} {name}") } else { format!("{kind} {namespace}/{name}") }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tidegate_api::{OnNoData, VIOLATIONS, Verdict};
    use tidegate_release::analysis::judge;

    #[test]
    fn an_incomplete_audit_can_fail_and_a_stale_one_never_passes() {
        let metric = Metric { name: VIOLATIONS.into(), on_no_data: Some(OnNoData::Pass), ..Metric::default() };
        let check = |mut audit: Audit, violators| {
            (0..violators).for_each(|number| audit.refuse(title("Pod", "shop", &format!("p{number}")), "no team"));
            judge(&metric, audit.measurement(&metric))
        };
        assert_eq!(check(Audit::default(), 0).result, Verdict::Pass);
        assert_eq!(check(Audit::pending("stale"), 0).result, Verdict::NoData);
        assert_eq!(check(Audit::inconclusive("nothing"), 0).message, "no data (onNoData: pass): nothing");
        assert_eq!(check(Audit::inconclusive("too many"), 1).result, Verdict::Fail);
        let failed = check(Audit::pending("stale"), 5);
        let expected = "5 (max 0): Pod shop/p0, Pod shop/p1, Pod shop/p2, Pod shop/p3 and more (no team)";
        assert_eq!((failed.result, &*failed.message), (Verdict::Fail, expected));
    }
}
