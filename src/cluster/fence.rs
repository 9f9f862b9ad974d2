//! Keeps a process that does not hold the lease from writing.
//!
//! Each check reads the clock, so a process that was frozen learns of it before it acts, whichever task
//! wakes first.

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll},
    time::Instant,
};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{Request, Uri};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::{Connected, Connection};
use tower::{BoxError, Service};

/// Clones share their state. The default is always open, for a process that elects no leader.
#[derive(Clone, Default)]
pub struct Fence(Option<Arc<Mutex<Option<Term>>>>);

#[derive(Clone, Copy)]
pub struct Term {
    /// From then on, nothing is sent.
    pub renew_by: Instant,
    /// From then on, another replica may lead.
    pub expires: Instant,
}

impl Fence {
    /// Shut until it is given a term.
    pub fn shut() -> Self {
        Self(Some(Arc::default()))
    }

    /// A term that has lapsed stays so: another replica may have acted since.
    pub fn extend(&self, new: Term) {
        if let Some(mut term) = self.lock().filter(|term| term.is_none_or(|it| Instant::now() < it.renew_by))
        {
            *term = Some(new);
        }
    }

    pub fn end_term(&self) {
        let now = Instant::now();
        self.extend(Term { renew_by: now, expires: now });
    }

    pub fn term(&self) -> Option<Term> {
        *self.lock()?
    }

    pub fn is_open(&self) -> bool {
        self.0.is_none() || self.term().is_some_and(|term| Instant::now() < term.renew_by)
    }

    pub fn has_lapsed(&self) -> bool {
        self.term().is_some_and(|term| Instant::now() >= term.renew_by)
    }

    /// Passes reads. A write passes only during the term, and tells the API server to drop it rather than let
    /// it land, out of a queue or a slow webhook, after another replica has taken over.
    pub fn admit<B>(&self, mut request: Request<B>) -> Result<Request<B>, BoxError> {
        if request.method().is_safe() {
            return Ok(request);
        }
        if !self.is_open() {
            return Err(not_leading().into());
        }
        if let Some(Term { expires, .. }) = self.term() {
            let (uri, left) = (request.uri(), expires.saturating_duration_since(Instant::now()));
            let separator = if uri.query().is_some() { '&' } else { '?' };
            // Zero would mean no limit.
            *request.uri_mut() =
                format!("{uri}{separator}timeout={}ms", left.as_millis().max(1)).try_into()?;
        }
        Ok(request)
    }

    /// Runs `work`, but not once the term has lapsed. That stops plugins' tasks that have clients of their own.
    pub async fn confine(self, work: impl Future<Output = ()>) {
        let mut work = pin!(work);
        poll_fn(|context| if self.has_lapsed() { Poll::Ready(()) } else { work.as_mut().poll(context) }).await
    }

    /// Guards a connector's sockets. A request that was admitted in time may still wait in a buffer.
    pub fn around<T>(&self, inner: T) -> Fenced<T> {
        Fenced { inner, fence: self.clone() }
    }

    fn lock(&self) -> Option<MutexGuard<'_, Option<Term>>> {
        Some(self.0.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

fn not_leading() -> io::Error {
    io::Error::other("this replica is not the leader")
}

/// A connector, or one of its sockets, that sends nothing once the term has lapsed.
#[derive(Clone)]
pub struct Fenced<T> {
    inner: T,
    fence: Fence,
}

impl<C: Service<Uri, Future: Send + 'static>> Service<Uri> for Fenced<C> {
    type Response = Fenced<C::Response>;
    type Error = C::Error;
    type Future = BoxFuture<'static, Result<Self::Response, C::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), C::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, server: Uri) -> Self::Future {
        let fence = self.fence.clone();
        self.inner.call(server).map_ok(move |socket| fence.around(socket)).boxed()
    }
}

impl<T: Connection> Connection for Fenced<T> {
    fn connected(&self) -> Connected {
        self.inner.connected()
    }
}

impl<T: Read + Unpin> Read for Fenced<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_read(context, buffer)
    }
}

impl<T: Write + Unpin> Write for Fenced<T> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.fence.has_lapsed() {
            return Poll::Ready(Err(not_leading()));
        }
        Pin::new(&mut self.inner).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.inner.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use hyper_util::rt::TokioIo;
    use tokio::io::AsyncWriteExt;

    use super::*;

    fn long_term() -> Term {
        let renew_by = Instant::now() + Duration::from_secs(3600);
        Term { renew_by, expires: renew_by }
    }

    fn admitted(fence: &Fence, method: &str, uri: &str) -> Option<String> {
        let request = Request::builder().method(method).uri(uri).body(()).unwrap();
        fence.admit(request).ok().map(|request| request.uri().to_string())
    }

    #[test]
    fn writes_pass_only_during_the_one_term() {
        assert_eq!(admitted(&Fence::default(), "POST", "/pods").unwrap(), "/pods");
        let fence = Fence::shut();
        assert_eq!(admitted(&fence, "GET", "/pods").unwrap(), "/pods");
        assert_eq!(admitted(&fence, "POST", "/pods"), None);

        fence.extend(long_term());
        assert!(admitted(&fence, "PATCH", "/pods").unwrap().starts_with("/pods?timeout=3"));
        assert!(admitted(&fence, "DELETE", "/pods?a=b").unwrap().starts_with("/pods?a=b&timeout=3"));

        fence.end_term();
        fence.extend(long_term());
        assert!(fence.has_lapsed());
        for method in ["POST", "PUT", "PATCH", "DELETE"] {
            assert_eq!(admitted(&fence, method, "/pods"), None);
        }
    }

    #[tokio::test]
    async fn an_open_socket_and_a_started_task_stop_with_the_term() {
        let fence = Fence::shut();
        let mut socket = TokioIo::new(fence.around(TokioIo::new(tokio::io::sink())));
        socket.write_all(b"a standby lists and watches").await.unwrap();
        fence.extend(long_term());
        socket.write_all(b"a leader binds").await.unwrap();

        let task = async {
            fence.end_term();
            tokio::task::yield_now().await;
            panic!("the task went on");
        };
        fence.clone().confine(task).await;
        assert!(socket.write_all(b"a late bind").await.is_err());
    }
}
