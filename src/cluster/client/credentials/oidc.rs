//! The kubeconfig's `oidc` auth provider.
//!
//! kube's own ignores `idp-certificate-authority`, and requires a `client-secret`.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::{
    Method, Request, Uri,
    header::{AUTHORIZATION, CONTENT_TYPE},
    request::Builder,
};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::jiff::Timestamp;
use kube::{Client, config::Cluster};
use serde_json::Value;
use tokio::time::timeout;

use super::{Credential, build_bearer_header};
use crate::cluster::client::{kubeconfig, redact};

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

pub struct OidcProvider {
    settings: HashMap<String, String>,
}

impl OidcProvider {
    pub fn new(mut settings: HashMap<String, String>) -> Self {
        settings.retain(|_, value| !value.is_empty());
        Self { settings }
    }

    pub fn load_unexpired_token(&self) -> anyhow::Result<Option<Credential>> {
        let credential = self.settings.get(ID_TOKEN).map(|token| parse_id_token(token)).transpose()?;
        Ok(credential.filter(|credential| !credential.is_expired()))
    }

    pub async fn refresh_token(&mut self) -> anyhow::Result<Credential> {
        let response = self.request_tokens().await?;
        let id_token = response["id_token"].as_str();
        if let Some(refresh_token) = response["refresh_token"].as_str().filter(|token| !token.is_empty()) {
            self.settings.insert(REFRESH_TOKEN.into(), refresh_token.into());
        }
        parse_id_token(id_token.context("the provider's response has no id_token")?)
    }

    async fn request_tokens(&self) -> anyhow::Result<Value> {
        let (refresh_token, client_id) = (self.get_setting(REFRESH_TOKEN)?, self.get_setting("client-id")?);
        let issuer = self.get_setting("idp-issuer-url")?.trim_end_matches('/');
        let discovery_url = format!("{issuer}/.well-known/openid-configuration");
        let discovery = self.send(&discovery_url, Request::builder(), String::new()).await?;
        let url = discovery["token_endpoint"].as_str().context("the provider names no token_endpoint")?;

        let post = || {
            Request::builder().method(Method::POST).header(CONTENT_TYPE, "application/x-www-form-urlencoded")
        };
        let mut form = vec![("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
        // RFC 6749 lets a provider expect the client's secret in the header or in the form.
        if let Some(secret) = self.settings.get("client-secret") {
            let [user, password] = [client_id, secret]
                .map(|it| form_urlencoded::byte_serialize(it.as_bytes()).collect::<String>());
            let header = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
            if let Ok(response) =
                self.send(url, post().header(AUTHORIZATION, header), encode_form(&form)).await
            {
                return Ok(response);
            }
            form.push(("client_secret", secret));
        }
        form.push(("client_id", client_id));
        self.send(url, post(), encode_form(&form)).await
    }

    /// Errors never quote the response, which may hold tokens.
    async fn send(&self, url: &str, request: Builder, body: String) -> anyhow::Result<Value> {
        let uri: Uri = url.parse()?;
        let (scheme, authority) =
            uri.scheme().zip(uri.authority()).context("the provider's URL is relative")?;
        let server = Cluster {
            server: Some(format!("{scheme}://{authority}")),
            certificate_authority: self.settings.get("idp-certificate-authority").cloned(),
            certificate_authority_data: self.settings.get("idp-certificate-authority-data").cloned(),
            ..Cluster::default()
        };
        let mut config = kubeconfig::resolve_server(server).await?;
        config.default_retry = false;
        let client = Client::try_from(config).map_err(redact::client_error)?;
        let request = request
            .uri(uri.path_and_query().map_or("/", |path| path.as_str()))
            .body(body.into_bytes().into())?;
        let exchange = async {
            let response = client.send(request).await?;
            ensure!(response.status().is_success(), "it answered {}", response.status());
            let body = Limited::new(response.into_body(), MAX_RESPONSE_BYTES).collect().await;
            let body = body.map_err(anyhow::Error::from_boxed)?.to_bytes();
            serde_json::from_slice(&body).map_err(|_| anyhow!("its response is not JSON"))
        };
        let response = timeout(REQUEST_TIMEOUT, exchange).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        response.with_context(|| format!("the request to {url} failed"))
    }

    fn get_setting(&self, key: &str) -> anyhow::Result<&str> {
        Ok(self.settings.get(key).with_context(|| format!("the kubeconfig's auth-provider has no {key}"))?)
    }
}

fn encode_form(fields: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
}

/// Reads the `exp` claim. Verifying the token is the API server's job.
fn parse_id_token(token: &str) -> anyhow::Result<Credential> {
    let read_expiration = || {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
        Timestamp::from_second(serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()? as i64).ok()
    };
    let authorization = Some(build_bearer_header(token)?);
    Ok(Credential { authorization, identity: None, expiration: read_expiration() })
}
