//! Finds a Service's target groups from their TargetGroupBindings in a member.

use http::Method;
use serde_json::Value;

use crate::providers::{Failure, Subject};
use tidegate_api::{
    Labels,
    object::{
        Object,
        json::{items, text},
    },
};
use tidegate_reconcile::traffic::alb::{TARGET_GROUP_BINDING, is_binding_for, stack};

#[derive(Debug, PartialEq)]
pub struct TargetGroup {
    pub region: String,
    /// Its value of CloudWatch's dimension `TargetGroup`, which is the end of its ARN.
    pub dimension: String,
    /// Target groups of one load balancer have the same.
    pub stack: Labels,
}

/// The TargetGroupBindings in the workload's namespace.
pub async fn bindings(subject: &Subject) -> Result<Vec<Object>, Failure> {
    let member = subject.member().map_err(|why| Failure::Unavailable(why.into()))?;
    let path = TARGET_GROUP_BINDING.path(&subject.variables.namespace);
    let list = member.call(Method::GET, &path, &Value::Null).await;
    let list = list.map_err(|error| Failure::Unavailable(format!("can't list the TargetGroupBindings: {error}")))?;
    Ok(items(&list["items"]).iter().cloned().map(Object).collect())
}

pub fn of_service(bindings: &[Object], service: &str) -> Result<Vec<TargetGroup>, Failure> {
    let unreadable = |one: &Object| Failure::Unusable(format!("TargetGroupBinding {} has no usable ARN", one.name()));
    let own = bindings.iter().filter(|one| is_binding_for(one, service) && !one.is_deleting());
    own.map(|one| parse(one).ok_or_else(|| unreadable(one))).collect()
}

/// An ARN is `arn:PARTITION:elasticloadbalancing:REGION:ACCOUNT:targetgroup/NAME/ID`. Its parts go into a host's name
/// and into a search expression, so they must be plain.
fn parse(binding: &Object) -> Option<TargetGroup> {
    let parts = Vec::from_iter(text(&binding["spec"]["targetGroupARN"]).split(':'));
    let ["arn", _, "elasticloadbalancing", region, _, dimension] = parts[..] else { return None };
    let is_plain = |part: &str| part.chars().all(|one| one.is_ascii_alphanumeric() || "-/".contains(one));
    (dimension.starts_with("targetgroup/") && is_plain(region) && is_plain(dimension)).then(|| TargetGroup {
        region: region.into(),
        dimension: dimension.into(),
        stack: stack(binding),
    })
}
