//! Setups in which a proxy never counts the canary's requests.

use serde_json::json;

use crate::traffic::nginx::{INGRESS, metrics::NGINX};

#[test]
fn an_ingress_without_an_exact_host_is_named_with_the_remedy() {
    let check = NGINX.diagnosis.setup.unwrap();
    let fault =
        |host: &str| (check.find)("web", &[json!({"metadata": {"name": "site"}, "spec": {"rules": [{"host": host}]}})]);
    assert_eq!(check.routes, [INGRESS]);
    assert!(fault("www.shop.test").is_none());
    let fault = fault("*.shop.test").unwrap();
    assert!(
        ["Ingress site", "--metrics-per-host=false"].iter().all(|words| fault.message.contains(words)),
        "{}",
        fault.message
    );
    assert_eq!(fault.if_series, None, "it doesn't depend on what Prometheus has");
}
