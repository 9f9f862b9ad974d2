//! The connection to one extender.

use std::{fs, path::PathBuf, time::Duration};

use berth_framework::{InvalidArgs, Pod};
use http::{Request, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Limited};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use k8s_openapi::ByteString;
use kube::client::{Body, ConfigExt};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::{Deserialize, Serialize};

use crate::{
    cluster::fence::{Fence, Fenced},
    config::{ExtenderSpec, Tls, Verb},
};

/// An extender that does not cache nodes sends thousands of them back whole.
const MAX_REPLY_BYTES: usize = 512 << 20;

pub struct Endpoint {
    pub spec: ExtenderSpec,
    timeout: Duration,
    client: Client<HttpsConnector<Fenced<HttpConnector>>, Body>,
}

pub enum Fault {
    /// The extender is not working on the request: it never got it, or answered with a failure.
    Refused(String),
    Unanswered(String),
}

impl Endpoint {
    pub fn new(spec: &ExtenderSpec, fence: &Fence) -> Result<Self, InvalidArgs> {
        let connector =
            connector(spec, fence).map_err(|error| InvalidArgs::new("tlsConfig", format!("{error:#}")))?;
        Ok(Self {
            spec: spec.clone(),
            timeout: spec.timeout()?,
            client: Client::builder(TokioExecutor::new()).build(connector),
        })
    }

    pub fn concerns(&self, pod: &Pod) -> bool {
        let managed = &self.spec.managed_resources;
        managed.is_empty() || managed.iter().any(|resource| pod.shape.requests.exact.get(&resource.name) > 0)
    }

    pub fn has(&self, verb: Verb) -> bool {
        self.spec.url(verb).is_some()
    }

    /// Returns the reply as text, so that what is decoded from it can borrow.
    pub async fn call(&self, verb: Verb, args: &impl Serialize) -> Result<String, String> {
        self.exchange(verb, args)
            .await
            .map_err(|(Fault::Refused(problem) | Fault::Unanswered(problem))| problem)
    }

    /// Like `call`, for a caller that must know whether the extender may have acted.
    pub async fn exchange(&self, verb: Verb, args: &impl Serialize) -> Result<String, Fault> {
        let unanswered = |problem: String| Fault::Unanswered(self.blame(verb, &problem));
        match tokio::time::timeout(self.timeout, self.post(verb, args)).await {
            Ok(Ok(Ok(reply))) => Ok(reply),
            Ok(Ok(Err(status @ (StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT)))) => {
                Err(unanswered(format!("it answered {status}")))
            }
            Ok(Ok(Err(status))) => Err(Fault::Refused(self.blame(verb, &format!("it answered {status}")))),
            Ok(Err(error)) if error.downcast_ref().is_some_and(legacy::Error::is_connect) => {
                Err(Fault::Refused(self.blame(verb, &format!("{error:#}"))))
            }
            Ok(Err(error)) => Err(unanswered(format!("{error:#}"))),
            Err(_) => Err(unanswered(format!("no answer within {:?}", self.timeout))),
        }
    }

    pub fn decode<'a, T: Deserialize<'a>>(&self, verb: Verb, reply: &'a str) -> Result<T, String> {
        serde_json::from_str(reply).map_err(|error| self.blame(verb, &error.to_string()))
    }

    pub fn blame(&self, verb: Verb, problem: &str) -> String {
        format!("extender {}: {problem}", self.spec.url(verb).unwrap_or_default())
    }

    async fn post(&self, verb: Verb, args: &impl Serialize) -> anyhow::Result<Result<String, StatusCode>> {
        let request =
            Request::post(self.spec.url(verb).unwrap_or_default()).header(CONTENT_TYPE, "application/json");
        let response = self.client.request(request.body(serde_json::to_vec(args)?.into())?).await?;
        if response.status() != StatusCode::OK {
            return Ok(Err(response.status()));
        }
        let body = Limited::new(response.into_body(), MAX_REPLY_BYTES).collect().await;
        Ok(Ok(String::from_utf8(body.map_err(anyhow::Error::from_boxed)?.to_bytes().into())?))
    }
}

fn connector(spec: &ExtenderSpec, fence: &Fence) -> anyhow::Result<HttpsConnector<Fenced<HttpConnector>>> {
    let Tls { insecure, server_name, cert_file, key_file, ca_file, cert_data, key_data, ca_data } =
        spec.tls_config.clone().unwrap_or_default();
    // kube already knows how to turn these settings into a TLS configuration.
    let mut config = kube::Config::new(spec.url_prefix.parse()?);
    config.accept_invalid_certs = insecure == Some(true) || spec.url_prefix.starts_with("http:");
    if let Some(pem) = load(ca_data, ca_file)? {
        let certificates = CertificateDer::pem_slice_iter(&pem.0).map(|der| der.map(|der| der.to_vec()));
        let certificates: Vec<_> = certificates.collect::<Result<_, _>>()?;
        anyhow::ensure!(!certificates.is_empty(), "the CA holds no PEM certificate");
        config.root_cert = Some(certificates);
    }
    let base64 = |pem: ByteString| serde_json::from_value::<String>(serde_json::to_value(pem)?);
    config.auth_info.client_certificate_data = load(cert_data, cert_file)?.map(base64).transpose()?;
    config.auth_info.client_key_data = load(key_data, key_file)?.map(base64).transpose()?.map(Into::into);

    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let mut tls =
        HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
    if let Some(name) = server_name.filter(|name| !name.is_empty()) {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    Ok(tls.enable_http1().wrap_connector(fence.around(tcp)))
}

fn load(data: Option<ByteString>, file: Option<PathBuf>) -> anyhow::Result<Option<ByteString>> {
    match (data.filter(|data| !data.0.is_empty()), file.filter(|path| !path.as_os_str().is_empty())) {
        (None, Some(path)) => match fs::read(&path) {
            Ok(bytes) => Ok(Some(ByteString(bytes))),
            Err(error) => anyhow::bail!("cannot read {}: {error}", path.display()),
        },
        (data, _) => Ok(data),
    }
}
