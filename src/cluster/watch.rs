//! Informers without a writer, for `--shadow`.

use berth_framework::Needs;
use kube::Client;
use tokio::signal::unix::{SignalKind, signal};

use super::{informer::Informers, link::INBOX_CAPACITY};
use crate::{engine::Change, health::Health};

/// The cluster's changes, and `Stop` on a signal. Must be called within a tokio runtime.
pub fn watch(client: Client, needs: Needs, health: Health) -> std::io::Result<flume::Receiver<Change>> {
    let (sender, changes) = flume::bounded(INBOX_CAPACITY);
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signal, sender) = (signal(kind)?, sender.clone());
        tokio::spawn(async move {
            signal.recv().await;
            sender.send_async(Change::Stop).await.ok();
        });
    }
    Informers::new(needs, client, health, sender).start();
    Ok(changes)
}
