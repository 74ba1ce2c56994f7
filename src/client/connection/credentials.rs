//! Reads what a kubeconfig's context refers to: its files, and the answer of its login plugin.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue, header::AUTHORIZATION};
use jiff::{SignedDuration, Timestamp};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{
    certificates::{Certificates, content},
    kubeconfig::{ResolvedContext, User},
    oidc,
};
use crate::client::Error;

/// The kubelet replaces a pod's token and CA bundle while it runs.
const FILE_LIFETIME: SignedDuration = SignedDuration::from_mins(1);
/// So that a token does not expire on its way.
const MARGIN: SignedDuration = SignedDuration::from_secs(2);

pub(super) struct ClientCredentials {
    pub certificates: Certificates,
    /// The login and the impersonation.
    pub headers: HeaderMap,
    pub expires: Option<Timestamp>,
}

impl ClientCredentials {
    pub async fn load(
        ResolvedContext { cluster, user, .. }: &ResolvedContext,
    ) -> Result<Self, Error> {
        let mut certificates = Certificates {
            authority: content(
                &cluster.certificate_authority_data,
                &cluster.certificate_authority,
            )?,
            is_verified: !cluster.insecure_skip_tls_verify,
            client: content(&user.client_certificate_data, &user.client_certificate)?,
            key: content(&user.client_key_data, &user.client_key)?,
        };
        if user.as_name.is_empty() && !user.as_groups.is_empty() {
            return Err(Error::Config(
                "a group is impersonated without a user, so give --as too".into(),
            ));
        }
        let mut authorization = stored_login(user)?;
        let mut expires = Some(Timestamp::now() + FILE_LIFETIME);
        if authorization.is_none() && user.has_oidc() {
            let token;
            (token, expires) = oidc::id_token(user).await?;
            authorization = Some(format!("Bearer {token}"));
        }
        if let Some(plugin) = &user.exec
            && authorization.is_none()
            && certificates.client.is_empty()
        {
            let status = plugin.run(cluster, &certificates.authority).await?;
            authorization = (!status.token.is_empty()).then(|| format!("Bearer {}", status.token));
            certificates.client = status.client_certificate_data.into();
            certificates.key = status.client_key_data.into();
            expires = status.expiration_timestamp.and_then(|it| it.checked_sub(MARGIN).ok());
        }
        let headers = headers(user, authorization).ok_or_else(|| {
            Error::Config("its token or a name to impersonate has a control character".into())
        })?;
        Ok(Self { certificates, headers, expires })
    }
}

fn stored_login(user: &User) -> Result<Option<String>, Error> {
    let token = match content("", &user.token_file) {
        Ok(file) if !file.is_empty() => String::from_utf8_lossy(&file).trim().into(),
        Err(error) if user.token.is_empty() => return Err(error),
        _ => user.token.clone(),
    };
    let basic = || BASE64_STANDARD.encode(format!("{}:{}", user.username, user.password));
    Ok(match (token.is_empty(), user.username.is_empty()) {
        (false, _) => Some(format!("Bearer {token}")),
        (true, false) => Some(format!("Basic {}", basic())),
        (true, true) => None,
    })
}

fn headers(user: &User, authorization: Option<String>) -> Option<HeaderMap> {
    let mut pairs = vec![
        ("impersonate-user".to_owned(), &user.as_name),
        ("impersonate-uid".to_owned(), &user.as_uid),
    ];
    pairs.extend(user.as_groups.iter().map(|it| ("impersonate-group".to_owned(), it)));
    for (key, values) in &user.as_user_extra {
        let name = format!("impersonate-extra-{}", utf8_percent_encode(key, NON_ALPHANUMERIC));
        pairs.extend(values.iter().map(|it| (name.clone(), it)));
    }
    let mut headers = HeaderMap::new();
    for (name, value) in pairs.into_iter().filter(|(_, value)| !value.is_empty()) {
        headers.try_append(HeaderName::try_from(name).ok()?, value.try_into().ok()?).ok()?;
    }
    if let Some(authorization) = authorization {
        let mut value = HeaderValue::try_from(authorization).ok()?;
        value.set_sensitive(true);
        headers.try_insert(AUTHORIZATION, value).ok()?;
    }
    Some(headers)
}
