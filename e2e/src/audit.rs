//! What service accounts asked of an API server, from its audit log.

use std::io::SeekFrom;
use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::sync::Mutex;

use crate::json::text;

/// The lab and the controller manager use the administrator's token, which keeps their requests out of the log. A
/// watch is logged only when it starts.
pub(crate) const POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: Metadata, userGroups: ['system:serviceaccounts'], verbs: [watch], omitStages: [ResponseComplete]}
  - {level: Metadata, userGroups: ['system:serviceaccounts']}
";

/// One request. Fields that don't apply to it are empty.
#[derive(Clone, Debug)]
pub struct AuditEntry {
    pub at: Timestamp,
    /// `system:serviceaccount:NAMESPACE:NAME`.
    pub user: String,
    pub verb: String,
    /// Plural, with any subresource: `deployments`, `rollouts/status`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub status: u16,
}

/// Requests in the order they were answered, narrowed by chaining filters.
#[derive(Clone, Debug)]
pub struct Audit {
    pub entries: Vec<AuditEntry>,
}

/// An API server's audit log. It grows large, so each line is parsed only once.
pub(crate) struct AuditLog {
    path: PathBuf,
    /// How many bytes have been parsed, and their entries.
    parsed: Mutex<(u64, Vec<AuditEntry>)>,
}

impl AuditLog {
    pub fn new(path: PathBuf) -> Self {
        Self { path, parsed: Mutex::default() }
    }

    pub async fn read(&self) -> Result<Audit> {
        let (length, entries) = &mut *self.parsed.lock().await;
        let mut file =
            tokio::fs::File::open(&self.path).await.with_context(|| format!("reading {}", self.path.display()))?;
        file.seek(SeekFrom::Start(*length)).await?;
        let mut added = Vec::new();
        file.read_to_end(&mut added).await?;
        // The last line may still be being written.
        let complete = added.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        entries.extend(std::str::from_utf8(&added[..complete])?.lines().filter_map(parse));
        *length += complete as u64;
        Ok(Audit { entries: entries.clone() })
    }
}

impl Audit {
    pub fn filter(mut self, keep: impl Fn(&AuditEntry) -> bool) -> Self {
        self.entries.retain(keep);
        self
    }

    pub fn service_account(self, namespace: &str, name: &str) -> Self {
        let user = format!("system:serviceaccount:{namespace}:{name}");
        self.filter(|entry| entry.user == user)
    }

    pub fn verb(self, verb: &str) -> Self {
        self.filter(|entry| entry.verb == verb)
    }

    /// Requests that try to change something. Dry runs don't, and renewals of a Lease are left out.
    pub fn writes(self) -> Self {
        let reads =
            |entry: &AuditEntry| matches!(&*entry.verb, "get" | "list" | "watch") || entry.uri.contains("dryRun=");
        self.filter(|entry| !reads(entry) && entry.resource != "leases")
    }

    pub fn resource(self, resource: &str) -> Self {
        self.filter(|entry| entry.resource == resource)
    }

    pub fn namespace(self, namespace: &str) -> Self {
        self.filter(|entry| entry.namespace == namespace)
    }

    pub fn since(self, start: Timestamp) -> Self {
        self.filter(|entry| entry.at >= start)
    }
}

fn parse(line: &str) -> Option<AuditEntry> {
    let event: Value = line.parse().ok()?;
    let object = &event["objectRef"];
    let resource = format!("{}/{}", text(&object["resource"]), text(&object["subresource"]));
    Some(AuditEntry {
        at: text(&event["requestReceivedTimestamp"]).parse().ok()?,
        user: text(&event["user"]["username"]).to_owned(),
        verb: text(&event["verb"]).to_owned(),
        resource: resource.trim_end_matches('/').to_owned(),
        namespace: text(&object["namespace"]).to_owned(),
        name: text(&object["name"]).to_owned(),
        uri: text(&event["requestURI"]).to_owned(),
        status: event["responseStatus"]["code"].as_u64().unwrap_or_default() as u16,
    })
}
