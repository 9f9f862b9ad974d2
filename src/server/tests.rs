//! The endpoint: beside kube-scheduler's on a real control plane, and under abuse.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Instant;

use anyhow::{Result, ensure};
use berth_harness::{ControlPlane, PATIENCE, Port, SchedulerCommand, Scratch, User, eventually};
use futures::future::try_join_all;
use http::header::AUTHORIZATION;
use http::{Request, Response, StatusCode};
use kube::client::Body;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::net::TcpSocket;
use tokio::time::timeout;

use super::access::REVIEWS_PER_SECOND;
use super::listener::MAX_CONNECTIONS;
use super::*;

async fn get(port: &Port, path: &str, token: Option<&str>) -> Result<(StatusCode, String)> {
    let mut config = kube::Config::new(port.url("https").parse()?);
    config.accept_invalid_certs = true;
    if let Some(token) = token {
        config.headers.push((AUTHORIZATION, format!("Bearer {token}").parse()?));
    }
    send(config, path).await
}

async fn send(mut config: kube::Config, path: &str) -> Result<(StatusCode, String)> {
    config.default_retry = false;
    let response = Client::try_from(config)?.send(Request::get(path).body(Body::empty())?).await?;
    Ok((response.status(), String::from_utf8(response.into_body().collect_bytes().await?.into())?))
}

fn options(port: &Port, open_paths: &[&str]) -> ServerOptions {
    ServerOptions {
        secure_port: port.to_string().parse().unwrap(),
        bind_address: [127, 0, 0, 1].into(),
        tls_cert_file: None,
        tls_private_key_file: None,
        authentication_kubeconfig: None,
        authorization_kubeconfig: None,
        authorization_always_allow_paths: open_paths.iter().map(|path| path.parse().unwrap()).collect(),
    }
}

/// Serves with an API server that knows only the token `good`. Returns its count of TokenReviews.
async fn start_with_mock(options: ServerOptions) -> Result<Arc<AtomicU32>> {
    let reviews = Arc::new(AtomicU32::new(0));
    let count = reviews.clone();
    let answer = move |request: Request<Body>| {
        count.fetch_add(request.uri().path().ends_with("/tokenreviews").into(), SeqCst);
        async {
            let mut review: Value = serde_json::from_slice(&request.into_body().collect_bytes().await?)?;
            review["status"] =
                json!({"authenticated": review["spec"]["token"] == "good", "user": {}, "allowed": true});
            anyhow::Ok(Response::new(Body::from(serde_json::to_vec(&review)?)))
        }
    };
    let client = Client::new(tower::service_fn(answer), "default");
    start(options, client, Health::default(), Registry::new()).await.map(|()| reviews)
}

#[tokio::test]
async fn admits_and_refuses_whom_kube_scheduler_does() -> Result<()> {
    let (plane, port) = (ControlPlane::start().await?, Port::reserve()?);
    let kube_scheduler = SchedulerCommand::kube_scheduler().start(&plane).await?;
    let client =
        connect(&ClientOptions { kubeconfig: Some(plane.kubeconfig(User::Scheduler)), rate: None }).await?;
    let start = || start(options(&port, &[]), client.clone(), Health::default(), Registry::new());
    start().await?;
    assert!(start().await.unwrap_err().to_string().starts_with("cannot listen on 127.0.0.1:"));

    for (token, code) in [
        (Some(plane.token(User::MetricsReader)), 200),
        (Some(plane.token(User::Unprivileged)), 403),
        (Some("wrong".into()), 401),
        (None, 403),
    ] {
        let ours = get(&port, "/metrics", token.as_deref()).await?;
        let theirs = kube_scheduler.get("/metrics", token.as_deref()).await?;
        assert_eq!([ours.0, theirs.0], [code; 2], "{}", ours.1);
        if code != 200 {
            let (ours, theirs): (Value, Value) = (ours.1.parse()?, theirs.1.parse()?);
            assert_eq!([&ours["reason"], &ours["message"]], [&theirs["reason"], &theirs["message"]]);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_flood_of_bad_tokens_brings_few_reviews() -> Result<()> {
    let (port, started) = (Port::reserve()?, Instant::now());
    let reviews = start_with_mock(options(&port, &[])).await?;
    assert_eq!(get(&port, "/metrics", Some("good")).await?.0, 200);

    for wave in 0..10 {
        let tokens: Vec<_> = (0..16).map(|index| format!("bad-{wave}-{index}")).collect();
        let answers = try_join_all(tokens.iter().map(|token| get(&port, "/metrics", Some(token)))).await?;
        assert!(answers.iter().all(|(status, _)| matches!(status.as_u16(), 401 | 429)), "{answers:?}");
    }
    let allowed = f64::from(REVIEWS_PER_SECOND.get()) * (1.0 + started.elapsed().as_secs_f64());
    assert!(f64::from(reviews.load(SeqCst)) <= allowed, "{reviews:?} reviews in {:?}", started.elapsed());
    assert_eq!(get(&port, "/metrics", Some("good")).await?.0, 200);
    Ok(())
}

#[tokio::test]
async fn silent_and_oversized_callers_are_cut_off_and_keep_no_other_out() -> Result<()> {
    let port = Port::reserve()?;
    start_with_mock(options(&port, &["/livez"])).await?;
    let mut silent = Vec::new();
    for _ in 0..MAX_CONNECTIONS {
        let socket = TcpSocket::new_v4()?;
        socket.bind("127.0.0.2:0".parse()?)?;
        silent.push(socket.connect(format!("127.0.0.1:{port}").parse()?).await?);
    }
    assert_eq!(get(&port, "/livez", None).await?.0, 200);
    let is_open = |stream: &&tokio::net::TcpStream| stream.try_read(&mut [0]).is_err();
    assert!(silent.iter().filter(is_open).count() <= MAX_CONNECTIONS / 4);

    // The server may hang up before the client has finished sending.
    let oversized = get(&port, "/livez", Some(&"x".repeat(1 << 20))).await;
    assert!(oversized.as_ref().map_or(true, |(status, _)| *status == 431), "{oversized:?}");
    for mut stream in silent {
        assert_eq!(timeout(PATIENCE, stream.read(&mut [0])).await??, 0);
    }
    Ok(())
}

#[tokio::test]
async fn a_new_certificate_is_served_once_its_key_is_there_too() -> Result<()> {
    let (port, files) = (Port::reserve()?, Scratch::new()?);
    let identity = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]);
    let (first, second) = (identity()?, identity()?);
    let trusting = async |certificate: &rcgen::Certificate| {
        let mut config = kube::Config::new(port.url("https").parse()?);
        config.root_cert = Some(vec![certificate.der().to_vec()]);
        ensure!(send(config, "/livez").await?.0 == 200);
        Ok(())
    };
    let options = ServerOptions {
        tls_cert_file: Some(files.write("tls.crt", first.cert.pem())?),
        tls_private_key_file: Some(files.write("tls.key", second.signing_key.serialize_pem())?),
        ..options(&port, &["/livez"])
    };
    let mismatch = start_with_mock(options.clone()).await.unwrap_err();
    assert!(mismatch.to_string().ends_with("are not a usable pair"), "{mismatch}");
    files.write("tls.key", first.signing_key.serialize_pem())?;
    start_with_mock(options).await?;

    files.write("tls.crt", second.cert.pem())?;
    trusting(&first.cert).await?;
    assert!(trusting(&second.cert).await.is_err());
    files.write("tls.key", second.signing_key.serialize_pem())?;
    eventually("the new certificate", || trusting(&second.cert)).await
}
