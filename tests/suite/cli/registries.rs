//! Unusual registry behaviour and image layouts, against a mock registry.

use std::io::Write;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{
    CliEnv, CliRun, TestEnv, Widget, children,
    mock_registry::{MockRegistry, reply},
    relay::{Protocol, Relay, ServerCertificate},
};

const PULL: &str = "bundle pull $R/widget:1.0.0 out --plain-http";
const PUSH: &str = "bundle push widget-1.0.0 $R/other:1.0.0 --plain-http";

fn published() -> (MockRegistry, CliEnv) {
    let registry = MockRegistry::start();
    let env = CliEnv::with_registry(&registry.host);
    env.publish(&Widget::new("1.0.0"));
    (registry, env)
}

fn archive(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, content) in entries {
        let mut header = tar::Header::new_old();
        // The builder itself would refuse a path that leaves the archive.
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, *content).unwrap();
    }
    builder.into_inner().unwrap()
}

fn add_layer(registry: &MockRegistry, image: &str, layer: Vec<u8>) {
    let mut store = registry.store();
    let mut manifest = store.manifest(image);
    manifest["layers"]
        .as_array_mut()
        .unwrap()
        .push(store.add("application/vnd.oci.image.layer.v1.tar", layer));
    store.tag(image, &manifest);
}

#[test]
fn the_last_layer_decides_which_files_are_a_catalogs() {
    let (registry, env) = published();
    env.oplift("catalog add index $R/widget:1.0.0 --plain-http").ok();
    env.oplift("catalog push index $R/index:1 --plain-http").ok();
    let add = |layer| {
        add_layer(&registry, "index:1", layer);
        env.oplift("validate $R/index:1 --plain-http")
    };
    let link = |path: &str, target: &str| {
        let mut builder = tar::Builder::new(Vec::new());
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::Link);
        header.set_size(0);
        builder.append_link(&mut header, path, target).unwrap();
        builder.into_inner().unwrap()
    };
    add(archive(&[
        ("configs/a.md", b"prose"),
        ("configs/b", b"["),
        ("configs/.indexignore", b"b"),
    ]))
    .refused(&["a.md:1: a catalog document needs a `schema`"]);
    add(archive(&[("configs/.indexignore", b"*.md")])).refused(&["b: invalid YAML"]);
    add(archive(&[("configs/.wh.b", b"")])).ok();
    add(archive(&[("configs/list", b"l*\na.md")])).refused(&["list:1: "]);
    add(link("configs/.indexignore", "configs/list")).ok();
    add(link("configs/twin", "configs/widget/catalog.yaml")).refused(&["widget is defined twice"]);
}

#[test]
fn layers_apply_in_order_from_an_index_of_several_platforms() {
    let (registry, env) = published();
    let changes = archive(&[
        ("manifests/.wh.service_widget.yaml", b""),
        ("metadata/note", b"new"),
        ("etc/passwd", b""),
    ]);
    add_layer(
        &registry,
        "widget:1.0.0",
        ruzstd::encoding::compress_to_vec(
            &changes[..],
            ruzstd::encoding::CompressionLevel::Fastest,
        ),
    );
    let mut store = registry.store();
    let manifest = store.manifest("widget:1.0.0");
    let (mut image, mut attestation) = (
        store.tag("widget:arm", &manifest),
        store.add("application/vnd.oci.image.manifest.v1+json", "{}"),
    );
    image["platform"] = json!({"os": "linux", "architecture": "arm64"});
    attestation["platform"] = json!({"os": "unknown", "architecture": "unknown"});
    store.tag("widget:1.0.0", &json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": [attestation, image]}));
    drop(store);
    env.oplift(PULL).ok();
    assert_eq!(env.read("out/metadata/note"), "new");
    assert_eq!(
        (children(&env.dir().join("out")).len(), children(&env.dir().join("out/manifests")).len()),
        (2, 6)
    );
}

#[test]
fn a_layer_that_escapes_or_explodes_is_refused_and_nothing_is_written() {
    let mut bomb = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    bomb.write_all(&archive(&[("manifests/zeros", &vec![0; 65 << 20])])).unwrap();
    for (layer, phrase) in [
        (archive(&[("manifests/../../x", b"")]), "leaves the image"),
        (bomb.finish().unwrap(), "limit of 64 MiB"),
    ] {
        let (registry, env) = published();
        add_layer(&registry, "widget:1.0.0", layer);
        env.oplift(PULL).refused(&[phrase]);
        assert!(!env.dir().join("out").exists() && !env.dir().join("x").exists());
    }
}

#[test]
fn an_oversized_layer_is_refused_without_being_downloaded() {
    let (registry, env) = published();
    let mut manifest = registry.store().manifest("widget:1.0.0");
    manifest["layers"][0]["size"] = (1_u64 << 40).into();
    registry.store().tag("widget:1.0.0", &manifest);
    env.oplift(PULL).refused(&["64 MiB to download"]);
    let layer = manifest["layers"][0]["digest"].as_str().unwrap();
    assert!(!registry.store().requests.iter().any(|request| request.is("GET", layer)));
}

#[test]
fn every_kind_of_content_is_checked_against_its_digest() {
    let parts: [fn(&Value) -> &Value; 2] =
        [|manifest| &manifest["config"], |manifest| &manifest["layers"][0]];
    for part in parts.map(Some).into_iter().chain([None]) {
        let (registry, env) = published();
        let mut store = registry.store();
        let manifest = store.manifest("widget:1.0.0");
        let digest = part.map_or(store.tags["widget:1.0.0"].clone(), |part| {
            part(&manifest)["digest"].as_str().unwrap().into()
        });
        let tampered = [&store.content[&digest][..], b" "].concat();
        store.content.insert(digest.clone(), tampered.into());
        drop(store);
        env.oplift(PULL).refused(&["is corrupt", &digest]);
    }
}

#[test]
fn a_busy_registry_is_retried_unless_retry_after_is_too_long() {
    let (registry, env) = published();
    let mut refusals = vec![reply(503, &[], ""), reply(429, &[("retry-after", "1")], "")];
    registry.intercept(move |_, _| refusals.pop());
    env.oplift(PULL).ok();
    registry.store().requests.clear();
    registry.intercept(|_, _| Some(reply(429, &[("retry-after", "3600")], "")));
    env.oplift(PULL).exits(3, &["429", "try again later"]);
    assert_eq!(registry.store().requests.len(), 1);
}

#[test]
fn a_proxy_is_used_except_for_loopback() {
    let (proxy, env) = published();
    let mut pull = env.command("bundle pull registry.invalid/widget:1.0.0 out --plain-http");
    CliRun::execute(pull.env("HTTP_PROXY", &proxy.host), "").ok();
    let socks = Relay::start(Protocol::Socks, None, &proxy.host);
    let mut pull = env.command("bundle pull registry.invalid/widget:1.0.0 other --plain-http");
    CliRun::execute(pull.env("HTTP_PROXY", format!("socks5h://{}", socks.host)), "").ok();
    // Nothing listens on port 1, so only the proxy could answer.
    let mut pull = env.command("bundle pull 127.0.0.1:1/widget:1.0.0 out --plain-http");
    CliRun::execute(pull.env("HTTP_PROXY", &proxy.host), "").exits(3, &["cannot reach"]);
}

#[test]
fn a_self_signed_registry_needs_its_own_certificate() {
    let (registry, env) = published();
    let [own, other] = [(); 2].map(|()| ServerCertificate::self_signed("127.0.0.1"));
    let relay = Relay::start(Protocol::Direct, Some(&own), &registry.host);
    let pull = format!("bundle pull {}/widget:1.0.0 out --ca-file ca.crt", relay.host);
    env.write("ca.crt", other.authority);
    env.oplift(&pull).exits(3, &["--ca-file"]);
    env.write("ca.crt", own.authority);
    env.oplift(&pull).ok();
}

#[test]
fn a_large_push_works_with_cloud_registry_behaviour() {
    let (registry, env) = published();
    let noise: Vec<u8> =
        (0..(10_u32 << 20) / 32).flat_map(|n| Sha256::digest(n.to_le_bytes())).collect();
    env.write("widget-1.0.0/metadata/noise", &noise);
    registry.intercept(|request, store| match request.method.as_str() {
        "POST" => Some(reply(202, &[("location", "/artifacts-uploads/1")], "")),
        "PATCH" if request.body.len() > 4 << 20 => Some(reply(416, &[], "")),
        "PATCH" => Some(reply(201, &[], "")),
        "PUT" if request.uri.path() == "/artifacts-uploads/1" => {
            Some(reply(201, &[], store.add("", request.body.clone()).to_string()))
        }
        _ => None,
    });
    env.oplift(PUSH).ok();
    env.oplift("bundle pull $R/other:1.0.0 out --plain-http").ok();
    assert!(std::fs::read(env.dir().join("out/metadata/noise")).unwrap() == noise);
}

#[test]
fn an_upload_that_is_accepted_and_dropped_does_not_move_the_tag() {
    let (registry, env) = published();
    env.write("widget-1.0.0/metadata/note", "new");
    registry.intercept(|request, _| request.is("PUT", "/uploads/").then(|| reply(201, &[], "")));
    env.oplift(PUSH).refused(&["did not store it whole"]);
    assert!(!registry.store().tags.contains_key("other:1.0.0"));
}

#[test]
fn a_registry_is_reached_through_a_proxy_that_has_tls() {
    let (registry, env) = published();
    let certificate = ServerCertificate::from_a_ca(&["127.0.0.1", "registry.invalid"]);
    let tunnel = Relay::start(Protocol::HttpProxy, Some(&certificate), &registry.host);
    let proxy = Relay::start(Protocol::Direct, Some(&certificate), &tunnel.host);
    env.write("ca.crt", &certificate.authority);
    let mut pull = env.command("bundle pull registry.invalid/widget:1.0.0 out --ca-file ca.crt");
    CliRun::execute(pull.env("HTTPS_PROXY", format!("https://{}", proxy.host)), "").ok();
    assert!(tunnel.take_requests()[0].starts_with("CONNECT registry.invalid:443"));
}
