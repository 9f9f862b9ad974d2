//! All the objects of one kind, as the API server serves them. Each comes out as JSON, to be decoded on its own,
//! so that one which makes no sense holds up no other.

use std::{error::Error, io, time::Duration};

use berth_framework::{
    Kind,
    protobuf::{event_to_json, object_to_json},
};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use http::{
    HeaderValue, Request,
    header::{ACCEPT, CONTENT_TYPE},
};
use http_body_util::BodyExt;
use kube::{
    Client,
    api::{ListParams, WatchParams},
    client::Body,
    core::Status,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::timeout;
use tokio_util::{
    codec::{Decoder, FramedRead, LengthDelimitedCodec, LinesCodec},
    io::StreamReader,
};

/// The API server gives up on a request, other than a watch, after a minute.
pub const DEADLINE: Duration = Duration::from_secs(70);
/// Far more than etcd stores of one object.
pub const MAX_OBJECT_BYTES: usize = 64 << 20;

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

#[derive(Clone)]
pub struct Collection {
    client: Client,
    kind: Kind,
    is_slim: bool,
}

pub struct Failure {
    /// `None` if the API server gave no answer.
    pub code: Option<u16>,
    /// The server's own words, or the root of a failure to reach it.
    pub cause: String,
    /// Whether a watch event arrived but could not be decoded, so that resuming the watch would bring it again.
    pub is_malformed: bool,
}

pub struct Reply {
    pub is_protobuf: bool,
    pub body: Body,
}

/// One event of a watch.
#[derive(Deserialize)]
pub struct Event {
    pub r#type: EventType,
    pub object: Box<RawValue>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
pub enum EventType {
    Added,
    Modified,
    Deleted,
    /// The object has only a resource version.
    Bookmark,
    /// The object is a Status. A watch yields it as a [`Failure`].
    Error,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Identity {
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
}

impl Collection {
    /// Whole objects.
    pub fn new(client: Client, kind: Kind) -> Self {
        Self { client, kind, is_slim: false }
    }

    /// Pods or nodes with only the fields that the model reads. They come as protobuf, if the server offers it.
    pub fn slim(client: Client, kind: Kind) -> Self {
        Self { client, kind, is_slim: true }
    }

    /// The first page if `token` is empty.
    pub async fn page(&self, token: &str, limit: u32) -> Result<Reply, Failure> {
        self.get(self.requests().list(&ListParams::default().limit(limit).continue_token(token))?).await
    }

    /// What happens after `version`. The server is asked to end it after `seconds`.
    pub async fn watch(
        &self,
        version: &str,
        seconds: u32,
    ) -> Result<BoxStream<'static, Result<Event, Failure>>, Failure> {
        let reply =
            self.get(self.requests().watch(&WatchParams::default().timeout(seconds), version)?).await?;
        Ok(if reply.is_protobuf {
            let codec = LengthDelimitedCodec::builder().max_frame_length(MAX_OBJECT_BYTES).new_codec();
            reply
                .frames(codec)
                .map(|frame| {
                    event(&event_to_json(&frame?).ok_or_else(|| Failure::from_malformed(damaged()))?)
                })
                .boxed()
        } else {
            let codec = LinesCodec::new_with_max_length(MAX_OBJECT_BYTES);
            reply.frames(codec).map(|line| event(line?.as_bytes())).boxed()
        })
    }

    /// The server checks rights before it looks for the API, so a refusal does not tell.
    pub async fn is_unserved(&self) -> bool {
        let Self { client, kind, .. } = self;
        !kind.group.is_empty()
            && match timeout(DEADLINE, client.list_api_group_resources(&kind.api_version())).await {
                Ok(Ok(served)) => served.resources.iter().all(|resource| resource.name != kind.plural),
                answer => matches!(answer, Ok(Err(kube::Error::Api(status))) if status.code == 404),
            }
    }

    pub fn path(&self) -> String {
        let root = if self.kind.group.is_empty() { "api" } else { "apis" };
        format!("/{root}/{}/{}", self.kind.api_version(), self.kind.plural)
    }

    fn requests(&self) -> kube::core::Request {
        kube::core::Request::new(self.path())
    }

    async fn get(&self, mut request: Request<Vec<u8>>) -> Result<Reply, Failure> {
        if self.is_slim {
            let accepted = HeaderValue::from_static("application/vnd.kubernetes.protobuf, application/json");
            request.headers_mut().insert(ACCEPT, accepted);
        }
        let (head, body) = self.client.send(request.map(Body::from)).await?.into_parts();
        if head.status.is_success() {
            let content_type = head.headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
            return Ok(Reply { is_protobuf: content_type.starts_with(PROTOBUF.as_bytes()), body });
        }
        let body = body.collect_bytes().await?;
        let cause = match serde_json::from_slice::<Status>(object_to_json(&body).as_deref().unwrap_or(&body))
        {
            Ok(status) => status.message,
            Err(_) => format!("{}: {}", head.status, String::from_utf8_lossy(&body).trim()),
        };
        Err(Failure { code: Some(head.status.as_u16()), ..Failure::new(&cause) })
    }
}

impl Reply {
    pub fn frames<D: Decoder + Send + 'static>(
        self,
        codec: D,
    ) -> BoxStream<'static, Result<D::Item, D::Error>> {
        FramedRead::new(StreamReader::new(self.body.into_data_stream().map_err(io::Error::other)), codec)
            .boxed()
    }
}

fn event(json: &[u8]) -> Result<Event, Failure> {
    let status = match serde_json::from_slice::<Event>(json) {
        Ok(event) if event.r#type != EventType::Error => return Ok(event),
        Ok(event) => serde_json::from_str::<Status>(event.object.get()),
        // A Status can also come without an event around it.
        Err(error) => serde_json::from_slice::<Status>(json).ok().filter(|it| it.code != 0).ok_or(error),
    };
    let Status { code, message, .. } = status.map_err(Failure::from_malformed)?;
    Err(Failure { code: Some(code), ..Failure::new(&message) })
}

impl Identity {
    pub fn of(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Identity,
        }
        serde_json::from_str(json).map(|object: Object| object.metadata)
    }
}

impl Failure {
    pub fn new(cause: &str) -> Self {
        Self { code: None, cause: cause.into(), is_malformed: false }
    }

    pub fn from_malformed(error: impl Into<Self>) -> Self {
        Self { is_malformed: true, ..error.into() }
    }
}

impl<E: Error + Send + Sync + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(&anyhow::Error::new(error).root_cause().to_string())
    }
}

pub fn damaged() -> io::Error {
    io::Error::other("the API server's protobuf is cut short or cannot be decoded")
}

pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    timeout(limit, work).await.map_err(|_| Failure::new("no answer in time"))?
}
