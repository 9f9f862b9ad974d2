//! A TCP relay in front of our own API server. Unlike the proxy, it leaves TLS and HTTP/2 in place.

use std::future::pending;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::Result;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use crate::control_plane::{ControlPlane, User};
use crate::scratch::Scratch;

pub struct Tunnel {
    silence: watch::Sender<()>,
    server: JoinHandle<()>,
    kubeconfig: PathBuf,
    _files: Scratch,
}

impl Tunnel {
    pub async fn start(plane: &ControlPlane) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (url, files) = (format!("https://{}", listener.local_addr()?), Scratch::new()?);
        let kubeconfig =
            files.write("kubeconfig", plane.kubeconfig_for(&url, &plane.token(User::Scheduler)))?;
        let silence = watch::Sender::new(());
        let server = tokio::spawn(serve(listener, format!("127.0.0.1:{}", plane.port()), silence.clone()));
        Ok(Self { silence, server, kubeconfig, _files: files })
    }

    /// For [`User::Scheduler`].
    pub fn kubeconfig(&self) -> PathBuf {
        self.kubeconfig.clone()
    }

    /// Leaves the present connections half open: they stay up for the client, and carry nothing more.
    pub fn silence(&self) {
        self.silence.send_replace(());
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn serve(listener: TcpListener, upstream: String, silence: watch::Sender<()>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        connections.spawn(relay(client, upstream.clone(), silence.subscribe()));
    }
}

async fn relay(mut client: TcpStream, upstream: String, mut silence: watch::Receiver<()>) -> Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    tokio::select! {
        biased;
        _ = silence.changed() => {}
        ended = copy_bidirectional(&mut client, &mut server) => return Ok(ended.map(drop)?),
    }
    drop(server);
    pending().await
}
