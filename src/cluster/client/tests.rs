//! The whole stack, against a server that reports what it saw.

use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;

use futures::future::join_all;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{self, AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::*;

/// A client of a new TLS server that offers only `protocol`, and the folder with the client's file `token`.
async fn client_of_echo_server(protocol: &str) -> (Client, TempDir) {
    client_through(None, protocol, &Fence::default()).await
}

async fn client_through(proxy: Option<TcpListener>, protocol: &str, fence: &Fence) -> (Client, TempDir) {
    let identity = rcgen::generate_simple_self_signed(["api.test".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    #[allow(deprecated, reason = "the provider is the one that kube uses")]
    let tls = ServerConfig::builder().with_no_client_auth();
    let mut tls = tls.with_single_cert(vec![identity.cert.der().clone()], key.into()).unwrap();
    tls.alpn_protocols = vec![protocol.into()];
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();

    let folder = tempfile::tempdir().unwrap();
    let kubeconfig = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {
            "server": format!("https://{}", listener.local_addr().unwrap()),
            "proxy-url": proxy.as_ref().map(|proxy| format!("http://{}", proxy.local_addr().unwrap())),
            "tls-server-name": "api.test",
            "certificate-authority": "ca.pem",
        }}],
        "users": [{"name": "test", "user": {"tokenFile": "token", "as": "alice"}}],
    });
    fs::write(folder.path().join("ca.pem"), identity.cert.pem()).unwrap();
    fs::write(folder.path().join("token"), "secret\n").unwrap();
    fs::write(folder.path().join("config"), kubeconfig.to_string()).unwrap();

    proxy.map(|proxy| tokio::spawn(tunnel(proxy, listener.local_addr().unwrap())));
    tokio::spawn(echo(listener, Arc::new(tls).into()));
    let server = ApiServer::locate(Some(&folder.path().join("config")), None).await.unwrap();
    (server.client(None, fence).unwrap(), folder)
}

/// Grants one CONNECT.
async fn tunnel(proxy: TcpListener, server: SocketAddr) -> io::Result<()> {
    let (mut client, mut line) = (BufReader::new(proxy.accept().await?.0), String::new());
    while client.read_line(&mut line).await? > "\r\n".len() {}
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await.map(drop)
}

async fn echo(listener: TcpListener, tls: TlsAcceptor) {
    for connection in 0..u32::MAX {
        let handshake = tls.accept(listener.accept().await.unwrap().0);
        let service = service_fn(move |request: Request<Incoming>| async move {
            let headers = ["user-agent", "authorization", "impersonate-user"]
                .map(|name| request.headers()[name].to_str().unwrap());
            let version = format!("{:?}", request.version());
            let seen = json!({"connection": connection, "version": version, "headers": headers});
            Ok::<_, String>(Response::new(seen.to_string()))
        });
        tokio::spawn(async move {
            let stream = TokioIo::new(handshake.await?);
            auto::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
        });
    }
}

async fn burst(client: &Client, requests: usize) -> Vec<Value> {
    let get = |_| async { client.request(Request::get("/").body(Vec::new()).unwrap()).await.unwrap() };
    join_all((0..requests).map(get)).await
}

#[tokio::test]
async fn a_burst_of_first_requests_shares_one_http2_connection() {
    let headers = [concat!("berth/", env!("CARGO_PKG_VERSION")), "Bearer secret", "alice"];
    for seen in burst(&client_of_echo_server("h2").await.0, 300).await {
        assert_eq!(seen, json!({"connection": 0, "version": "HTTP/2.0", "headers": headers}));
    }
}

#[tokio::test]
async fn a_server_without_http2_is_still_served() {
    for seen in burst(&client_of_echo_server("http/1.1").await.0, 8).await {
        assert_eq!(seen["version"], "HTTP/1.1");
    }
}

#[tokio::test]
async fn a_new_token_in_the_file_is_used() -> anyhow::Result<()> {
    let (client, folder) = client_of_echo_server("h2").await;
    fs::write(folder.path().join("token"), "rotated\n")?;
    berth_harness::eventually("the new token", || async {
        let seen = burst(&client, 1).await;
        anyhow::ensure!(seen[0]["headers"][1] == "Bearer rotated", "{seen:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_standby_reads_but_does_not_write_with_or_without_a_proxy() {
    for proxy in [None, Some(TcpListener::bind("127.0.0.1:0").await.unwrap())] {
        let (client, _folder) = client_through(proxy, "http/1.1", &Fence::shut()).await;
        assert_eq!(burst(&client, 1).await[0]["headers"][1], "Bearer secret");
        let refusal = client.request_text(Request::post("/").body(Vec::new()).unwrap()).await.unwrap_err();
        assert!(refusal.to_string().contains("not the leader"), "{refusal}");
    }
}
