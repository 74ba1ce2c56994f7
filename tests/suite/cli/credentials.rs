//! Where the CLI finds registry credentials, and where it sends them.

use std::{fs, os::unix::fs::PermissionsExt};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::support::{
    CliEnv, CliRun, TestEnv, Widget,
    mock_registry::{MockRegistry, reply},
};

const PULL: &str = "bundle validate $R/widget:1.0.0 --plain-http";

fn registry_requiring_auth() -> (MockRegistry, CliEnv) {
    let registry = MockRegistry::start();
    let env = CliEnv::with_registry(&registry.host);
    env.publish(&Widget::new("1.0.0"));
    registry.intercept(|request, _| {
        (request.header("authorization") != basic())
            .then(|| reply(401, &[("www-authenticate", "Basic realm=\"r\"")], ""))
    });
    (registry, env)
}

fn basic() -> String {
    format!("Basic {}", BASE64_STANDARD.encode("robot:hunter2"))
}

fn auth_file(host: &str) -> String {
    json!({"auths": {host: {"auth": BASE64_STANDARD.encode("robot:hunter2")}}}).to_string()
}

#[test]
fn a_credential_helper_is_asked() {
    let (_registry, env) = registry_requiring_auth();
    env.write(".docker/config.json", json!({"credHelpers": {env.host(): "stub"}}).to_string());
    env.oplift(PULL).refused(&["docker-credential-stub", "cannot be run"]);
    let script = format!(
        "#!/bin/sh\nread host\n[ \"$1 $host\" = 'get {}' ] && echo '{}'\n",
        env.host(),
        json!({"Username": "robot", "Secret": "hunter2"})
    );
    fs::set_permissions(
        env.write("bin/docker-credential-stub", script),
        fs::Permissions::from_mode(0o755),
    )
    .unwrap();
    env.oplift(PULL).ok();
}

#[test]
fn registry_auth_file_is_read_and_errors_list_the_searched_paths() {
    let (_registry, env) = registry_requiring_auth();
    let with_file =
        || CliRun::execute(env.command(PULL).env("REGISTRY_AUTH_FILE", "auth.json"), "");
    with_file().refused(&["without credentials", "auth.json", ".docker/config.json"]);
    env.write("auth.json", "{\"auths\": hunter2}");
    let run = with_file();
    assert!(!run.stderr.contains("hunter2"));
    run.refused(&["auth.json", "not a Docker configuration"]);
    env.write("auth.json", format!("\u{feff}{}\r\n", auth_file(env.host())));
    with_file().ok();
}

#[test]
fn credentials_are_not_sent_after_a_redirect_to_storage() {
    let ((registry, env), storage) = (registry_requiring_auth(), MockRegistry::start());
    env.write(".docker/config.json", auth_file(env.host()));
    storage.store().content = registry.store().content.clone();
    let elsewhere = storage.host.clone();
    registry.intercept(move |request, _| match request.header("authorization") {
        "" => Some(reply(401, &[("www-authenticate", "Basic realm=\"r\"")], "")),
        _ => request.is("GET", "/blobs/").then(|| {
            reply(307, &[("location", &format!("http://{elsewhere}{}", request.uri))], "")
        }),
    });
    env.oplift(&format!("{PULL} --cache-dir empty")).ok();
    let requests = &storage.store().requests;
    assert!(
        requests.len() == 2
            && requests.iter().all(|request| request.header("authorization").is_empty())
    );
}

#[test]
fn a_token_is_fetched_for_each_scope() {
    let (registry, env) = registry_requiring_auth();
    env.write(".docker/config.json", auth_file(env.host()));
    let challenge =
        format!("Bearer realm=\"http://{}/token\",service=\"mock-registry\"", registry.host);
    registry.intercept(move |request, _| {
        if request.is("GET", "/token") && request.header("authorization") == basic() {
            let token = if request.uri.query()?.contains("push") { "write" } else { "read" };
            return Some(reply(200, &[], json!({"access_token": token}).to_string()));
        }
        let allowed = request.header("authorization") == "Bearer write"
            || (request.method == "GET" && request.header("authorization") == "Bearer read");
        (!allowed).then(|| reply(401, &[("www-authenticate", &challenge)], ""))
    });
    env.oplift(PULL).ok();
    env.publish(&Widget::new("1.1.0"));
    assert_eq!(
        registry.store().requests.iter().filter(|request| request.is("GET", "/token")).count(),
        2
    );
}

#[test]
fn a_registry_that_answers_strangers_with_404_is_logged_in_to() {
    let (registry, env) = registry_requiring_auth();
    registry.intercept(|request, _| match request.uri.path() {
        _ if request.header("authorization") == basic() => None,
        "/v2/" => Some(reply(401, &[("www-authenticate", "Basic realm=\"r\"")], "")),
        _ => Some(reply(404, &[], "")),
    });
    env.oplift(PULL).refused(&["the registry has no"]);
    env.write(".docker/config.json", auth_file(env.host()));
    env.oplift(PULL).ok();
}

#[test]
fn each_login_that_fits_is_tried() {
    let (_registry, env) = registry_requiring_auth();
    let mut auths =
        json!({format!("{}/widget", env.host()): {"username": "old", "password": "old"}});
    auths[env.host().replace("127", "*")] = json!({"username": "robot", "password": "hunter2"});
    env.write(".docker/config.json", json!({"auths": auths}).to_string());
    env.oplift(PULL).ok();
}

#[test]
fn a_token_that_is_answered_with_400_is_replaced() {
    let (registry, env) = registry_requiring_auth();
    let challenge = format!("Bearer realm=\"http://{}/token\"", registry.host);
    let mut valid = 0;
    registry.intercept(move |request, _| match request.header("authorization") {
        _ if request.uri.path() == "/token" => {
            Some(reply(200, &[], json!({"token": valid.to_string()}).to_string()))
        }
        "" => Some(reply(401, &[("www-authenticate", &challenge)], "")),
        token if token != format!("Bearer {valid}") => Some(reply(400, &[], "")),
        // Only the manifest's token expires, since the blobs are fetched at once.
        _ => {
            valid += usize::from(request.uri.path().contains("/manifests/"));
            None
        }
    });
    env.oplift(&format!("{PULL} --cache-dir empty")).ok();
    assert!(registry.store().requests.iter().filter(|it| it.is("GET", "/token")).count() > 1);
}
