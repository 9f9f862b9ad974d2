//! Judges a scheduler from what the API server shows, with none of Berth's code.

mod ledger;
mod resources;

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::StreamExt;
use http::Request;
use kube::Client;
use kube::core::WatchEvent;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use self::ledger::Ledger;
use crate::api::Api;
use crate::wait::eventually;

const PODS: &str = "/api/v1/namespaces/default/pods";

/// Follows the pods of `default`, so that it sees a node that is overfilled for only a moment.
///
/// It knows the resources of the nodes that exist at its start, every request in a pod's spec, gangs of like
/// pods that need every member, and pods that avoid the nodes of their own `app`. Pods of negative priority
/// may be evicted, so it judges where they are and leaves them out of its counts.
pub struct Referee {
    api: Api,
    ledger: Arc<Mutex<Ledger>>,
    follower: JoinHandle<()>,
}

impl Referee {
    pub async fn start(api: &Api) -> Result<Self> {
        let ledger = Arc::new(Mutex::new(Ledger::of(&api.list("/api/v1/nodes").await?)?));
        let (client, shared) = (api.client(), ledger.clone());
        let follower = tokio::spawn(async move {
            loop {
                let _ = follow(&client, &shared).await;
                sleep(Duration::from_millis(100)).await;
            }
        });
        Ok(Self { api: api.clone(), ledger, follower })
    }

    /// Checks that `pods` pods exist, waits until all that fit are bound and no gang is bound in part, and
    /// fails if any bind so far broke a rule. Returns how many are bound.
    pub async fn settle(&self, pods: usize) -> Result<usize> {
        let mut listed = self.api.list(PODS).await?;
        listed.retain(|pod| pod["spec"]["priority"].as_i64().unwrap_or(0) >= 0);
        ensure!(listed.len() == pods, "there are {} pods, not {pods}", listed.len());
        let uids: BTreeSet<_> = listed.iter().filter_map(|pod| pod["metadata"]["uid"].as_str()).collect();
        let verdict = eventually("every pod that fits to be bound", || async {
            let ledger = self.ledger.lock().await;
            if let Some(violation) = &ledger.violation {
                return Ok(Err(violation.clone()));
            }
            ensure!(ledger.uids().eq(uids.iter().copied()), "the referee's watch is behind");
            ledger.check_nothing_more_fits()?;
            Ok(Ok(ledger.bound()))
        });
        verdict.await?.map_err(anyhow::Error::msg)
    }
}

impl Drop for Referee {
    fn drop(&mut self) {
        self.follower.abort();
    }
}

/// A watch from version 0 starts with every pod that exists.
async fn follow(client: &Client, ledger: &Mutex<Ledger>) -> Result<()> {
    let request = Request::get(format!("{PODS}?watch=true&resourceVersion=0")).body(Vec::new())?;
    let mut events = pin!(client.request_events(request).await?);
    ledger.lock().await.clear();
    while let Some(event) = events.next().await {
        match event? {
            WatchEvent::Added(pod) | WatchEvent::Modified(pod) => ledger.lock().await.enter(pod),
            WatchEvent::Deleted(pod) => ledger.lock().await.remove(&pod),
            WatchEvent::Bookmark(_) => {}
            WatchEvent::Error(status) => bail!("{}", status.message),
        }
    }
    Ok(())
}
