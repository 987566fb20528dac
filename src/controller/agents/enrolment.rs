//! Decides whether an agent may speak for a cluster. Nothing here does I/O.

use jiff::Timestamp;

use tidegate_api::{
    Message,
    access::{AGENT_KEY, AGENT_TOKEN, AGENT_TOKEN_EXPIRES, Connection},
    object::Object,
};
use tidegate_cluster::tunnel::fingerprint;

/// This is the same whether or not the cluster exists, so that a stranger learns no names.
pub const UNKNOWN: &str = "the hub doesn't know this agent: its token was used or replaced, or the cluster was removed; \
                           run `tidegate join --agent` again";

const EXPIRED: &str = "the agent's token has expired; run `tidegate join --agent` again";

#[derive(Debug, PartialEq)]
pub enum Admission {
    Known,
    /// The agent may connect once the AttachedCluster has been changed to this, which uses the token up.
    Enrol(Object),
    Refused(&'static str),
}

/// `key` is the fingerprint of the certificate that the agent has proved to be its own.
pub fn admit(cluster: Option<&Object>, key: &str, token: Option<&str>, now: Timestamp) -> Admission {
    let Some(cluster) = cluster.filter(|cluster| Connection::of(cluster) == Some(Connection::Agent)) else {
        return Admission::Refused(UNKNOWN);
    };
    if cluster.annotation(AGENT_KEY) == Some(key) {
        return Admission::Known;
    }
    if token.is_none_or(|token| cluster.annotation(AGENT_TOKEN) != Some(&fingerprint(token.as_bytes()))) {
        return Admission::Refused(UNKNOWN);
    }
    if cluster.time(AGENT_TOKEN_EXPIRES).is_none_or(|end| now >= end) {
        return Admission::Refused(EXPIRED);
    }
    let mut enrolled = cluster.clone();
    enrolled.annotate(AGENT_KEY, Some(key));
    [AGENT_TOKEN, AGENT_TOKEN_EXPIRES].into_iter().for_each(|used| enrolled.unannotate(used));
    Admission::Enrol(enrolled)
}

/// Why the agent of `cluster` can't be connected, if the hub knows.
pub fn obstacle(cluster: &Object, now: Timestamp) -> Option<Message> {
    let has_key = cluster.annotation(AGENT_KEY).is_some_and(|key| !key.is_empty());
    if has_key || Connection::of(cluster) != Some(Connection::Agent) {
        return None;
    }
    let join_again = "run `tidegate join --agent` again";
    Some(match cluster.time(AGENT_TOKEN_EXPIRES) {
        None => Message::new("its agent has no key on the hub, as after a revocation", join_again),
        Some(end) if now >= end => Message::new(format!("its agent's token expired unused at {end:.0}"), join_again),
        Some(end) => Message::new(
            format!("its agent has yet to connect, and has until {end:.0}"),
            "install the agent, or read its log",
        ),
    })
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;
    use tidegate_api::{access::CONNECTION, object::Kind};

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn invited(token: &str) -> Object {
        let mut cluster = Object::new(Kind::AttachedCluster, "web", "eu");
        cluster.annotate(CONNECTION, Some("agent"));
        cluster.annotate(AGENT_KEY, Some(""));
        cluster.annotate(AGENT_TOKEN, Some(fingerprint(token.as_bytes())));
        cluster.annotate(AGENT_TOKEN_EXPIRES, Some(NOW + SignedDuration::from_hours(1)));
        cluster
    }

    #[test]
    fn the_hub_says_why_an_agent_has_no_key() {
        let why = |cluster: &Object, hours| {
            obstacle(cluster, NOW + SignedDuration::from_hours(hours)).map(|why| why.to_string()).unwrap_or_default()
        };
        let Admission::Enrol(mut enrolled) = admit(Some(&invited("eu")), "first", Some("eu"), NOW) else { panic!() };
        assert!(why(&invited("eu"), 0).contains("has yet to connect"));
        assert!(why(&invited("eu"), 1).contains("expired"));
        assert_eq!(why(&enrolled, 1), "");
        enrolled.unannotate(AGENT_KEY);
        assert!(why(&enrolled, 1).contains("revocation"));
    }

    #[test]
    fn a_token_registers_one_key_for_one_cluster_until_it_expires() {
        let (cluster, later) = (invited("eu"), NOW + SignedDuration::from_hours(1));
        let Admission::Enrol(enrolled) = admit(Some(&cluster), "first", Some("eu"), NOW) else { panic!() };
        assert_eq!(admit(Some(&enrolled), "first", None, later), Admission::Known);
        assert_eq!(admit(Some(&cluster), "first", Some("eu"), later), Admission::Refused(EXPIRED));

        let mut direct = enrolled.clone();
        direct.annotate(CONNECTION, Some("renewed-token"));
        let refused = [
            ("a used token", Some(&enrolled), "second", Some("eu")),
            ("another cluster's key and token", Some(&invited("us")), "first", Some("eu")),
            ("no token", Some(&cluster), "first", None),
            ("the token's fingerprint", Some(&cluster), "first", cluster.annotation(AGENT_TOKEN)),
            ("a deleted cluster", None, "first", Some("eu")),
            ("a cluster that the hub now dials", Some(&direct), "first", None),
        ];
        for (case, cluster, key, token) in refused {
            assert_eq!(admit(cluster, key, token, NOW), Admission::Refused(UNKNOWN), "{case}");
        }
    }
}
