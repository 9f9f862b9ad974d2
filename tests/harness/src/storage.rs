//! The parts of a cluster that look after volumes.

use std::process::Command;

use anyhow::Result;
use serde_json::json;

use crate::{Api, ControlPlane, Process, Tool, User, path_of};

impl ControlPlane {
    /// Runs kube-controller-manager's controllers that bind claims, and that make them for ephemeral volumes.
    pub async fn start_volume_controllers(&self) -> Result<Process> {
        let mut command = Command::new(Tool::KubeControllerManager.path().await?);
        command.arg("--kubeconfig").arg(self.kubeconfig(User::Admin)).args([
            "--controllers=persistentvolume-binder-controller,ephemeral-volume-controller",
            "--pvclaimbinder-sync-period=1s",
            "--kube-api-qps=1000",
            "--leader-elect=false",
            "--secure-port=0",
        ]);
        Process::spawn(&mut command)
    }
}

impl Api {
    /// Deletes an object, and does not wait for the controllers that its finalizers name.
    pub async fn purge(&self, path: &str) -> Result<()> {
        self.patch(path, json!({"metadata": {"finalizers": null}})).await?;
        self.delete(path).await
    }

    /// Removes every volume, claim and object of `storage.k8s.io`.
    pub async fn clear_storage(&self) -> Result<()> {
        let core = ["persistentvolumeclaims", "persistentvolumes"].map(|plural| format!("/api/v1/{plural}"));
        let storage =
            ["storageclasses", "csidrivers", "csinodes", "csistoragecapacities", "volumeattachments"]
                .map(|plural| format!("/apis/storage.k8s.io/v1/{plural}"));
        for collection in core.iter().chain(&storage) {
            for object in self.list(collection).await? {
                self.purge(&path_of(&object)?).await?;
            }
        }
        Ok(())
    }
}
