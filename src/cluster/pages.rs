//! A consistent list, page by page. The server prepares the next page while this one is read.
//!
//! The server's watch cache answers such a list if it can prove itself current, and etcd does otherwise.

use std::{io, mem, time::Duration};

use berth_framework::{List, protobuf::ListReader};
use bytes::{Buf, BytesMut};
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{task::JoinSet, time::sleep};
use tokio_util::codec::Decoder;

use super::collection::{Collection, DEADLINE, Failure, MAX_OBJECT_BYTES, damaged, within};
use crate::engine::Backoff;

/// For JSON, which is read whole; for the first page; and for a server that has shown signs of strain.
const SMALL_PAGE: u32 = 500;
/// For protobuf, which is read as it arrives. With each page, the server goes through all the keys that remain.
const LARGE_PAGE: u32 = 5_000;
const BATCH: usize = 256;
const RETRIES: u32 = 4;
const RETRY: Backoff = Backoff { initial: Duration::from_millis(250), max: Duration::from_secs(2) };

pub struct Pages {
    collection: Collection,
    /// What asks for the present page. It is empty for the first.
    token: String,
    failures: u32,
    present: Option<Page>,
    next: JoinSet<Result<Page, Failure>>,
    is_strained: bool,
}

struct Page {
    metadata: Metadata,
    is_streamed: bool,
    batches: BoxStream<'static, Vec<io::Result<String>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    resource_version: String,
    #[serde(default)]
    r#continue: String,
}

pub enum Progress {
    /// Some objects, as JSON. Those of a slim collection come twice if their page breaks off.
    Items(Vec<String>),
    /// With the resource version that the list shows.
    End(String),
}

impl Pages {
    pub fn of(collection: &Collection) -> Self {
        Self {
            collection: collection.clone(),
            token: String::new(),
            failures: 0,
            present: None,
            next: JoinSet::new(),
            is_strained: false,
        }
    }

    pub async fn read(&mut self) -> Result<Progress, Failure> {
        loop {
            match within(DEADLINE, self.advance()).await {
                Err(failure) if self.failures < RETRIES && self.may_retry(&failure) => {
                    let path = self.collection.path();
                    tracing::warn!(path, error = failure.cause, "asking again for a page of a list");
                    self.failures += 1;
                    (self.present, self.next, self.is_strained) = (None, JoinSet::new(), true);
                    sleep(RETRY.after(self.failures)).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// A first page that broke off would be of another moment the next time, so the list has to start again.
    fn may_retry(&self, failure: &Failure) -> bool {
        failure.code == Some(429) || (!self.token.is_empty() && failure.code.is_none_or(|code| code >= 500))
    }

    async fn advance(&mut self) -> Result<Progress, Failure> {
        loop {
            let Some(page) = &mut self.present else {
                self.present = Some(self.turn().await?);
                continue;
            };
            if let Some(batch) = page.batches.next().await {
                return Ok(Progress::Items(batch.into_iter().collect::<Result<_, _>>()?));
            }
            if page.metadata.r#continue.is_empty() {
                return Ok(Progress::End(page.metadata.resource_version.clone()));
            }
            self.token = mem::take(&mut page.metadata.r#continue);
            (self.present, self.failures) = (None, 0);
        }
    }

    async fn turn(&mut self) -> Result<Page, Failure> {
        let page = match self.next.join_next().await {
            Some(asked_ahead) => asked_ahead??,
            None => open(self.collection.clone(), self.token.clone(), SMALL_PAGE).await?,
        };
        if !page.metadata.r#continue.is_empty() {
            let limit = if page.is_streamed && !self.is_strained { LARGE_PAGE } else { SMALL_PAGE };
            self.next.spawn(open(self.collection.clone(), page.metadata.r#continue.clone(), limit));
        }
        Ok(page)
    }
}

async fn open(collection: Collection, token: String, limit: u32) -> Result<Page, Failure> {
    #[derive(Deserialize)]
    struct Whole {
        metadata: Metadata,
        items: List<Box<RawValue>>,
    }
    let reply = collection.page(&token, limit).await?;
    let is_streamed = reply.is_protobuf;
    let (metadata, items) = if is_streamed {
        let mut parts = reply.frames(Parts::default());
        (serde_json::from_str(&parts.try_next().await?.ok_or_else(damaged)?)?, parts)
    } else {
        let Whole { metadata, items } = serde_json::from_slice(&reply.body.collect_bytes().await?)?;
        let items: Vec<_> = items.into_iter().map(|item| Ok(Box::<str>::from(item).into())).collect();
        (metadata, stream::iter(items).boxed())
    };
    Ok(Page { metadata, is_streamed, batches: items.ready_chunks(BATCH).boxed() })
}

#[derive(Default)]
struct Parts(ListReader);

impl Decoder for Parts {
    type Item = String;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<String>> {
        let mut rest = &buffer[..];
        let part = self.0.next_part(&mut rest);
        buffer.advance(buffer.len() - rest.len());
        if part.is_none() && buffer.len() > MAX_OBJECT_BYTES { Err(damaged()) } else { Ok(part) }
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<String>> {
        let part = self.decode(buffer)?;
        if part.is_none() && !self.0.is_done() { Err(damaged()) } else { Ok(part) }
    }
}

#[cfg(test)]
mod tests;
