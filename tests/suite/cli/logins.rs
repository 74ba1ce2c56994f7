//! Where the command line finds logins, and where it sends them. Field report R12.

use std::{fs, os::unix::fs::PermissionsExt};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::support::{
    Desk, Place, Run, Widget,
    stand_in::{StandIn, reply},
};

const PULL: &str = "bundle validate $R/widget:1.0.0 --plain-http";

fn guarded() -> (StandIn, Desk) {
    let registry = StandIn::start();
    let desk = Desk::beside(&registry.host);
    desk.publish(&Widget::new("1.0.0"));
    registry.set_quirk(|request, _| {
        (request.header("authorization") != basic())
            .then(|| reply(401, &[("www-authenticate", "Basic realm=\"r\"")], ""))
    });
    (registry, desk)
}

fn basic() -> String {
    format!("Basic {}", BASE64_STANDARD.encode("robot:hunter2"))
}

fn auth_file(host: &str) -> String {
    json!({"auths": {host: {"auth": BASE64_STANDARD.encode("robot:hunter2")}}}).to_string()
}

#[test]
fn a_credential_helper_is_asked() {
    let (_registry, desk) = guarded();
    desk.write(".docker/config.json", json!({"credHelpers": {desk.host(): "stub"}}).to_string());
    desk.oplift(PULL).refused(&["docker-credential-stub", "cannot be run"]);
    let script = format!(
        "#!/bin/sh\nread host\n[ \"$1 $host\" = 'get {}' ] && echo '{}'\n",
        desk.host(),
        json!({"Username": "robot", "Secret": "hunter2"})
    );
    fs::set_permissions(
        desk.write("bin/docker-credential-stub", script),
        fs::Permissions::from_mode(0o755),
    )
    .unwrap();
    desk.oplift(PULL).ok();
}

#[test]
fn registry_auth_file_is_read_and_errors_say_where_was_looked() {
    let (_registry, desk) = guarded();
    let with_file = || Run::of(desk.command(PULL).env("REGISTRY_AUTH_FILE", "auth.json"), "");
    with_file().refused(&["without a login", "auth.json", ".docker/config.json"]);
    desk.write("auth.json", "{\"auths\": hunter2}");
    let run = with_file();
    assert!(!run.stderr.contains("hunter2"));
    run.refused(&["auth.json", "not a Docker configuration"]);
    desk.write("auth.json", format!("\u{feff}{}\r\n", auth_file(desk.host())));
    with_file().ok();
}

#[test]
fn a_login_does_not_follow_a_redirect_to_storage() {
    let ((registry, desk), storage) = (guarded(), StandIn::start());
    desk.write(".docker/config.json", auth_file(desk.host()));
    storage.store().content = registry.store().content.clone();
    let elsewhere = storage.host.clone();
    registry.set_quirk(move |request, _| match request.header("authorization") {
        "" => Some(reply(401, &[("www-authenticate", "Basic realm=\"r\"")], "")),
        _ => request.is("GET", "/blobs/").then(|| {
            reply(307, &[("location", &format!("http://{elsewhere}{}", request.uri))], "")
        }),
    });
    desk.oplift(&format!("{PULL} --cache-dir empty")).ok();
    let requests = &storage.store().requests;
    assert!(
        requests.len() == 2
            && requests.iter().all(|request| request.header("authorization").is_empty())
    );
}

#[test]
fn a_token_is_fetched_for_each_scope() {
    let (registry, desk) = guarded();
    desk.write(".docker/config.json", auth_file(desk.host()));
    let challenge = format!("Bearer realm=\"http://{}/token\",service=\"stand-in\"", registry.host);
    registry.set_quirk(move |request, _| {
        if request.is("GET", "/token") && request.header("authorization") == basic() {
            let token = if request.uri.query()?.contains("push") { "write" } else { "read" };
            return Some(reply(200, &[], json!({"access_token": token}).to_string()));
        }
        let allowed = request.header("authorization") == "Bearer write"
            || (request.method == "GET" && request.header("authorization") == "Bearer read");
        (!allowed).then(|| reply(401, &[("www-authenticate", &challenge)], ""))
    });
    desk.oplift(PULL).ok();
    desk.publish(&Widget::new("1.1.0"));
    assert_eq!(
        registry.store().requests.iter().filter(|request| request.is("GET", "/token")).count(),
        2
    );
}
