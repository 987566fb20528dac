//! Resolves the variables `{{ ingress }}` and `{{ route }}`. Flagger's users name these objects in a Canary, but a
//! Rollout finds them by their backends. So they are looked up in the member, and only for a metric that uses them.

use http::Method;
use serde_json::{Value, json};

use super::Subject;
use tidegate_api::{
    Metric,
    object::{
        Kind,
        json::{items, text},
    },
    some_of,
    syntax::template::mentions,
};
use tidegate_reconcile::{context::Role, traffic::descriptors};

fn uses(metric: &Metric) -> [bool; 2] {
    let written = json!([json!(metric.custom_metric), json!(metric.built_in)]);
    [["ingress", ".Ingress"], ["route", ".Route"]].map(|names| mentions(&written, &names))
}

/// Returns `subject` with the Ingress and route names that `metric` uses filled in.
pub async fn resolve(metric: &Metric, subject: &Subject) -> Result<Subject, String> {
    let ([ingress, route], mut resolved) = (uses(metric), subject.clone());
    if ingress {
        resolved.variables.ingress = find(metric, subject, "ingress").await?;
    }
    if route {
        resolved.variables.route = find(metric, subject, "route").await?;
    }
    Ok(resolved)
}

async fn find(metric: &Metric, subject: &Subject, variable: &str) -> Result<String, String> {
    if let Some(given) = metric.variables.get(variable) {
        return Ok(given.clone());
    }
    let routers = descriptors().filter(|router| router.route_variable.as_ref().is_some_and(|own| own.name == variable));
    let kinds = Vec::from_iter(routers.flat_map(|router| router.routes).copied());
    let found = leading(subject, &kinds).await.map_err(|why| format!("{why}, for {{{{ {variable} }}}}"))?;
    choose(&found, &subject.variables.service)
        .map_err(|several| format!("{{{{ {variable} }}}} could be {several}; name one in variables.{variable}"))
}

/// The objects of these kinds in the workload's namespace that lead to its Service.
pub async fn leading(subject: &Subject, kinds: &[Kind]) -> Result<Vec<Value>, String> {
    let (names, mut all) = (&subject.variables, Vec::new());
    let member = subject.member()?;
    for kind in kinds {
        match member.call(Method::GET, &kind.path(&names.namespace), &Value::Null).await {
            Ok(list) => {
                all.extend(items(&list["items"]).iter().filter(|one| leads_to(*kind, one, &names.service)).cloned())
            }
            Err(error) if error.code() == Some(404) => {}
            Err(error) => return Err(format!("can't find the {kind}: {error}")),
        }
    }
    Ok(all)
}

/// Picks one object's name. The objects that tidegate generates have the Service's name, and are preferred.
fn choose(leading: &[Value], service: &str) -> Result<String, String> {
    let names: Vec<&str> = leading.iter().map(|one| text(&one["metadata"]["name"])).collect();
    match names[..] {
        [one] => Ok(one.into()),
        _ if names.is_empty() || names.contains(&service) => Ok(service.into()),
        _ => Err(some_of(names)),
    }
}

fn leads_to(kind: Kind, route: &Value, service: &str) -> bool {
    let routers = descriptors().filter(|router| router.routes.contains(&kind));
    let mut backends = routers.flat_map(|router| &router.route_variable).flat_map(|own| (own.backends)(route));
    let primary = Role::Primary.service(service);
    backends.any(|backend| backend == service || backend == primary)
}

#[cfg(test)]
mod tests {
    use super::*;
    use tidegate_api::CustomMetric;
    use tidegate_reconcile::traffic::gateway::HTTP_ROUTE;

    #[test]
    fn only_a_metric_that_uses_a_name_needs_it() {
        let cases = [
            (r#"a{ingress="{{ingress}}", b="{{- .Route }}"}"#, [true, true]),
            (r#"{{ printf "%s_%s" ingress service }}"#, [true, false]),
            (r#"a{route="{{ variables.route }}"} / ingress {{ name }}"#, [false, false]),
        ];
        for (query, expected) in cases {
            let custom_metric = Some(CustomMetric { query: query.into(), ..CustomMetric::default() });
            assert_eq!(uses(&Metric { custom_metric, ..Metric::default() }), expected, "{query}");
        }
    }

    #[test]
    fn the_one_that_leads_to_the_service_is_chosen() {
        let route =
            |name, to| json!({"metadata": {"name": name}, "spec": {"rules": [{"backendRefs": [{"name": to}]}]}});
        let all = [route("x", "shop-canary"), route("a", "shop-primary"), route("b", "shop"), route("shop", "shop")];
        let chosen = [1, 2, 3, 4].map(|count| {
            choose(
                &Vec::from_iter(all[..count].iter().filter(|one| leads_to(HTTP_ROUTE, one, "shop")).cloned()),
                "shop",
            )
            .ok()
        });
        assert_eq!(chosen, [Some("shop".into()), Some("a".into()), None, Some("shop".into())]);
    }
}
