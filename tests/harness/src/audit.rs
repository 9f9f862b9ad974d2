//! The API server's own record of what a scheduler wrote, and when.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::control_plane::User;

/// Records each finished write by either scheduler, without its body.
pub(crate) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{
            "level": "Metadata",
            "users": [User::Scheduler.name(), User::KubeScheduler.name()],
            "verbs": ["create", "update", "patch", "delete"],
        }],
    })
}

/// Follows the audit log from its beginning.
pub struct AuditLog {
    reader: BufReader<File>,
    /// The server may be in the middle of writing a line.
    line: Vec<u8>,
}

impl AuditLog {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).context("this control plane was started without an audit log")?;
        Ok(Self { reader: BufReader::new(file), line: Vec::new() })
    }

    /// The writes that finished since the last call, successful or not.
    pub fn read_new(&mut self) -> Result<Vec<AuditedWrite>> {
        let mut writes = Vec::new();
        while self.reader.read_until(b'\n', &mut self.line)? > 0 && self.line.ends_with(b"\n") {
            writes.push(serde_json::from_slice::<Entry>(&self.line).context("reading the audit log")?.into());
            self.line.clear();
        }
        Ok(writes)
    }
}

/// One write request, as the API server saw it.
#[derive(Clone, Debug)]
pub struct AuditedWrite {
    pub verb: String,
    /// As RBAC spells it: `events`, `pods/binding`, `pods/status`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub status: u16,
    pub received: Timestamp,
    pub finished: Timestamp,
}

impl AuditedWrite {
    /// Whether this is a successful write to `resource`.
    pub fn wrote(&self, resource: &str) -> bool {
        self.resource == resource && (200..300).contains(&self.status)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    verb: String,
    object_ref: ObjectRef,
    response_status: ResponseStatus,
    request_received_timestamp: Timestamp,
    stage_timestamp: Timestamp,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ObjectRef {
    resource: String,
    subresource: Option<String>,
    namespace: String,
    name: String,
}

#[derive(Deserialize)]
struct ResponseStatus {
    code: u16,
}

impl From<Entry> for AuditedWrite {
    fn from(entry: Entry) -> Self {
        let ObjectRef { resource, subresource, namespace, name } = entry.object_ref;
        Self {
            verb: entry.verb,
            resource: subresource.map(|part| format!("{resource}/{part}")).unwrap_or(resource),
            namespace,
            name,
            status: entry.response_status.code,
            received: entry.request_received_timestamp,
            finished: entry.stage_timestamp,
        }
    }
}
