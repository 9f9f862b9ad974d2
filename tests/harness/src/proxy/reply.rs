//! What the proxy sends back.

use anyhow::{Error, Result, anyhow};
use futures::{AsyncBufReadExt, TryStreamExt, stream};
use http::Response;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use kube::client::Body;
use serde_json::{Value, json};
use tokio::sync::watch;

pub(super) type Reply = UnsyncBoxBody<Bytes, Error>;

/// What becomes of a watch's events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Open,
    /// They wait, and so does the watch's end.
    Stalled,
    /// The connection breaks.
    Cut,
}

pub(super) fn whole(body: Body) -> Reply {
    body.map_err(Error::from).boxed_unsync()
}

pub(super) fn regulated(body: Body, flow: watch::Receiver<Flow>) -> Reply {
    let frames = stream::unfold((body, flow), |(mut body, mut flow)| async {
        loop {
            let now = *flow.borrow_and_update();
            if now == Flow::Cut {
                return Some((Err(anyhow!("cutting the watch")), (body, flow)));
            }
            tokio::select! {
                biased;
                changed = flow.changed() => changed.ok()?,
                frame = body.frame(), if now == Flow::Open => {
                    return Some((frame?.map_err(Error::from), (body, flow)));
                }
            }
        }
    });
    StreamBody::new(frames).boxed_unsync()
}

/// Line by line, since a frame may end in the middle of the text.
pub(super) fn disguised(mut response: Response<Body>, disguise: super::Disguise) -> Response<Reply> {
    let shown =
        move |line| disguise.iter().fold(line, |line: String, [real, shown]| line.replace(real, shown));
    response.headers_mut().remove(CONTENT_LENGTH);
    response.map(move |body| {
        let lines = body.into_data_stream().map_err(std::io::Error::other).into_async_read().lines();
        let frames = lines.map_ok(move |line| Frame::data(format!("{}\n", shown(line)).into()));
        StreamBody::new(frames.map_err(Error::from)).boxed_unsync()
    })
}

pub(super) fn failure(code: u16) -> Result<Response<Reply>> {
    json_line(code, &status(code))
}

pub(super) fn expired() -> Result<Response<Reply>> {
    json_line(200, &json!({"type": "ERROR", "object": status(410)}))
}

pub(super) fn throttled(seconds: u64) -> Result<Response<Reply>> {
    let body = whole(b"injected fault\n".to_vec().into());
    Ok(Response::builder().status(429).header(RETRY_AFTER, seconds).body(body)?)
}

fn status(code: u16) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": "injected fault"})
}

fn json_line(code: u16, value: &Value) -> Result<Response<Reply>> {
    let body = whole(format!("{value}\n").into_bytes().into());
    Ok(Response::builder().status(code).header(CONTENT_TYPE, "application/json").body(body)?)
}
