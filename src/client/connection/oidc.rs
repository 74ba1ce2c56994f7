//! The `oidc` auth-provider. As kubectl does, it renews an expired ID token with the refresh token,
//! and saves both in the kubeconfig, since an issuer may take each refresh token only once.

use std::{fs, io::Write, path::Path, time::Duration};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::{
    Request,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use jiff::Timestamp;
use kube::client::Body;
use oplift_api::{
    json::{self, Edit, text},
    text::root_cause,
};
use oplift_format::document;
use serde::Deserialize;
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::{task::spawn_blocking, time::timeout};
use tower::BoxError;
use url::form_urlencoded::{Serializer, byte_serialize};

use super::{
    certificates::{Certificates, content},
    dial,
    kubeconfig::{Cluster, User, UserEntry},
};
use crate::client::Error;

/// So that a token does not expire on its way.
const MARGIN_SECONDS: i64 = 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct OidcConfig {
    idp_issuer_url: String,
    idp_certificate_authority: String,
    idp_certificate_authority_data: String,
    client_id: String,
    client_secret: String,
    id_token: String,
    refresh_token: String,
}

/// An ID token, and when to ask for it again. Once the known one has expired, the file is read anew,
/// since kubectl renews it too. Until then it is not, since it may be a pipe.
pub(super) async fn id_token(user: &User) -> Result<(String, Option<Timestamp>), Error> {
    let known = user.auth_provider.as_ref().and_then(|it| it.config.get("id-token"));
    if let Some(token) = known.filter(|it| is_valid(it)) {
        return Ok((token.clone(), expiry(token)));
    }
    let token = Box::pin(current_token(&user.entry)).await.map_err(|cause| {
        Error::Config(format!(
            "its oidc token cannot be renewed, so log in again: {}",
            root_cause(&*cause)
        ))
    })?;
    let expires = expiry(&token);
    Ok((token, expires))
}

async fn current_token(user: &UserEntry) -> Result<String, BoxError> {
    let path = user.file.canonicalize()?;
    let _lock = lock_directory_of(&path).await;
    let original = fs::read(&path)?;
    // A parser's message could quote a token.
    let changed = || format!("{} has changed", path.display());
    let mut documents = document::read(&original).map_err(|_| changed())?;
    let mut entries = documents.iter_mut().flat_map(|it| it.value.each(&["users", "*"]));
    let entry = entries.find(|it| it["name"] == user.name);
    let stored = entry.and_then(|it| it.pointer_mut("/user/auth-provider/config"));
    let stored = stored.ok_or("it has no config")?;
    json::drop_nulls(stored);
    let config: OidcConfig = json::typed_copy(stored).map_err(|_| changed())?;
    if is_valid(&config.id_token) {
        return Ok(config.id_token);
    }
    if config.refresh_token.is_empty() {
        return Err("it has expired, and there is no refresh-token".into());
    }
    // Made first, so that no refresh token is spent whose successor cannot be saved.
    let mut replacement = replacement_for(&path)
        .map_err(|cause| format!("{} cannot be written: {cause}", path.display()))?;
    let answer = config.refresh().await?;
    let token = answer["id_token"].as_str().ok_or("the issuer's answer has no id_token")?;
    stored.set(&["id-token"], token);
    if let Some(next) = answer["refresh_token"].as_str().filter(|it| !it.is_empty()) {
        stored.set(&["refresh-token"], next);
    }
    let saved = match &documents[..] {
        [only] if serde_json::from_slice::<Value>(&original).is_ok() => {
            format!("{:#}\n", only.value)
        }
        all => document::to_yaml_stream(all.iter().map(|it| &it.value)),
    };
    replacement.write_all(saved.as_bytes())?;
    replacement.persist(&path)?;
    Ok(token.into())
}

/// Keeps other commands, and the other contexts of this one, from spending the same refresh token. The
/// file itself is replaced, and so cannot hold a lock. Not every file system has locks.
async fn lock_directory_of(path: &Path) -> Option<fs::File> {
    let directory = fs::File::open(path.parent()?).ok()?;
    spawn_blocking(|| directory.lock().ok().map(|()| directory)).await.ok()?
}

fn replacement_for(path: &Path) -> std::io::Result<NamedTempFile> {
    let writable = fs::File::options().append(true).open(path)?;
    let replacement = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    replacement.as_file().set_permissions(writable.metadata()?.permissions())?;
    Ok(replacement)
}

fn is_valid(token: &str) -> bool {
    expiry(token).is_some_and(|time| time > Timestamp::now())
}

fn expiry(token: &str) -> Option<Timestamp> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let claims: Value = serde_json::from_slice(&claims).ok()?;
    Timestamp::from_second(claims["exp"].as_i64()?.checked_sub(MARGIN_SECONDS)?).ok()
}

impl OidcConfig {
    async fn refresh(&self) -> Result<Value, BoxError> {
        let issuer = self.idp_issuer_url.trim_end_matches('/');
        let discovery = Request::get(format!("{issuer}/.well-known/openid-configuration"));
        let discovery = self.send(discovery.body(Vec::new())?).await?;
        let request = |client: &[(&str, &str)]| {
            let grant = [("grant_type", "refresh_token"), ("refresh_token", &self.refresh_token)];
            let form =
                Serializer::new(String::new()).extend_pairs(grant).extend_pairs(client).finish();
            Request::post(text(&discovery["token_endpoint"]))
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                .body(form.into_bytes())
        };
        // An issuer takes the client's login in a header or in the form, and kubectl tries both.
        let login = [&self.client_id, &self.client_secret]
            .map(|part| byte_serialize(part.as_bytes()).collect::<String>());
        let basic = format!("Basic {}", BASE64_STANDARD.encode(login.join(":")));
        let mut in_header = request(&[])?;
        in_header.headers_mut().insert(AUTHORIZATION, basic.try_into()?);
        if let Ok(answer) = self.send(in_header).await {
            return Ok(answer);
        }
        let mut client =
            vec![("client_id", &*self.client_id), ("client_secret", &self.client_secret)];
        client.retain(|(_, value)| !value.is_empty());
        self.send(request(&client)?).await
    }

    async fn send(&self, request: Request<Vec<u8>>) -> Result<Value, BoxError> {
        let url = request.uri().to_string().parse()?;
        let authority =
            content(&self.idp_certificate_authority_data, &self.idp_certificate_authority)?;
        let http =
            dial::http_client(&Cluster::default(), &url, &Certificates::trusting(authority))?;
        let exchange = async {
            let response = kube::Client::new(http, "").send(request.map(Body::from)).await?;
            let (status, body) = (response.status(), response.into_body().collect_bytes().await?);
            let answer = serde_json::from_slice::<Value>(&body);
            if status.is_success() {
                return Ok(answer?);
            }
            // Its description could quote the token.
            let code = answer.ok().and_then(|it| Some(format!(" ({:?})", it["error"].as_str()?)));
            Err(format!("{url} answers {status}{}", code.unwrap_or_default()).into())
        };
        timeout(REQUEST_TIMEOUT, exchange).await?
    }
}
