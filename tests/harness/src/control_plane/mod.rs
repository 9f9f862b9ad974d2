//! A real etcd and kube-apiserver on loopback.

mod credentials;
mod etcd;
mod users;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use kube::Client;
use serde_json::json;
use tokio::sync::Mutex;

pub(crate) use credentials::kubeconfig;
pub use etcd::StoredCluster;
pub use users::User;

use self::credentials::Credentials;
use self::etcd::Etcd;
use crate::api::Api;
use crate::audit::{self, AuditLog};
use crate::binaries::Tool;
use crate::client::{client_from_kubeconfig, probe};
use crate::deploy::manifests;
use crate::port::Port;
use crate::process::{Process, Signal};
use crate::scratch::Scratch;
use crate::wait::eventually;

const AUDIT_LOG: &str = "audit.log";

/// How a [`ControlPlane`] differs from the usual one.
#[derive(Default)]
pub struct ControlPlaneOptions<'a> {
    /// Record the scheduler's writes, for [`ControlPlane::audit_log`].
    pub audit: bool,
    /// Start with a copy of this, and not empty.
    pub contents: Option<&'a StoredCluster>,
    /// More flags for kube-apiserver.
    pub apiserver_flags: &'a [&'a str],
    /// Give [`User::Scheduler`] no rights, for a test that installs Berth itself.
    pub uninstalled: bool,
}

/// A cluster without kubelets or controllers: nodes are plain objects, and pods never start.
pub struct ControlPlane {
    // Fields drop in order, so the servers stop before their files and ports go.
    apiserver: Mutex<(Command, Process)>,
    etcd: Etcd,
    api: Api,
    credentials: Credentials,
    audit_files: Scratch,
    port: Port,
}

impl ControlPlane {
    pub async fn start() -> Result<Self> {
        Self::start_with(ControlPlaneOptions::default()).await
    }

    pub async fn start_with(options: ControlPlaneOptions<'_>) -> Result<Self> {
        let etcd = Etcd::start(options.contents).await?;
        let port = Port::reserve()?;
        let credentials = Credentials::generate(&port.url("https"))?;
        let audit_files = Scratch::new()?;

        let mut command = Command::new(Tool::KubeApiserver.path().await?);
        command.args(&credentials.tls_flags).args(&credentials.token_flags).args([
            &format!("--etcd-servers={}", etcd.url()),
            &format!("--secure-port={port}"),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=RBAC",
            // Both rely on controllers: to create service accounts, and to untaint new nodes.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        ]);
        if options.audit {
            let policy = audit_files.write("policy.json", audit::policy().to_string())?;
            command.args([
                format!("--audit-policy-file={}", policy.display()),
                format!("--audit-log-path={}", audit_files.write(AUDIT_LOG, "")?.display()),
                // Never rotate, which would leave readers on an old file.
                format!("--audit-log-maxsize={}", 1 << 20),
            ]);
        }
        let mut apiserver = Process::spawn(command.args(options.apiserver_flags))?;

        let client = client_from_kubeconfig(&credentials.kubeconfig(User::Admin)).await?;
        apiserver.wait_until_ready(|| probe(&client, "/readyz")).await?;
        // A controller inside the server creates this, not always before it reports ready.
        apiserver.wait_until_ready(|| probe(&client, "/api/v1/namespaces/default")).await?;
        let api = Api::new(client);
        if options.contents.is_none() {
            api.create_all(users::metrics_reader_rights()).await?;
            if !options.uninstalled {
                api.create_all(manifests("namespace.yaml")?).await?;
                api.create_all(users::scheduler_rights()?).await?;
            }
        }
        Ok(Self { apiserver: Mutex::new((command, apiserver)), etcd, api, credentials, audit_files, port })
    }

    /// Ends the API server with SIGKILL, starts another on its port, and waits until that is ready.
    pub async fn crash_apiserver(&self) -> Result<()> {
        let (command, process) = &mut *self.apiserver.lock().await;
        process.signal(Signal::KILL)?;
        process.wait_for_exit().await?;
        *process = Process::spawn(command)?;
        let client = client_from_kubeconfig(&self.kubeconfig(User::Admin)).await?;
        process.wait_until_ready(|| probe(&client, "/readyz")).await
    }

    /// The API server's port on 127.0.0.1.
    pub fn port(&self) -> &Port {
        &self.port
    }

    /// The API server's self-signed certificate, in PEM.
    pub fn certificate(&self) -> &str {
        &self.credentials.certificate
    }

    /// The text of a kubeconfig for a server that has the API server's certificate.
    pub fn kubeconfig_for(&self, url: &str, token: &str) -> String {
        credentials::token_kubeconfig(url, self.certificate(), token)
    }

    /// A token that the API server issues for a service account, as a kubelet would mount it.
    pub async fn service_account_token(&self, namespace: &str, name: &str) -> Result<String> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let issued = self.api.post(&path, json!({"spec": {}})).await?;
        Ok(issued["status"]["token"].as_str().context("no token was issued")?.to_owned())
    }

    /// The API, as [`User::Admin`].
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// A kube client for [`User::Admin`].
    pub fn client(&self) -> Client {
        self.api.client()
    }

    pub fn kubeconfig(&self, user: User) -> PathBuf {
        self.credentials.kubeconfig(user)
    }

    /// The user's bearer token.
    pub fn token(&self, user: User) -> String {
        self.credentials.token(user)
    }

    /// Needs [`ControlPlaneOptions::audit`].
    pub fn audit_log(&self) -> Result<AuditLog> {
        AuditLog::open(&self.audit_files.path().join(AUDIT_LOG))
    }

    /// Installs the CRD in `deploy/`, and waits until PodGroups are served.
    pub async fn install_pod_group_crd(&self) -> Result<()> {
        self.api.create_all(manifests("chart/crds/podgroup-crd.yaml")?).await?;
        let list = || self.api.list("/apis/scheduling.x-k8s.io/v1alpha1/podgroups");
        eventually("PodGroups to be served", list).await.map(drop)
    }

    /// Stops the servers and keeps their data, for [`ControlPlaneOptions::contents`].
    pub fn into_stored(self) -> StoredCluster {
        drop(self.apiserver);
        self.etcd.stop()
    }

    pub(crate) fn tls_flags(&self) -> &[String] {
        &self.credentials.tls_flags
    }
}
