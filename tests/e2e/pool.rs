//! Control planes take seconds to start, so tests borrow them in turn.

use std::sync::Mutex;

use anyhow::Result;
use berth_harness::{ControlPlane, ControlPlaneOptions, eventually, namespace, pod, priority_class};
use tokio::sync::{Semaphore, SemaphorePermit};

/// A namespace beside `default`.
pub const OTHER: &str = "other";

/// A PriorityClass above the default.
pub const URGENT: &str = "urgent";

/// As high, but it never preempts.
pub const POLITE: &str = "polite";

static TURNS: Semaphore = Semaphore::const_new(4);

/// The harness stops these when the process ends.
static IDLE: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());

/// Sole use of a control plane, with whatever its last user left in it.
///
/// The plane's own client died with the runtime of the test that started it, so a borrower makes a new one.
pub struct Lease {
    plane: Option<ControlPlane>,
    reusable: bool,
    _turn: SemaphorePermit<'static>,
}

impl Lease {
    pub async fn take() -> Result<Self> {
        let turn = TURNS.acquire().await?;
        let idle = IDLE.lock().unwrap().pop();
        let plane = match idle {
            Some(plane) => plane,
            None => start().await?,
        };
        Ok(Self { plane: Some(plane), reusable: true, _turn: turn })
    }

    /// A new control plane without the PodGroup CRD, which no other test will get.
    pub async fn bare(apiserver_flags: &[&str]) -> Result<Self> {
        let turn = TURNS.acquire().await?;
        let options = ControlPlaneOptions { apiserver_flags, ..Default::default() };
        Ok(Self { plane: Some(ControlPlane::start_with(options).await?), reusable: false, _turn: turn })
    }

    pub fn plane(&self) -> &ControlPlane {
        self.plane.as_ref().expect("only drop takes the plane")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        IDLE.lock().unwrap().extend(self.plane.take_if(|_| self.reusable));
    }
}

async fn start() -> Result<ControlPlane> {
    let plane = ControlPlane::start().await?;
    let api = plane.api();
    plane.install_pod_group_crd().await?;
    api.create(namespace(OTHER)).await?;
    api.create(priority_class(POLITE, 9).set("preemptionPolicy", "Never")).await?;
    api.create(priority_class(URGENT, 9)).await?;
    // Admission reads classes from a cache of its own.
    eventually("the class to be usable", || api.create(pod("user").set("spec.priorityClassName", URGENT)))
        .await?;
    Ok(plane)
}
