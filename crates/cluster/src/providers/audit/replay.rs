//! Audits a ValidatingAdmissionPolicy. Kubernetes doesn't scan existing objects for these policies, so each object is
//! sent an empty patch as a dry run, and the [probe]'s warnings are read.

use futures::{StreamExt, stream};
use http::{Method, header};
use serde_json::json;

use super::{
    Audit,
    inventory::{Covered, Inventory, explain, path},
};
use crate::connection::{Category, Client, DEADLINE, Error, with_deadline};
use tidegate_api::object::{Kind, Object, json::text};
use tidegate_reconcile::{
    admission::{AuditStart, Target, copy_name, engine, probe},
    context::Role,
};

/// The most objects that one audit replays, and the most at a time.
const MAX_OBJECTS: usize = 10_000;
const AT_ONCE: usize = 8;

#[derive(Debug, PartialEq)]
enum Reply {
    Refused(String),
    Admitted,
    /// The policy does not apply to the object, or the object was deleted.
    Silent,
    /// Something else refused the request before the policy saw it, so the object's updates are refused already.
    Unjudged,
    /// The API server still runs an earlier probe.
    Stale,
}

pub async fn audit(inventory: &Inventory<'_>, original: &Object, trial: &AuditStart) -> Result<Audit, String> {
    let binding = inventory.get(Kind::AdmissionBinding, "", &copy_name(original.name(), Role::Canary)).await?;
    let policy = inventory.get(Kind::AdmissionPolicy, "", text(&binding["spec"]["policyName"])).await?;
    let content = json!({"policy": policy["spec"], "spec": binding["spec"]});
    let written = inventory.get(Kind::AdmissionPolicy, "", text(&original["spec"]["policyName"])).await?;
    let covers = |target: &Target| engine(Kind::AdmissionBinding).covers(&content, target);
    let objects = inventory.covered("UPDATE", &covers).await?;

    let bindings = [binding.name(), original.name()];
    let replays = objects.iter().take(MAX_OBJECTS).map(|one| replay(inventory.member, one, bindings, &trial.revision));
    let mut replies = stream::iter(Vec::from_iter(replays)).buffered(AT_ONCE);
    let (mut audit, mut judged, mut unjudged) = (Audit::default(), 0, 0);
    for object in &objects {
        let Some(reply) = replies.next().await else { break };
        let reply =
            reply.map_err(|error| explain(&format!("patch {}, as a dry run", object.resource.plural), &error))?;
        judged += usize::from(matches!(reply, Reply::Refused(_) | Reply::Admitted));
        match reply {
            Reply::Refused(reason) => audit.refuse(object.title(), &reason),
            Reply::Stale => audit.pending = Some("the API server has not loaded this revision yet".into()),
            Reply::Unjudged => unjudged += 1,
            Reply::Admitted | Reply::Silent => {}
        }
    }
    let others = if unjudged > 0 { format!("; something else refuses {unjudged} more") } else { String::new() };
    audit.extent = format!("objects replayed: {judged}{others}");
    audit.inconclusive = match probe::unreachable(&content) {
        Some(resources) => Some(format!("its rule for {} can't be replayed as an update", resources.join(", "))),
        None if objects.len() > MAX_OBJECTS => {
            Some(format!("it applies to {} objects, and only {MAX_OBJECTS} are replayed", objects.len()))
        }
        None if judged == 0 => Some(format!("it applies to no existing object{others}")),
        None if unjudged > 0 => Some(format!("something else refuses {unjudged} objects before it can judge them")),
        None => probe::untested(&written["spec"]),
    };
    Ok(audit)
}

async fn replay(member: &Client, object: &Covered<'_>, bindings: [&str; 2], revision: &str) -> Result<Reply, Error> {
    // Some kinds allow a `?` in a name, which would cut off the dry run.
    let name = tidegate_api::url_escaped(&object.name);
    let path =
        format!("{}/{name}?dryRun=All&fieldManager={}", path(object.resource, &object.namespace), probe::MANAGER);
    let call = async {
        let response = member.open(Method::PATCH, &path, "application/json", &json!({})).await?;
        let warnings = response.headers().get_all(header::WARNING).iter();
        let warnings: Vec<String> = warnings.map(|one| String::from_utf8_lossy(one.as_bytes()).into()).collect();
        read(&warnings, Client::parse(response).await.err(), bindings, revision)
    };
    with_deadline(DEADLINE, call).await
}

/// Interprets the response to a dry run. `bindings` are the probe's and the user's, either of which refuses a request
/// when its parameter is missing.
fn read(warnings: &[String], error: Option<Error>, bindings: [&str; 2], revision: &str) -> Result<Reply, Error> {
    let from_probe = format!("with binding '{}': ", bindings[0]);
    let ours = warnings.iter().filter_map(|one| Some(one.strip_suffix('"')?.split_once(&from_probe)?.1));
    let (receipts, faults): (Vec<&str>, Vec<&str>) = ours.partition(|one| one.starts_with(probe::RECEIPT));
    if receipts.iter().any(|receipt| !receipt.ends_with(revision)) {
        return Ok(Reply::Stale);
    }
    if let Some(fault) = faults.first() {
        return Ok(Reply::Refused(fault.replace("\\\"", "\"")));
    }
    let message = if let Some(Error::Api { message, .. }) = &error { message.as_str() } else { "" };
    let denials = bindings.map(|name| format!("with binding '{name}' denied request: "));
    if let Some((_, why)) = denials.iter().find_map(|denial| message.split_once(denial)) {
        return Ok(Reply::Refused(why.into()));
    }
    let is_permitted = error.as_ref().is_none_or(|error| error.category() != Category::WriteNotPermitted);
    match error {
        _ if !receipts.is_empty() => Ok(Reply::Admitted),
        None | Some(Error::Api { code: 404, .. }) => Ok(Reply::Silent),
        Some(Error::Api { code: 400 | 403 | 405 | 409 | 422, .. }) if is_permitted => Ok(Reply::Unjudged),
        Some(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_probes_receipt_for_this_revision_admits_an_object() {
        let warning = |binding: &str, text: &str| {
            format!("299 - \"Validation failed for ValidatingAdmissionPolicy 'p' with binding '{binding}': {text}\"")
        };
        let receipt = |revision: &str| warning("b-canary", &format!("{}{revision}", probe::RECEIPT));
        let refusal = |code, message: &str| Some(Error::api(code, message));
        let by_primary = refusal(422, "policy 'p' with binding 'b-primary' denied request: old rule");
        let cases = [
            (vec![warning("b", "no"), receipt("new")], by_primary, Some(Reply::Admitted)),
            (vec![warning("b-canary", "no \\\"x\\\""), receipt("new")], None, Some(Reply::Refused("no \"x\"".into()))),
            (vec![warning("b-canary", "no"), receipt("old")], None, Some(Reply::Stale)),
            (
                vec![],
                refusal(422, "with binding 'b' denied request: no param"),
                Some(Reply::Refused("no param".into())),
            ),
            (vec![], None, Some(Reply::Silent)),
            (vec![], refusal(400, "a webhook denied the request"), Some(Reply::Unjudged)),
            (vec![], refusal(403, "User \"u\" cannot patch resource \"pods\""), None),
            (vec![], refusal(429, "too many requests"), None),
        ];
        for (warnings, error, expected) in cases {
            assert_eq!(read(&warnings, error, ["b-canary", "b"], "new").ok(), expected, "{warnings:?}");
        }
    }
}
