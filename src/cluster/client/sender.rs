//! The steps that every request takes between the throttle and the transport.

use std::sync::{Arc, Mutex, PoisonError};

use http::{Request, Response, StatusCode, header::AUTHORIZATION};
use kube::{Config, client::Body};
use tower::{BoxError, Service, ServiceExt};

use super::{ApiServer, credentials::Identity, redact, throttle::obey_retry_after};
use crate::cluster::Fence;

type TransportFactory<S> = fn(&Config, &Fence) -> kube::Result<S>;

pub struct Sender<S> {
    server: ApiServer,
    fence: Fence,
    build_transport: TransportFactory<S>,
    /// With the client certificate that its connections present.
    transport: Mutex<Option<(S, Option<Arc<Identity>>)>>,
}

impl<S: Clone> Sender<S> {
    pub fn new(server: ApiServer, fence: Fence, build_transport: TransportFactory<S>) -> kube::Result<Self> {
        let sender = Self { server, fence, build_transport, transport: Mutex::default() };
        // An invalid configuration fails here, and not at the first request.
        sender.get_transport(&sender.server.credentials.get_latest().identity)?;
        Ok(sender)
    }

    pub async fn send<B>(self: Arc<Self>, request: Request<Body>) -> Result<Response<B>, BoxError>
    where
        S: Service<Request<Body>, Response = Response<B>, Error = BoxError>,
    {
        let ApiServer { credentials, write_metrics, .. } = &self.server;
        let credential = credentials.get_usable().await;
        let transport = self.get_transport(&credential.identity).map_err(redact::client_error)?;
        // After every wait, so that the lease is checked when the request is sent.
        let mut request = self.fence.admit(request)?;
        if let Some(header) = &credential.authorization {
            request.headers_mut().insert(AUTHORIZATION, header.clone());
        }
        let counters = write_metrics.find_counters(request.method(), request.uri().path());
        let response = transport.oneshot(request).await;
        let status = response.as_ref().ok().map(Response::status);
        if let Some(counters) = counters {
            counters.record(status);
        }
        if status == Some(StatusCode::UNAUTHORIZED) {
            credentials.require_renewal(&credential);
        }
        obey_retry_after(response?).await
    }

    /// A connection keeps the certificate of its handshake, so a new certificate needs a new transport. Requests
    /// in flight finish on the old one.
    fn get_transport(&self, identity: &Option<Arc<Identity>>) -> kube::Result<S> {
        let mut current = self.transport.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((transport, presented)) = &*current
            && presented == identity
        {
            return Ok(transport.clone());
        }
        let mut config = self.server.config.clone();
        if let Some(identity) = identity {
            identity.apply_to(&mut config);
        }
        let transport = (self.build_transport)(&config, &self.fence)?;
        *current = Some((transport.clone(), identity.clone()));
        Ok(transport)
    }
}
