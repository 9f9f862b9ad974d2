//! Renewal, on a single-threaded runtime, which a plugin that blocked the thread would deadlock.

use std::fs;

use anyhow::Result;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use berth_harness::{Scratch, eventually};
use futures::{FutureExt, future::join_all};
use http::{Request, Response, header::AUTHORIZATION};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::*;

async fn load_user(user: Value) -> Result<Credentials> {
    Credentials::load(&mut serde_json::from_value(user)?).await
}

/// Each run of the plugin appends a line to `runs`, waits for the file `credential`, and consumes it.
async fn load_exec_user(files: &Scratch, status: Value) -> Result<Credentials> {
    provide_credential(files, status)?;
    let script = r#"cd "$0"; echo >> runs; until [ -e credential ]; do sleep 0.02; done; cat credential; rm credential"#;
    // Empty fields must not count as other credentials.
    let exec = json!({"command": "sh", "args": ["-c", script, files.path()]});
    load_user(json!({"exec": exec, "username": "", "token": ""})).await
}

fn provide_credential(files: &Scratch, status: Value) -> Result<()> {
    Ok(fs::rename(
        files.write("next", json!({"status": status}).to_string())?,
        files.path().join("credential"),
    )?)
}

fn count_runs(files: &Scratch) -> Result<usize> {
    Ok(fs::read_to_string(files.path().join("runs"))?.lines().count())
}

async fn wait_for_runs(files: &Scratch, count: usize) -> Result<()> {
    eventually("the plugin to run", || async {
        ensure!(count_runs(files)? == count);
        Ok(())
    })
    .await
}

fn get_token(credential: &Credential) -> &str {
    credential.authorization.as_ref().unwrap().to_str().unwrap().strip_prefix("Bearer ").unwrap()
}

async fn wait_for_token(credentials: &Credentials, expected: &str) -> Result<()> {
    eventually("the new token", || async {
        ensure!(get_token(&credentials.get_latest()) == expected);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_burst_of_401s_causes_one_run_that_requests_wait_for() -> Result<()> {
    let files = Scratch::new()?;
    let credentials = load_exec_user(&files, json!({"token": "old"})).await?;
    let rejected = credentials.get_usable().await;
    (0..100).for_each(|_| credentials.require_renewal(&rejected));
    wait_for_runs(&files, 2).await?;
    assert!(credentials.get_usable().now_or_never().is_none());

    provide_credential(&files, json!({"token": "new"}))?;
    let renewed = join_all((0..100).map(|_| credentials.get_usable())).await;
    assert!(renewed.iter().all(|credential| get_token(credential) == "new"));
    credentials.state.subscribe().wait_for(|state| state.renewal == Renewal::Available).await?;
    credentials.require_renewal(&rejected);
    assert!(credentials.get_usable().now_or_never().is_some(), "a late 401 for the old token is ignored");
    assert_eq!(count_runs(&files)?, 2);
    Ok(())
}

#[tokio::test]
async fn an_expiring_token_is_renewed_without_a_request_and_a_failed_run_is_retried() -> Result<()> {
    let files = Scratch::new()?;
    let expiration = Timestamp::now() + Duration::from_secs(1);
    let credentials =
        load_exec_user(&files, json!({"token": "old", "expirationTimestamp": expiration})).await?;
    provide_credential(&files, json!({}))?;
    wait_for_runs(&files, 3).await?;
    assert_eq!(get_token(&credentials.get_latest()), "old");

    provide_credential(&files, json!({"token": "new"}))?;
    wait_for_token(&credentials, "new").await
}

#[tokio::test]
async fn another_credential_overrides_an_exec_plugin() -> Result<()> {
    let files = Scratch::new()?;
    let user = json!({"tokenFile": files.write("token", "from-file")?, "exec": {"command": "false"}});
    assert_eq!(get_token(&load_user(user).await?.get_latest()), "from-file");
    Ok(())
}

#[test]
fn a_certificate_with_another_key_is_rejected() -> Result<()> {
    let [first, second] = [(); 2].map(|()| rcgen::generate_simple_self_signed([]).unwrap());
    let certificate = first.cert.pem();
    assert!(Identity::from_pem(certificate.as_bytes(), first.signing_key.serialize_pem().as_bytes()).is_ok());
    assert!(
        Identity::from_pem(certificate.as_bytes(), second.signing_key.serialize_pem().as_bytes()).is_err()
    );
    Ok(())
}

fn build_id_token(expiration_seconds: i64) -> String {
    format!(
        "header.{}.signature",
        BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": expiration_seconds}).to_string())
    )
}

/// An OIDC provider that accepts the client's secret only in the form. Returns its URL, and the `Authorization`
/// header and body of each token request.
async fn start_provider(tokens: Value) -> Result<(String, flume::Receiver<String>)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (url, (sender, requests)) = (format!("http://{}", listener.local_addr()?), flume::unbounded());
    let discovery = json!({"token_endpoint": format!("{url}/token")});
    let service = service_fn(move |request: Request<Incoming>| {
        let (sender, discovery, tokens) = (sender.clone(), discovery.clone(), tokens.clone());
        async move {
            if request.uri() == "/realm/.well-known/openid-configuration" {
                return anyhow::Ok(Response::new(discovery.to_string()));
            }
            let header = request.headers().get(AUTHORIZATION).map_or(Ok(""), HeaderValue::to_str)?.to_owned();
            let form = String::from_utf8(request.into_body().collect().await?.to_bytes().into())?;
            sender.send(format!("{header}|{form}"))?;
            Ok(Response::builder()
                .status(if header.is_empty() { 200 } else { 401 })
                .body(tokens.to_string())?)
        }
    });
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service.clone()));
        }
    });
    Ok((format!("{url}/realm/"), requests))
}

#[tokio::test]
async fn an_expiring_oidc_token_is_refreshed_and_a_rotated_refresh_token_is_used_next() -> Result<()> {
    let now = Timestamp::now().as_second();
    let (old_token, new_token) = (build_id_token(now + 2), build_id_token(now + 3600));
    let (url, requests) =
        start_provider(json!({"id_token": new_token, "refresh_token": "second-refresh-token"})).await?;
    let settings = json!({
        "idp-issuer-url": url,
        "client-id": "id",
        "client-secret": "a&b",
        "id-token": old_token,
        "refresh-token": "first-refresh-token",
    });
    let user = json!({"auth-provider": {"name": "oidc", "config": settings}});
    let credentials = load_user(user).await?;

    wait_for_token(&credentials, &new_token).await?;
    let form = "grant_type=refresh_token&refresh_token=first-refresh-token";
    let expected =
        [format!("Basic aWQ6YSUyNmI=|{form}"), format!("|{form}&client_secret=a%26b&client_id=id")];
    assert_eq!([requests.recv_async().await?, requests.recv_async().await?], expected);
    credentials.state.subscribe().wait_for(|state| state.renewal == Renewal::Available).await?;
    credentials.require_renewal(&credentials.get_latest());
    assert!(requests.recv_async().await?.ends_with("refresh_token=second-refresh-token"));
    Ok(())
}
