//! Azure Container Registry, through Microsoft Entra Workload ID.
//!
//! reqsign is not asked for the Entra token, since it requests only the scope of Azure Storage.

use std::time::Duration;

use bytes::Bytes;
use reqsign_core::{Context, Result};
use url::form_urlencoded;

use super::{CloudLogin, exchange, missing};

pub(super) const ADVICE: &str = "give the ServiceAccount oplift a federated identity with the role AcrPull, and its pod the label azure.workload.identity/use=true";
/// Tells the registry that the password is a refresh token.
const USERNAME: &str = "00000000-0000-0000-0000-000000000000";
const REFRESH_TOKEN_LIFETIME: Duration = Duration::from_hours(3);

pub(super) async fn login(context: &Context, registry: &str) -> Result<CloudLogin> {
    let variable = |name| context.env_var(name).ok_or_else(|| missing(&format!("variable {name}")));
    let (tenant, client) = (variable("AZURE_TENANT_ID")?, variable("AZURE_CLIENT_ID")?);
    let authority = variable("AZURE_AUTHORITY_HOST")?;
    let assertion = context.file_read_as_string(&variable("AZURE_FEDERATED_TOKEN_FILE")?).await?;
    let request = post_form(
        &format!("{}/{tenant}/oauth2/v2.0/token", authority.trim_end_matches('/')),
        &[
            ("grant_type", "client_credentials"),
            ("scope", "https://containerregistry.azure.net/.default"),
            ("client_id", &client),
            ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
            ("client_assertion", assertion.trim()),
        ],
    );
    let entra = exchange(context, "Microsoft Entra", request?).await?;
    let access_token = entra["access_token"].as_str().ok_or_else(|| missing("token from Entra"))?;
    let request = post_form(
        &format!("https://{registry}/oauth2/exchange"),
        &[
            ("grant_type", "access_token"),
            ("service", registry),
            ("tenant", &tenant),
            ("access_token", access_token),
        ],
    );
    let acr = exchange(context, registry, request?).await?;
    let token = acr["refresh_token"].as_str().ok_or_else(|| missing("token from the registry"))?;
    let lifetime = Duration::from_secs(entra["expires_in"].as_u64().unwrap_or_default());
    Ok(CloudLogin::new(USERNAME, token, lifetime.min(REFRESH_TOKEN_LIFETIME)))
}

fn post_form(url: &str, fields: &[(&str, &str)]) -> Result<http::Request<Bytes>> {
    let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    let request =
        http::Request::post(url).header("content-type", "application/x-www-form-urlencoded");
    Ok(request.body(body.into())?)
}
