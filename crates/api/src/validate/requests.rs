//! Checks on the users' text that goes into headers and patterns. Routers call these too, because routes are still
//! rendered if a spec becomes invalid in the middle of a release.

use super::{Findings, Severity, is_label, is_object_name};
use crate::kinds::{Extra, Message, RequestMatch, RolloutPolicy, SameSite, SessionAffinity, StringMatch, Weight};

/// The maximum number of `match` entries. Each is repeated for every route to the Service.
const MAX_MATCHES: usize = 32;
/// Istio's limit for an expression.
const MAX_TEXT: usize = 1024;

/// The path of a field within the checked object, and what is wrong with it.
type Fault = (String, Message);

pub(super) fn check(found: &mut Findings, at: &str, policy: &RolloutPolicy) {
    let routing = policy.traffic_routing.clone().unwrap_or_default();
    let field = |name: &str| format!("{at}.trafficRouting.{name}");
    for (name, message) in match_faults(routing.matches.as_deref().unwrap_or_default()) {
        found.add(Severity::Invalid, field(&name), message);
    }
    if routing.mirror == Some(true) && routing.extra() != Some(Extra::Mirrored) {
        found.add(Severity::NotActedOn, field("mirror"), Message::new("is not used beside match", "remove one"));
    }
    if routing.mirror_weight.is_some() && routing.mirror != Some(true) {
        found.add(
            Severity::NotActedOn,
            field("mirrorWeight"),
            Message::new("is not used without mirror", "set mirror to true"),
        );
    }

    let Some(affinity) = policy.session_affinity() else { return };
    let at = format!("{at}.trafficAnalysis.sessionAffinity");
    for (name, message) in cookie_faults(affinity) {
        found.add(Severity::Invalid, format!("{at}.{name}"), message);
    }
    if policy.steps().iter().all(|step| [Weight::ZERO, Weight::FULL].contains(&step.share.weight)) {
        found.add(
            Severity::NotActedOn,
            at,
            Message::new("pins nobody, as no step has a weight between 0 and 100", "remove it"),
        );
    }
}

/// HTTP's token, less the `%` that Envoy would read as the start of a variable.
fn is_token(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$&'*+-.^_`|~".contains(&byte);
    (1..=256).contains(&text.len()) && text.bytes().all(allowed)
}

pub fn cookie_faults(affinity: &SessionAffinity) -> Vec<Fault> {
    let is_wrong = |text: &Option<String>, is_right: &dyn Fn(&str) -> bool| {
        text.as_deref().is_some_and(|text| !text.is_empty() && !is_right(text))
    };
    let is_path = |path: &str| {
        let plain = path.bytes().all(|byte| byte.is_ascii_graphic() && !b";%".contains(&byte));
        plain && path.starts_with('/') && path.len() <= MAX_TEXT
    };
    let is_domain = |domain: &str| is_object_name(&domain.strip_prefix('.').unwrap_or(domain).to_ascii_lowercase());
    let names = || [&affinity.cookie_name, &affinity.primary_cookie_name].into_iter().flatten();
    let starts = |prefix: &str| names().any(|name| name.to_ascii_lowercase().starts_with(prefix));
    let needs_secure = affinity.same_site == Some(SameSite::None)
        || affinity.partitioned == Some(true)
        || starts("__secure-")
        || starts("__host-");
    let scoped = is_wrong(&affinity.domain, &|_| false) || is_wrong(&affinity.path, &|path| path == "/");
    let not_a_name = Message::new("is not a cookie's name", "use up to 256 letters, digits, `-`, `_` and `.`");
    let checks = [
        ("cookieName", is_wrong(&affinity.cookie_name, &is_token), not_a_name.clone()),
        ("primaryCookieName", is_wrong(&affinity.primary_cookie_name, &is_token), not_a_name),
        (
            "maxAge",
            affinity.max_age.is_some_and(|age| age < 0),
            Message::new("is negative", "give the cookie's life in seconds"),
        ),
        (
            "domain",
            is_wrong(&affinity.domain, &is_domain),
            Message::new("is not a domain", "write it as in example.com"),
        ),
        (
            "path",
            is_wrong(&affinity.path, &is_path),
            Message::new("is not a path", "start it with `/`, and use no space, `;` or `%`"),
        ),
        (
            "secure",
            needs_secure && affinity.secure != Some(true),
            "must be true, or browsers drop a cookie with this name, sameSite or partitioned".into(),
        ),
        (
            "cookieName",
            starts("__host-") && scoped,
            Message::new("starts with __Host-, which allows no domain or path", "remove those"),
        ),
    ];
    checks.into_iter().filter(|(_, wrong, _)| *wrong).map(|(field, _, message)| (field.into(), message)).collect()
}

pub fn match_faults(matches: &[RequestMatch]) -> Vec<Fault> {
    let mut faults = Vec::new();
    if matches.len() > MAX_MATCHES {
        faults.push((
            "match".into(),
            Message::new(format!("has more than {MAX_MATCHES} entries"), "join some with a regex"),
        ));
    }
    for (index, one) in matches.iter().enumerate() {
        let mut add = |field: &str, message: Message| faults.push((format!("match[{index}]{field}"), message));
        check_patterns(one, &mut add);
        check_callers(one, &mut add);
        if super::abilities::conditions(one).is_empty() {
            add(
                "",
                Message::new(
                    "has no condition, and would send the canary every request at once",
                    "add one, such as headers",
                ),
            );
        }
    }
    faults
}

fn check_patterns(one: &RequestMatch, add: &mut impl FnMut(&str, Message)) {
    for (field, pattern) in
        [("uri", &one.uri), ("scheme", &one.scheme), ("method", &one.method), ("authority", &one.authority)]
    {
        let empty =
            (*pattern == Some(StringMatch::default())).then(|| Message::new("is empty", "set exact, prefix or regex"));
        if let Some(message) = empty.or_else(|| pattern_fault(pattern.as_ref()?)) {
            add(&format!(".{field}"), message);
        }
    }
    for (field, all) in
        [("headers", &one.headers), ("withoutHeaders", &one.without_headers), ("queryParams", &one.query_params)]
    {
        for (name, pattern) in all.iter().flatten() {
            let plain = (1..=256).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_graphic());
            let free_form = field == "queryParams" || name.starts_with("@request.auth.claims");
            let is_pseudo = [":authority", ":method", ":path", ":scheme"].contains(&name.as_str());
            if !(is_token(name) || is_pseudo || (plain && free_form)) {
                add(
                    &format!(".{field}"),
                    Message::new(format!("has {name:?}, which is not a name"), "use letters, digits and `-`"),
                );
            } else if let Some(message) = pattern_fault(pattern) {
                add(&format!(".{field}.{name}"), message);
            }
        }
    }
}

fn pattern_fault(pattern: &StringMatch) -> Option<Message> {
    let given: Vec<&String> =
        [&pattern.exact, &pattern.prefix, &pattern.suffix, &pattern.regex].into_iter().flatten().collect();
    match given[..] {
        [] => None,
        [_, _, ..] => Some(Message::new("sets more than one of exact, prefix, suffix and regex", "keep one")),
        [text] if text.len() > MAX_TEXT => Some(Message::new(format!("is longer than {MAX_TEXT} bytes"), "shorten it")),
        [text] if text.chars().any(char::is_control) => {
            Some(Message::new("has a line break or control character", "remove it"))
        }
        [text] if text.is_empty() && pattern.exact.is_none() => {
            Some(Message::new("has an empty pattern", "write {} to ask only that it be there"))
        }
        [_] => regex_fault(pattern.regex.as_deref()?),
    }
}

/// The `regex` crate's syntax differs from RE2's in a few cases. This refuses only what is invalid in both.
fn regex_fault(expression: &str) -> Option<Message> {
    let error = regex::Regex::new(expression).err()?.to_string();
    let cause = error.lines().last().unwrap_or("").trim_start_matches("error: ");
    // RE2 has `\Q…\E` and octal escapes, and reads a brace literally if it doesn't start a repetition count.
    let only_here = expression.contains(r"\Q")
        || expression.contains(r"\0")
        || ["repetition quantifier expects", "unclosed counted repetition"].iter().any(|own| cause.starts_with(own));
    (!only_here).then(|| Message::new(format!("is not an RE2 expression ({cause})"), "correct it"))
}

fn check_callers(one: &RequestMatch, add: &mut impl FnMut(&str, Message)) {
    let is_namespace = |name: &str| name.len() <= 63 && !name.contains('.') && is_object_name(name);
    if one.port.is_some_and(|port| port > 65_535) {
        add(".port", Message::new("is not a port", "use 1 to 65535"));
    }
    if one.source_namespace.as_deref().is_some_and(|name| !name.is_empty() && !is_namespace(name)) {
        add(".sourceNamespace", Message::new("is not a namespace's name", "correct it"));
    }
    if !one.source_labels.iter().flatten().all(|(key, value)| is_label(key, value)) {
        add(".sourceLabels", Message::new("has a key or value that no label can have", "correct it"));
    }
    if !one.gateways.iter().flatten().all(|name| name.splitn(2, '/').all(|part| part == "." || is_object_name(part))) {
        add(".gateways", Message::new("has an entry that names no gateway", "write mesh, NAME or NAMESPACE/NAME"));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::validate::{Severity, rollout};

    fn findings(policy: Value) -> Vec<String> {
        let all = rollout("spec", &crate::testing::spec(policy).block, &crate::testing::EXTENSIONS);
        all.iter().filter(|one| one.severity != Severity::Advice).map(ToString::to_string).collect()
    }

    fn matching(one: Value) -> Value {
        json!({"trafficRouting": {"match": [one]}})
    }

    fn cookie(affinity: Value) -> Value {
        json!({"trafficAnalysis": {"sessionAffinity": affinity}})
    }

    #[test]
    fn each_mistake_is_found_at_its_field() {
        let cases = [
            (matching(json!({"name": "all", "headers": {}})), "match[0] has no condition"),
            (matching(json!({"headers": {"a b": {}}})), "match[0].headers has \"a b\""),
            (matching(json!({"headers": {"a": {"exact": "1", "prefix": "1"}}})), "headers.a sets more than one"),
            (matching(json!({"headers": {"a": {"exact": "1\r\n"}}})), "headers.a has a line break"),
            (matching(json!({"queryParams": {"a": {"prefix": ""}}})), "queryParams.a has an empty pattern"),
            (matching(json!({"uri": {"regex": "^(?!x).*"}})), "uri is not an RE2 expression (look-around"),
            (matching(json!({"uri": {"regex": "(a"}})), "uri is not an RE2 expression (unclosed group)"),
            (matching(json!({"method": {}})), "method is empty"),
            (matching(json!({"port": 70000})), "port is not a port"),
            (matching(json!({"sourceLabels": {"app": "a b"}})), "sourceLabels has a key or value"),
            (matching(json!({"sourceNamespace": "A"})), "sourceNamespace is not"),
            (matching(json!({"gateways": ["a/b/c"]})), "gateways has an entry"),
            (json!({"trafficRouting": {"match": [{"port": 80}], "mirror": true}}), "mirror is not used beside match"),
            (json!({"trafficRouting": {"mirrorWeight": 5}}), "mirrorWeight is not used"),
            (cookie(json!({"cookieName": "a; Domain=b"})), "cookieName is not a cookie's name"),
            (cookie(json!({"primaryCookieName": "%REQ(a)%"})), "primaryCookieName is not"),
            (cookie(json!({"path": "/a;b"})), "path is not a path"),
            (cookie(json!({"domain": "a b"})), "domain is not a domain"),
            (cookie(json!({"maxAge": -1})), "maxAge is negative"),
            (cookie(json!({"sameSite": "None"})), "secure must be true"),
            (cookie(json!({"cookieName": "__Host-a", "secure": true, "path": "/a"})), "starts with __Host-"),
        ];
        for (policy, expected) in cases {
            let found = findings(policy);
            assert!(matches!(&found[..], [only] if only.contains(expected)), "{found:?} is not {expected:?}");
        }
    }

    #[test]
    fn what_routers_accept_is_accepted() {
        for policy in [
            matching(json!({"headers": {"cookie": {"regex": "^(.*?;)?(type=insider)(;.*)?$"}, "X-Tester": {}}})),
            matching(json!({"headers": {"@request.auth.claims[a][b]": {"suffix": ".com"}}})),
            matching(json!({"uri": {"regex": r"/\Qa.b\E/{id}"}, "queryParams": {"a[b]": {"regex": "x{a}"}}})),
            matching(json!({"sourceLabels": {"app.kubernetes.io/name": "Load_1"}, "gateways": ["mesh", "./a", "b/c"]})),
            cookie(json!({"cookieName": "flagger-cookie", "maxAge": 0, "domain": ".Example.com"})),
        ] {
            assert_eq!(findings(policy), [""; 0]);
        }
    }
}
