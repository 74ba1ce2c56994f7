//! Google Artifact Registry, through Workload Identity Federation.

use std::time::SystemTime;

use reqsign_core::{Context, ProvideCredential, Result, time::Timestamp};
use reqsign_google::DefaultCredentialProvider;

use super::{CloudLogin, missing};

pub(super) const ADVICE: &str = "enable Workload Identity Federation for the cluster, and give the ServiceAccount oplift the role roles/artifactregistry.reader";

pub(super) async fn login(context: &Context) -> Result<CloudLogin> {
    let identity = DefaultCredentialProvider::new().provide_credential(context).await?;
    let token = identity.and_then(|it| it.token).ok_or_else(|| missing("token from Google"))?;
    let end = token.expires_at.map(Timestamp::as_system_time);
    let lifetime = end.and_then(|end| end.duration_since(SystemTime::now()).ok());
    Ok(CloudLogin::new("oauth2accesstoken", &token.access_token, lifetime.unwrap_or_default()))
}
