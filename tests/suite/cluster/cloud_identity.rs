//! `spec.provider`, against stand-ins for each cloud's token services.
//!
//! Every HTTPS request goes to a loopback proxy that leads only to the stand-in, and every other
//! endpoint is set to the stand-in too.

use std::collections::BTreeMap;

use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use testbed::Daemon;

use crate::support::{
    ClusterEnv, TestEnv, Widget, assert_mentions,
    mock_registry::{MockRegistry, RegistryRequest, reply},
    relay::{Protocol, Relay, ServerCertificate},
    wait,
};

const ECR: &str = "123456789012.dkr.ecr.eu-west-1.amazonaws.com";
const ACR: &str = "team.azurecr.io";
const GAR: &str = "europe-docker.pkg.dev";
const STRANGER: &str = "registry.example";
const ECR_API: &str = "api.ecr.eu-west-1.amazonaws.com";
const ENTRA: &str = "login.example";
/// The path at which the agent of EKS Pod Identity answers.
const AGENT: &str = "/v1/credentials";
const POD_TOKEN: &str = "pod-token";
const LIFETIME: i64 = 4;

/// A token says who it is for, and when it ends.
fn issue(host: &str) -> String {
    format!("secret-{host}-{}", Timestamp::now().as_second() + LIFETIME + 1)
}

/// The username, and the host and the end of the token.
fn login_in(request: &RegistryRequest) -> Option<(String, String, i64)> {
    let pair =
        BASE64_STANDARD.decode(request.header("authorization").strip_prefix("Basic ")?).ok()?;
    let (username, token) = str::from_utf8(&pair).ok()?.split_once(":secret-")?;
    let (host, end) = token.rsplit_once('-')?;
    Some((username.into(), host.into(), end.parse().ok()?))
}

fn token_service(request: &RegistryRequest) -> Option<Response> {
    let fields = [request.uri.query().unwrap_or_default().as_bytes(), &request.body].join(&b'&');
    let fields: BTreeMap<_, _> = url::form_urlencoded::parse(&fields).collect();
    let has = |name: &str, value: &str| fields.get(name).is_some_and(|it| it == value);
    let body = match (request.header("host"), request.uri.path()) {
        (_, "/sts/")
            if has("Action", "AssumeRoleWithWebIdentity") && has("WebIdentityToken", POD_TOKEN) =>
        {
            format!(
                "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>KEY</AccessKeyId><SecretAccessKey>secret-key</SecretAccessKey><SessionToken>secret-session</SessionToken><Expiration>{}</Expiration></Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>",
                Timestamp::now() + SignedDuration::from_hours(1)
            )
        }
        (_, AGENT) if request.header("authorization") == POD_TOKEN => {
            let end = Timestamp::now() + SignedDuration::from_hours(1);
            json!({"AccessKeyId": "KEY", "SecretAccessKey": "secret-key", "Token": "secret-session", "AccountId": "123456789012", "Expiration": end}).to_string()
        }
        (ECR_API, "/")
            if request.header("x-amz-target").ends_with(".GetAuthorizationToken")
                && request.header("x-amz-security-token") == "secret-session"
                && request
                    .header("authorization")
                    .starts_with("AWS4-HMAC-SHA256 Credential=KEY/")
                && request.header("authorization").contains("/eu-west-1/ecr/aws4_request") =>
        {
            let token = BASE64_STANDARD.encode(format!("AWS:{}", issue(ECR)));
            json!({"authorizationData": [{"authorizationToken": token, "expiresAt": Timestamp::now().as_second() + LIFETIME}]}).to_string()
        }
        (_, "/computeMetadata/v1/instance/service-accounts/default/token")
            if request.header("metadata-flavor") == "Google" =>
        {
            json!({"access_token": issue(GAR), "expires_in": LIFETIME, "token_type": "Bearer"})
                .to_string()
        }
        (ENTRA, "/tenant/oauth2/v2.0/token")
            if has("client_assertion", POD_TOKEN) && has("client_id", "client") =>
        {
            json!({"access_token": "secret-entra", "expires_in": LIFETIME}).to_string()
        }
        (ENTRA, _) => {
            return Some(reply(
                401,
                &[],
                json!({"error": "invalid_client", "error_description": "secret-quoted"})
                    .to_string(),
            ));
        }
        (ACR, "/oauth2/exchange") if has("access_token", "secret-entra") && has("service", ACR) => {
            json!({"refresh_token": issue(ACR)}).to_string()
        }
        _ => return None,
    };
    Some(reply(200, &[], body))
}

fn cloud(request: &RegistryRequest) -> Option<Response> {
    let host = request.header("host");
    let username = match host {
        ECR => "AWS",
        GAR => "oauth2accesstoken",
        _ => "00000000-0000-0000-0000-000000000000",
    };
    let is_valid = login_in(request)
        .is_some_and(|it| it.0 == username && it.1 == host && it.2 >= Timestamp::now().as_second());
    let challenge = || reply(401, &[("www-authenticate", "Basic realm=\"r\"")], "");
    token_service(request).or_else(|| (!is_valid).then(challenge))
}

/// A controller whose every cloud is the stand-in, which has the catalog `index:1`.
struct Clouds {
    controller: Daemon,
    env: ClusterEnv,
    stand_in: MockRegistry,
    _proxy: Relay,
}

impl Clouds {
    /// AWS knows the pod by EKS Pod Identity, or else by IAM roles for service accounts.
    fn start(has_pod_identity: bool) -> Self {
        let (env, stand_in) = (ClusterEnv::without_controller(), MockRegistry::start());
        let pinned = env.publish(&Widget::new("1.0.0"));
        env.oplift(&format!("catalog add index {pinned} --plain-http")).ok();
        env.oplift(&format!("catalog push index {}/index:1 --plain-http", stand_in.host)).ok();
        stand_in.intercept(|request, _| cloud(request));
        let certificate = ServerCertificate::from_a_ca(&[ECR, ACR, GAR, STRANGER, ECR_API, ENTRA]);
        let proxy = Relay::start(Protocol::HttpProxy, Some(&certificate), &stand_in.host);

        let (token, mut controller) =
            (env.write("pod-token", POD_TOKEN), env.command("controller"));
        controller.env_clear().env("KUBECONFIG", "admin.kubeconfig").env("HOME", env.dir());
        controller
            .env("HTTPS_PROXY", &proxy.host)
            .env("SSL_CERT_FILE", env.write("roots.crt", &certificate.authority));
        if has_pod_identity {
            controller
                .env(
                    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
                    format!("http://{}{AGENT}", stand_in.host),
                )
                .env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", &token);
        } else {
            controller
                .env("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/oplift")
                .env("AWS_WEB_IDENTITY_TOKEN_FILE", &token);
        }
        controller
            .env("AWS_ENDPOINT_URL_STS", format!("http://{}/sts", stand_in.host))
            .env("GCE_METADATA_HOST", &stand_in.host);
        controller
            .env("AZURE_AUTHORITY_HOST", format!("https://{ENTRA}/"))
            .env("AZURE_FEDERATED_TOKEN_FILE", &token);
        controller.env("AZURE_TENANT_ID", "tenant").env("AZURE_CLIENT_ID", "client");
        let controller = env.cluster.spawn_controller("oplift", controller).unwrap();
        Self { controller, env, stand_in, _proxy: proxy }
    }

    fn create(&self, name: &str, provider: &str, host: &str) {
        let spec =
            json!({"image": format!("{host}/index:1"), "provider": provider, "pollInterval": "1s"});
        self.env.apply(&json!({"apiVersion": "oplift.dev/v1alpha1", "kind": "Catalog", "metadata": {"name": name}, "spec": spec}).to_string());
    }
}

#[test]
#[ignore = "needs a cluster"]
fn eks_pod_identity_logs_in_to_ecr() {
    if !testbed::run_long_test("EKS Pod Identity") {
        return;
    }
    let clouds = Clouds::start(true);
    clouds.create("aws", "aws", ECR);
    clouds.env.await_reason("opcat aws", "Loaded");
    clouds.env.write("pod-token", "revoked");
    assert_mentions(&clouds.env.await_reason("opcat aws", "RegistryError"), &["IAM role"]);
    assert!(
        !format!("{} {}", clouds.controller.log(), clouds.env.find("opcat")).contains("secret-")
    );
}

#[test]
#[ignore = "needs a cluster"]
fn each_clouds_token_is_renewed_and_goes_only_to_its_own_registries() {
    let clouds = Clouds::start(false);
    let Clouds { controller, env, stand_in, .. } = &clouds;
    for (provider, host, foreign) in
        [("aws", ECR, GAR), ("azure", ACR, STRANGER), ("gcp", GAR, ACR)]
    {
        clouds.create(provider, provider, host);
        env.await_reason(&format!("opcat {provider}"), "Loaded");
        clouds.create(&format!("{provider}-foreign"), provider, foreign);
        assert_mentions(
            &env.await_reason(&format!("opcat {provider}-foreign"), "RegistryError"),
            &["without credentials"],
        );
    }
    wait("a second token for each cloud", || {
        let mut logins: Vec<_> = stand_in.store().requests.iter().filter_map(login_in).collect();
        logins.sort();
        logins.dedup();
        [ECR, ACR, GAR].iter().all(|host| logins.iter().filter(|it| it.1 == *host).count() > 1)
    });
    for request in &stand_in.store().requests {
        assert!(
            login_in(request).is_none_or(|it| it.1 == request.header("host")),
            "{}",
            request.uri
        );
    }

    env.write("pod-token", "revoked");
    assert_mentions(
        &env.await_reason("opcat azure", "RegistryError"),
        &["401 invalid_client", "AcrPull"],
    );
    assert!(!format!("{} {}", controller.log(), env.find("opcat")).contains("secret-"));
}
