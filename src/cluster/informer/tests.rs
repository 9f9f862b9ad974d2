use kube::client::Body;

use super::*;

#[tokio::test]
async fn a_watch_that_the_server_ends_at_once_is_reopened_ever_more_slowly() {
    let (opened, openings) = flume::unbounded();
    let answer = move |request: http::Request<Body>| {
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch"));
        if is_watch && request.uri().path().ends_with("/pods") {
            opened.send(Instant::now()).ok();
        }
        let body = if is_watch { "" } else { r#"{"metadata": {"resourceVersion": "1"}, "items": []}"# };
        std::future::ready(anyhow::Ok(http::Response::new(Body::from(body.as_bytes().to_vec()))))
    };
    let (client, (engine, _changes)) = (Client::new(tower::service_fn(answer), ""), flume::unbounded());
    Informers::new(Needs::default(), client, Health::default(), engine).start();

    let times: Vec<_> = openings.stream().take(3).collect().await;
    assert!(times[1] - times[0] >= RETRY.initial / 2 && times[2] - times[1] >= RETRY.initial);
}

/// Answers every watch of pods with `watch_body`, and returns the first `count` requests for pods.
async fn record_pod_requests(watch_body: &'static str, count: usize) -> Vec<&'static str> {
    let (sender, requests) = flume::unbounded();
    let answer = move |request: http::Request<Body>| {
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch"));
        if request.uri().path().ends_with("/pods") {
            sender.send(if is_watch { "watch" } else { "list" }).ok();
        }
        let body =
            if is_watch { watch_body } else { r#"{"metadata": {"resourceVersion": "1"}, "items": []}"# };
        std::future::ready(anyhow::Ok(http::Response::new(Body::from(body.as_bytes().to_vec()))))
    };
    let (client, (engine, _changes)) = (Client::new(tower::service_fn(answer), ""), flume::unbounded());
    Informers::new(Needs::default(), client, Health::default(), engine).start();
    requests.stream().take(count).collect().await
}

#[tokio::test]
async fn a_status_with_code_410_causes_a_relist_with_or_without_an_event_around_it() {
    let bare =
        r#"{"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "Expired", "code": 410}"#;
    for line in [bare, r#"{"type": "ERROR", "object": {"kind": "Status", "code": 410}}"#] {
        assert_eq!(record_pod_requests(line, 3).await, ["list", "watch", "list"], "{line}");
    }
}

#[tokio::test]
async fn an_event_that_never_decodes_causes_a_relist() {
    for line in [r#"{"type": "UNKNOWN", "object": {}}"#, r#"{"type": "ADDED", "object": {}}"#] {
        assert_eq!(record_pod_requests(line, 5).await, ["list", "watch", "watch", "watch", "list"], "{line}");
    }
}
