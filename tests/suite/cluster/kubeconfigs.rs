//! Kubeconfigs that kubectl takes, each tried with both commands.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    process::Command,
};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use rcgen::{CertificateParams, DnType, Issuer, KeyPair, SigningKey};
use serde_json::{Value, json};
use testbed::{Program, process::Run, proxy::Proxy};
use x509_parser::{
    asn1_rs::Any,
    prelude::{FromDer, X509Certificate},
};

use crate::support::{
    CliRun, ClusterEnv, TestEnv,
    mock_registry::{MockRegistry, reply},
    relay::{Protocol, Relay, ServerCertificate},
    wait,
};

struct Clients {
    env: ClusterEnv,
    admin: Value,
    /// The API server's host and port.
    server: String,
}

impl Clients {
    fn start() -> Self {
        let env = ClusterEnv::without_controller();
        let admin: Value = serde_json::from_str(&env.read("admin.kubeconfig")).unwrap();
        let server =
            admin["clusters"][0]["cluster"]["server"].as_str().unwrap().replace("https://", "");
        Self { env, admin, server }
    }

    /// Writes the administrator's kubeconfig, with merge patches for its cluster and its user.
    fn write(&self, cluster: &Value, user: &Value) {
        let mut config = self.admin.clone();
        json_patch::merge(&mut config["clusters"][0]["cluster"], cluster);
        json_patch::merge(&mut config["users"][0]["user"], user);
        self.env.write("tried", config.to_string());
    }

    /// Whether they connect. It panics unless both agree.
    #[track_caller]
    fn connect(&self, variables: &[(&str, &str)]) -> bool {
        let mut kubectl = self.env.cluster.command(Program::Kubectl.path().unwrap());
        kubectl
            .current_dir(self.env.dir())
            .args(["get", "--raw=/apis/oplift.dev/v1alpha1/subscriptions"]);
        let [theirs, ours] = [&mut kubectl, &mut self.env.command("status")].map(|it| {
            CliRun::execute(it.env("KUBECONFIG", "tried").envs(variables.iter().copied()), "")
        });
        assert_eq!(
            theirs.code == Some(0),
            ours.code == Some(0),
            "{}\n{}",
            theirs.stderr,
            ours.stderr
        );
        ours.code == Some(0)
    }

    fn token(&self) -> &str {
        self.admin["users"][0]["user"]["token"].as_str().unwrap()
    }

    /// Makes the user's login a plugin that counts its runs, and prints the file `status`.
    fn use_plugin(&self) {
        let script = r#"#!/bin/sh
echo "$KUBERNETES_EXEC_INFO" >>runs
printf '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": %s}' "$(/bin/cat status)""#;
        fs::set_permissions(self.env.write("plugin", script), fs::Permissions::from_mode(0o755))
            .unwrap();
        let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": self.env.dir().join("plugin"), "interactiveMode": "Never", "provideClusterInfo": true});
        self.write(&json!({}), &json!({"token": null, "exec": exec}));
    }
}

#[test]
#[ignore = "needs a cluster"]
fn files_logins_and_proxies_work_as_with_kubectl() {
    let clients = Clients::start();
    let (env, same) = (&clients.env, &json!({}));
    clients.write(&json!({"proxy-url": ""}), &json!({"client-key": ""}));
    env.write("first", "current-context: ''");
    assert!(clients.connect(&[("KUBECONFIG", "absent:first::tried")]));
    env.write("token", format!("{}\n", clients.token()));
    clients.write(same, &json!({"token": null, "tokenFile": "token"}));
    assert!(clients.connect(&[]));
    clients.write(
        same,
        &json!({"as": "a", "as-uid": "1", "as-user-extra": {"acme.example/team": ["b"]}}),
    );
    assert!(!clients.connect(&[]));
    clients.write(same, &json!({"as": "a", "as-groups": ["b", "system:masters"], "as-user-extra": {"acme.example/team": ["b"]}}));
    assert!(clients.connect(&[]));

    clients.write(same, &json!({"as-groups": ["system:masters"]}));
    assert!(!clients.connect(&[]));
    env.oplift("status --as-group b").exits(3, &["give --as too"]);

    // Only the proxies know this name.
    let elsewhere = |proxy: &str| json!({"server": "https://api.invalid", "tls-server-name": "127.0.0.1", "proxy-url": proxy});
    let [http, socks] =
        [Protocol::HttpProxy, Protocol::Socks].map(|it| Relay::start(it, None, &clients.server));
    clients.write(same, same);
    assert!(clients.connect(&[("HTTPS_PROXY", &http.host)]));
    assert_eq!(http.take_requests(), [""; 0]);
    clients.write(&elsewhere(""), same);
    assert!(clients.connect(&[("https_proxy", &http.host), ("NO_PROXY", "other.invalid,")]));
    http.take_requests();
    clients.write(&elsewhere(&format!("http://me:p%40ss@{}", http.host)), same);
    assert!(clients.connect(&[("NO_PROXY", "*")]));
    // kubectl and oplift each make one at least.
    let assert_logins = || {
        let requests = http.take_requests();
        let is_right = |it: &String| it.contains("api.invalid:443") && it.contains("bWU6cEBzcw==");
        assert!(requests.len() > 1 && requests.iter().all(is_right), "{requests:?}");
    };
    assert_logins();
    clients.write(&elsewhere(&format!("socks5://{}", socks.host)), same);
    assert!(clients.connect(&[]));

    // The cluster's CA bundle decides about a proxy's certificate too.
    let certificate = ServerCertificate::from_a_ca(&["127.0.0.1"]);
    let https = Relay::start(Protocol::Direct, Some(&certificate), &http.host);
    let mut cluster = elsewhere(&format!("https://me:p%40ss@{}", https.host));
    clients.write(&cluster, same);
    assert!(!clients.connect(&[]));
    cluster["certificate-authority"] =
        json!(env.write("both.crt", env.read("ca.crt") + &certificate.authority));
    cluster["certificate-authority-data"] = Value::Null;
    clients.write(&cluster, same);
    assert!(clients.connect(&[]));
    assert_logins();

    let plugins = env.dir().join("plugins");
    fs::create_dir(&plugins).unwrap();
    symlink(env.bare_command().get_program(), plugins.join("kubectl-oplift")).unwrap();
    let mut kubectl = env.cluster.command(Program::Kubectl.path().unwrap());
    kubectl.env("PATH", plugins).args(["oplift", "status", "absent"]);
    CliRun::execute(&mut kubectl, "").refused(&["there is no Subscription absent"]);
}

#[test]
#[ignore = "needs a cluster"]
fn an_expired_oidc_token_is_renewed_once_and_saved_for_kubectl() {
    let (clients, issuer) = (Clients::start(), MockRegistry::start());
    let env = &clients.env;
    // A ServiceAccount's token is a JWT that the API server takes.
    env.kubectl("create clusterrolebinding oidc --clusterrole=cluster-admin --serviceaccount=default:default");
    let token = env.kubectl("create token default").trim().to_owned();
    let url = format!("http://{}", issuer.host);
    let discovery = json!({"token_endpoint": format!("{url}/token")}).to_string();
    let mut is_spent = false;
    issuer.intercept(move |request, _| {
        let form = String::from_utf8_lossy(&request.body);
        if request.uri.path() == "/.well-known/openid-configuration" {
            return Some(reply(200, &[], discovery.clone()));
        }
        if is_spent || !form.contains("refresh_token=first") || !form.contains("client_id=cli") {
            return Some(reply(400, &[], r#"{"error": "invalid_grant"}"#));
        }
        is_spent = true;
        Some(reply(200, &[], json!({"id_token": token, "refresh_token": "second"}).to_string()))
    });
    let expired = format!("e30.{}.x", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp":1}"#));
    let config = json!({"idp-issuer-url": url, "client-id": "cli", "id-token": expired, "refresh-token": "first"});
    let user = json!({"token": null, "auth-provider": {"name": "oidc", "config": config}});
    clients.write(&json!({}), &user);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| env.oplift("status --kubeconfig tried").ok());
        }
    });
    let saved: Value = serde_json::from_str(&env.read("tried")).unwrap();
    assert_eq!(saved["users"][0]["user"]["auth-provider"]["config"]["refresh-token"], "second");
    env.oplift_with_input("status --kubeconfig /dev/stdin", &env.read("tried")).ok();
    assert!(clients.connect(&[]));

    clients.write(&json!({}), &user);
    let before = env.read("tried");
    env.oplift("status --kubeconfig tried").exits(3, &["log in again", "invalid_grant"]);
    assert_eq!(env.read("tried"), before);
    assert!(!clients.connect(&[]));
}

#[test]
#[ignore = "needs a cluster"]
fn a_self_signed_server_is_verified() {
    let clients = Clients::start();
    let plain = Proxy::for_api_server(&clients.env.cluster, "proxied", |_| None).unwrap();
    let [own, other] = [(); 2].map(|()| ServerCertificate::self_signed("api.example"));
    let relay = Relay::start(Protocol::Direct, Some(&own), &plain.address().to_string());
    for (trusted, name, connects) in [
        (&own, "api.example", true),
        (&own, "other.example", false),
        (&other, "api.example", false),
    ] {
        clients.env.write("trusted.crt", &trusted.authority);
        let cluster = json!({"server": format!("https://{}", relay.host), "tls-server-name": name, "certificate-authority": "trusted.crt", "certificate-authority-data": null});
        clients.write(&cluster, &json!({}));
        assert_eq!(clients.connect(&[]), connects, "{name}");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_plugin_runs_once_a_command_and_again_when_its_token_expires_or_is_refused() {
    let clients = Clients::start();
    let env = &clients.env;
    clients.use_plugin();
    env.write(
        "status",
        json!({"token": clients.token(), "expirationTimestamp": "2999-01-01T00:00:00Z"})
            .to_string(),
    );
    assert!(clients.connect(&[]));
    let runs: Vec<Value> = env
        .read("runs")
        .lines()
        .filter(|it| !it.is_empty())
        .map(|it| serde_json::from_str(it).unwrap())
        .collect();
    assert_eq!(runs.len(), 2);
    assert_eq!(
        runs[0]["spec"]["cluster"]["certificate-authority-data"],
        runs[1]["spec"]["cluster"]["certificate-authority-data"]
    );

    let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(3);
    env.write("status", json!({"token": clients.token(), "expirationTimestamp": soon}).to_string());
    let _controller = env.spawn_controller("oplift", "--kubeconfig tried");
    wait("the controller", || env.find("crd operatorconditions.operators.coreos.com").is_object());
    let replace = |status: Value| {
        fs::rename(env.write("next", status.to_string()), env.dir().join("status")).unwrap();
    };
    replace(json!({"token": "revoked"}));
    let count = env.read("runs").lines().count();
    wait("a run after a refusal", || env.read("runs").lines().count() > count + 1);
    replace(json!({"token": clients.token()}));
    env.catalog("main", "repositories: [$R/absent]");
    env.await_object("opcat main", |it| it["status"].is_object());
}

/// An administrator's certificate without a version, as `openssl x509 -req` makes it, and its key.
fn version_1_certificate(env: &ClusterEnv) -> (String, String) {
    let element =
        |tag: u8, content: &[u8]| match u16::try_from(content.len()).unwrap().to_be_bytes() {
            [0, short @ ..128] => [&[tag, short], content].concat(),
            [0, long] => [&[tag, 0x81, long], content].concat(),
            [high, low] => [&[tag, 0x82, high, low], content].concat(),
        };
    let authority = KeyPair::from_pem(&env.read("ca.key")).unwrap();
    let authority = Issuer::from_ca_cert_pem(&env.read("ca.crt"), authority).unwrap();
    let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
    params.distinguished_name.push(DnType::OrganizationName, "system:masters");
    let modern = params.signed_by(&key, &authority).unwrap();
    let (_, parsed) = X509Certificate::from_der(modern.der()).unwrap();
    let (_, fields) = Any::from_der(parsed.tbs_certificate.as_ref()).unwrap();
    let signed = element(0x30, fields.data.strip_prefix(&[0xa0, 3, 2, 1, 2]).unwrap());
    let ecdsa_with_sha384 = element(0x30, &element(6, &[0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 3]));
    let signature = element(3, &[vec![0], authority.key().sign(&signed).unwrap()].concat());
    let certificate =
        BASE64_STANDARD.encode(element(0x30, &[signed, ecdsa_with_sha384, signature].concat()));
    (
        format!("-----BEGIN CERTIFICATE-----\n{certificate}\n-----END CERTIFICATE-----\n"),
        key.serialize_pem(),
    )
}

#[test]
#[ignore = "needs a cluster"]
fn a_client_certificate_of_version_1_works_from_a_file_and_from_a_plugin() {
    let clients = Clients::start();
    let env = &clients.env;
    let (certificate, key) = version_1_certificate(env);
    env.write("user.crt", &certificate);
    env.write("user.key", &key);
    clients.write(
        &json!({}),
        &json!({"token": null, "client-certificate": "user.crt", "client-key": "user.key"}),
    );
    assert!(clients.connect(&[]));
    clients.use_plugin();
    env.write(
        "status",
        json!({"clientCertificateData": certificate, "clientKeyData": key}).to_string(),
    );
    assert!(clients.connect(&[]));
}

#[test]
#[ignore = "needs a cluster and OpenSSL"]
fn a_p521_client_certificate_is_taken_by_the_api_server() {
    let has_openssl = || testbed::possible(Command::new("openssl").arg("version").read().map(drop));
    if !testbed::run_long_test("a P-521 client certificate") || !has_openssl() {
        return;
    }
    let clients = Clients::start();
    for line in [
        "ecparam -name secp521r1 -genkey -noout -out user.key",
        "req -x509 -key user.key -out user.crt -CA ca.crt -CAkey ca.key -subj /O=system:masters/CN=a",
    ] {
        Command::new("openssl")
            .current_dir(clients.env.dir())
            .args(line.split(' '))
            .read()
            .unwrap();
    }
    clients.write(
        &json!({}),
        &json!({"token": null, "client-certificate": "user.crt", "client-key": "user.key"}),
    );
    assert!(clients.connect(&[]));
}
