//! Amazon ECR, through IAM roles for service accounts or EKS Pod Identity.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use oplift_api::{digest::Digest, json::text};
use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, ECSCredentialProvider,
    EnvCredentialProvider, RequestSigner,
};
use reqsign_core::{Context, ProvideCredential, Result, SignRequest};

use super::{CloudLogin, exchange, missing, time_until};

pub(super) const ADVICE: &str = "give the ServiceAccount oplift an IAM role that may call ecr:GetAuthorizationToken, and restart the controller";
const BODY: &str = "{}";

pub(super) struct Registry<'a> {
    region: &'a str,
    /// The host of the API that issues its tokens.
    api: String,
}

impl<'a> Registry<'a> {
    pub fn parse(host: &'a str) -> Option<Self> {
        let labels: Vec<&str> = host.split('.').collect();
        let (account, region, api) = match labels[..] {
            [account, "dkr", "ecr", region, "amazonaws", "com"] => {
                (account, region, format!("api.ecr.{region}.amazonaws.com"))
            }
            [account, "dkr", "ecr", region, "amazonaws", "com", "cn"] => {
                (account, region, format!("api.ecr.{region}.amazonaws.com.cn"))
            }
            [account, "dkr", "ecr-fips", region, "amazonaws", "com"] => {
                (account, region, format!("ecr-fips.{region}.amazonaws.com"))
            }
            [account, "dkr-ecr", region, "on", "aws"] => {
                (account, region, format!("ecr.{region}.api.aws"))
            }
            _ => return None,
        };
        // Anyone can have a name below a label such as `s3` or `s3-us-west-2`.
        let is_region = region.split_once('-').is_some_and(|(area, _)| {
            area.len() == 2 && area.bytes().all(|it| it.is_ascii_lowercase())
        });
        let is_account = account.len() == 12 && account.bytes().all(|it| it.is_ascii_digit());
        (is_account && is_region).then_some(Self { region, api })
    }
}

pub(super) async fn login(context: &Context, registry: &str) -> Result<CloudLogin> {
    let Registry { region, api } = Registry::parse(registry).ok_or_else(|| missing("such ECR"))?;
    let endpoint = context.env_var("AWS_ENDPOINT_URL_ECR").or(context.env_var("AWS_ENDPOINT_URL"));
    let request = http::Request::post(endpoint.unwrap_or(format!("https://{api}/")))
        .header("content-type", "application/x-amz-json-1.1")
        .header("x-amz-target", "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken")
        .header("x-amz-content-sha256", Digest::sha256(BODY).hex());
    let (mut head, body) = request.body(Bytes::from(BODY))?.into_parts();
    let (signer, identity) = (RequestSigner::new("ecr", region), identity(context).await?);
    signer.sign_request(context, &mut head, Some(&identity), None).await?;

    let answer = exchange(context, "ECR", http::Request::from_parts(head, body)).await?;
    let grant = &answer["authorizationData"][0];
    let pair = BASE64_STANDARD.decode(text(&grant["authorizationToken"])).unwrap_or_default();
    let pair = String::from_utf8_lossy(&pair);
    let (username, password) = pair.split_once(':').ok_or_else(|| missing("token from ECR"))?;
    Ok(CloudLogin::new(
        username,
        password,
        time_until(grant["expiresAt"].as_f64().unwrap_or_default()),
    ))
}

/// reqsign's own chain would hide why a source fails, and would go on to the node's role.
async fn identity(context: &Context) -> Result<Credential> {
    let mut found = EnvCredentialProvider::new().provide_credential(context).await?;
    if found.is_none() {
        let web_identity = AssumeRoleWithWebIdentityCredentialProvider::new();
        found = web_identity.provide_credential(context).await?;
    }
    if found.is_none() {
        found = ECSCredentialProvider::new().provide_credential(context).await?;
    }
    found.ok_or_else(|| missing("AWS identity in the controller's environment"))
}
