//! Turns a request into a response.

use std::time::Instant;

use http::header::{ALLOW, AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use prometheus::{Registry, TextEncoder};

use super::OpenPath;
use super::access::{Decision, Reviewer};
use crate::health::Health;

const METRICS_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

type Response = http::Response<String>;

pub struct Routes {
    pub open_paths: Vec<OpenPath>,
    pub reviewer: Reviewer,
    pub health: Health,
    pub registry: Registry,
}

impl Routes {
    pub async fn respond(&self, request: &Parts) -> Response {
        let path = request.uri.path();
        if let Some(refusal) = self.refusal(bearer_token(&request.headers), path).await {
            return refusal;
        }
        if !matches!(request.method, Method::GET | Method::HEAD) {
            let mut response = text(StatusCode::METHOD_NOT_ALLOWED, "405 method not allowed\n");
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        match path {
            "/healthz" | "/livez" => match self.health.hang(Instant::now()) {
                None => text(StatusCode::OK, "ok"),
                Some(time) => text(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    format!("engine: stuck for {} s\n", time.as_secs()),
                ),
            },
            "/readyz" => match self.health.missing() {
                None => text(StatusCode::OK, "ok"),
                Some(missing) => text(StatusCode::INTERNAL_SERVER_ERROR, missing),
            },
            "/metrics" => self.metrics(),
            _ => text(StatusCode::NOT_FOUND, "404 page not found\n"),
        }
    }

    /// The answer for a caller who may not read `path`.
    async fn refusal(&self, token: Option<&str>, path: &str) -> Option<Response> {
        if self.open_paths.iter().any(|open| open.matches(path)) {
            return None;
        }
        Some(match self.reviewer.decide(token, path).await {
            Ok(Decision::Allowed) => return None,
            Ok(Decision::Unauthenticated) => {
                tracing::debug!(path, "refused a request with an invalid token");
                failure(StatusCode::UNAUTHORIZED, "Unauthorized", "Unauthorized")
            }
            Ok(Decision::Forbidden { user, reason }) => {
                tracing::debug!(path, user = &*user, "refused a request without permission");
                let separator = if reason.is_empty() { "" } else { ": " };
                let message = format!("forbidden: User {user:?} cannot get path {path:?}{separator}{reason}");
                failure(StatusCode::FORBIDDEN, "Forbidden", &message)
            }
            Ok(Decision::TooManyReviews) => {
                let mut response =
                    failure(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", "too many unknown callers");
                response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
                response
            }
            Err(error) => {
                // The cause describes our own account and cluster, so the caller does not get it.
                tracing::warn!(path, error = format!("{error:#}"), "cannot review a request");
                let message = "cannot check access to this path; the scheduler's log says why";
                failure(StatusCode::INTERNAL_SERVER_ERROR, "InternalError", message)
            }
        })
    }

    fn metrics(&self) -> Response {
        match TextEncoder::new().encode_to_string(&self.registry.gather()) {
            Ok(metrics) => response(StatusCode::OK, METRICS_TYPE, metrics),
            Err(error) => {
                text(StatusCode::INTERNAL_SERVER_ERROR, format!("cannot encode metrics: {error}\n"))
            }
        }
    }
}

/// Any other kind of `Authorization` header leaves the caller anonymous.
fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let mut words = headers.get(AUTHORIZATION)?.to_str().ok()?.split_ascii_whitespace();
    let (scheme, token) = (words.next()?, words.next()?);
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

/// A Kubernetes `Status`, which clients such as kubectl know how to show.
fn failure(code: StatusCode, reason: &str, message: &str) -> Response {
    let status = serde_json::json!({
        "kind": "Status",
        "apiVersion": "v1",
        "metadata": {},
        "status": "Failure",
        "message": message,
        "reason": reason,
        "code": code.as_u16(),
    });
    response(code, "application/json", format!("{status}\n"))
}

fn text(code: StatusCode, body: impl Into<String>) -> Response {
    response(code, "text/plain; charset=utf-8", body.into())
}

fn response(code: StatusCode, content_type: &'static str, body: String) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

#[cfg(test)]
mod tests {
    use kube::client::Body;

    use super::*;

    #[test]
    fn finds_only_bearer_tokens() {
        for (header, token) in
            [("Bearer abc", Some("abc")), ("bearer abc", Some("abc")), ("Bearer ", None), ("Basic abc", None)]
        {
            let headers = HeaderMap::from_iter([(AUTHORIZATION, HeaderValue::from_static(header))]);
            assert_eq!(bearer_token(&headers), token, "{header}");
        }
    }

    #[tokio::test]
    async fn serves_only_open_paths_while_reviews_fail() {
        let down = tower::service_fn(|_| async { Err::<http::Response<Body>, _>("connection refused") });
        let client = kube::Client::new(down, "default");
        let routes = Routes {
            open_paths: vec!["/livez*".parse().unwrap(), "/readyz".parse().unwrap()],
            reviewer: Reviewer::new(client.clone(), client),
            health: Health::default(),
            registry: Registry::new(),
        };
        routes.health.set_unready("pods", "not listed yet");
        for (method, path, code, body) in [
            ("GET", "/livez?verbose", 200, "ok"),
            ("GET", "/readyz", 500, "pods: not listed yet"),
            ("GET", "/metrics", 500, "InternalError"),
            ("GET", "/healthz", 500, "InternalError"),
            ("GET", "/livez/../metrics", 404, "not found"),
            ("POST", "/livez", 405, "not allowed"),
        ] {
            let (request, ()) =
                http::Request::builder().method(method).uri(path).body(()).unwrap().into_parts();
            let response = routes.respond(&request).await;
            assert!(response.status() == code && response.body().contains(body), "{path}: {response:?}");
        }

        routes.health.note_engine(Instant::now().checked_sub(std::time::Duration::from_secs(61)));
        let response = routes.respond(&http::Request::get("/livez").body(()).unwrap().into_parts().0).await;
        assert!(response.status() == 500 && response.body().starts_with("engine: stuck"), "{response:?}");
    }
}
