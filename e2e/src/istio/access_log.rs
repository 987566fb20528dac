//! Istio's request metrics, derived from Envoy's access log. Upstream Envoy lacks Istio's stats filter, so this follows
//! that filter's rule: the destination is the first Service in the metadata of the cluster that took the request.

use std::fs::OpenOptions;
use std::io::Read;
use std::net::SocketAddrV4;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::Istio;
use crate::json::text;
use crate::mesh::{Report, Reporter};
use crate::node::Identity;
use crate::runtime::{self, Task};

/// In each Envoy's own directory.
pub const FILE: &str = "access.log";

const POLL: Duration = Duration::from_millis(100);

pub fn format() -> String {
    let fields = json!({
        "time": "%START_TIME%",
        "protocol": "%PROTOCOL%",
        "authority": "%REQ(:AUTHORITY)%",
        "code": "%RESPONSE_CODE%",
        "details": "%RESPONSE_CODE_DETAILS%",
        "flags": "%RESPONSE_FLAGS%",
        "grpc": "%RESP(GRPC-STATUS)%",
        "millis": "%DURATION%",
        "cluster": "%UPSTREAM_CLUSTER_RAW%",
        "upstream": "%UPSTREAM_HOST%",
        "services": "%CLUSTER_METADATA(istio:services)%",
    });
    fields.to_string()
}

/// Counts the requests in the log of `own`'s Envoy, until the task is dropped.
pub fn follow(istio: Weak<Istio>, own: Arc<Identity>, dir: &Path) -> Result<Task> {
    let mut file = OpenOptions::new().read(true).append(true).create(true).open(dir.join(FILE))?;
    Ok(runtime::spawn(async move {
        let mut buffer = Vec::new();
        while let (Some(istio), Ok(_)) = (istio.upgrade(), file.read_to_end(&mut buffer)) {
            while let Some(end) = buffer.iter().position(|&byte| byte == b'\n') {
                let line: Value = serde_json::from_slice(buffer.drain(..=end).as_slice()).unwrap_or_default();
                // A TCP connection has no protocol.
                if line["protocol"].is_string() {
                    record(&istio, &own, &line);
                }
            }
            tokio::time::sleep(POLL).await;
        }
    }))
}

fn record(istio: &Istio, own: &Arc<Identity>, line: &Value) {
    let is_inbound = text(&line["cluster"]).to_ascii_lowercase().starts_with("inbound");
    let upstream = text(&line["upstream"]).parse().ok().and_then(|at: SocketAddrV4| istio.identity(*at.ip()));
    let (reporter, source, pod) = match is_inbound {
        true => (Reporter::Destination, ("unknown", "unknown"), Some(own.clone())),
        false => (Reporter::Source, (&*own.workload, &*own.namespace), upstream),
    };
    let report = Report {
        source,
        host: line["services"][0]["host"].as_str().unwrap_or(text(&line["authority"])),
        pod: pod.as_deref(),
        status: line["code"].as_u64().unwrap_or(0) as u16,
        grpc_status: line["grpc"].as_str(),
        flags: text(&line["flags"]),
        duration: Duration::from_millis(line["millis"].as_u64().unwrap_or(0)),
    };
    istio.stand_in.telemetry.record(reporter, &report);
}
