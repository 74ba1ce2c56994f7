//! `catalog mirror`.

use std::fs;

use serde_json::{Value, json};
use testbed::{Program, Registry, Signature, Signer, image::Image, process::Run as _};

use crate::support::{
    CliEnv, TestEnv, Widget, assert_mentions, items,
    mock_registry::{MockRegistry, Store, reply},
    yaml,
};

const IMAGE: &str = "application/vnd.oci.image.manifest.v1+json";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";

/// Publishes `$R/index:v1`, in which each widget runs `$R/operator:1` and is told of `related`.
fn publish_catalog(env: &CliEnv, versions: &[&str], related: &str) -> String {
    for version in versions {
        let mut widget = Widget::new(version).running(&format!("{}/operator:1", env.host()));
        widget.deployment["spec"]["template"]["spec"]["containers"][0]["env"] =
            json!([{"name": "RELATED_IMAGE_DB", "value": related}]);
        env.oplift(&format!("catalog add index {} --plain-http", env.publish(&widget))).ok();
    }
    env.oplift("catalog push index $R/index:v1 --plain-http").ok().trim().into()
}

/// Stores an image of one layer, and returns the descriptors of both.
fn store_image(store: &mut Store, name: &str, layer: Vec<u8>) -> [Value; 2] {
    let config = store.add("config", "{}");
    let layer = store.add("layer", layer);
    let manifest =
        json!({"schemaVersion": 2, "mediaType": IMAGE, "config": config, "layers": [layer]});
    [store.tag(name, &manifest), layer]
}

fn digest_for(descriptor: &Value) -> String {
    descriptor["digest"].as_str().unwrap().into()
}

#[test]
fn an_interrupted_copy_resumes_within_the_layer_and_fetches_nothing_twice() {
    let registry = MockRegistry::start();
    let env = CliEnv::with_registry(&registry.host);
    let content: Vec<u8> = (0..=250).cycle().take(300_000).collect();
    let layer = digest_for(&store_image(&mut registry.store(), "operator:1", content.clone())[1]);
    publish_catalog(&env, &["1.0.0"], "");
    let mirror = "catalog mirror $R/index:v1 mirror.tar --plain-http --jobs 1";
    let asked = || -> Vec<String> {
        let requests = std::mem::take(&mut registry.store().requests).into_iter();
        requests.filter(|r| r.is("GET", &layer)).map(|r| r.header("range").into()).collect()
    };

    env.oplift(&format!("{mirror} --dry-run")).exits(0, &["292.9 KiB", "/operator:1"]);
    assert!(asked().is_empty() && !env.dir().join("mirror.tar.partial").exists());

    let wanted = layer.clone();
    let rest = content[1000..].to_vec();
    let mut answers = [
        reply(200, &[], content[..1000].to_vec()),
        reply(503, &[("retry-after", "3600")], ""),
        reply(206, &[], rest),
    ]
    .into_iter();
    registry.intercept(move |request, _| request.is("GET", &wanted).then(|| answers.next())?);
    env.oplift(mirror).exits(3, &["run the same command again"]);
    assert!(!env.dir().join("mirror.tar").exists());
    env.oplift("catalog mirror ./mirror.tar.partial ./copy").refused(&["interrupted"]);
    env.oplift(mirror).ok();
    assert_eq!(asked(), ["", "bytes=1000-", "bytes=1000-"]);

    let archive = fs::read(env.dir().join("mirror.tar")).unwrap();
    env.oplift(mirror).exits(0, &["lacks 0 blobs"]);
    assert!(asked().is_empty() && fs::read(env.dir().join("mirror.tar")).unwrap() == archive);
    env.oplift("catalog mirror mirror.tar ./copy").ok();
    let file = format!("copy/blobs/{}", layer.replace(':', "/"));
    assert!(fs::read(env.dir().join(&file)).unwrap() == content);

    // Corruption is detected in any blob, and a second run repairs it.
    env.write(&file, vec![0; content.len()]);
    env.oplift("catalog mirror ./copy ./other").refused(&[&layer, "damaged"]);
    env.oplift("catalog mirror mirror.tar ./copy").exits(0, &["lacks 1 blob "]);
    env.write("short.tar", &archive[..archive.len() / 2]);
    env.oplift("catalog mirror short.tar ./other --dry-run").refused(&["short.tar", "cut short"]);
    registry.store().content.insert(layer.clone(), vec![0; content.len()].into());
    env.oplift("catalog mirror $R/index:v1 ./other --plain-http").refused(&["is corrupt", &layer]);
}

#[test]
fn what_cannot_be_mirrored_is_refused_before_anything_is_written() {
    let registry = MockRegistry::start();
    let env = CliEnv::with_registry(&registry.host);
    publish_catalog(&env, &["1.0.0", "1.0.1"], &format!("{}/gone:1", registry.host));
    let mirror =
        |rest: &str| env.oplift(&format!("catalog mirror $R/index:v1 {rest} --plain-http"));
    mirror("./out").refused(&["2 related images", "/gone:1", "/operator:1", "--skip-image"]);
    mirror("./out -p widget@2 --dry-run").refused(&["choose from: 1.0.1, 1.0.0"]);
    mirror("./out -p widget@two").exits(2, &["not a version range"]);
    mirror("./index").refused(&["not empty"]);
    mirror("./out.tar.gz").refused(&["not compressed"]);
    env.oplift("catalog mirror index ./out").refused(&["not a mirror", "catalog push"]);
    mirror("./out --key index/widget/catalog.yaml").refused(&["catalog.yaml is not an ECDSA"]);
    for destination in ["out", "http://$R/copy", "$R/copy:latest"] {
        mirror(destination).refused(&["neither a registry nor a path"]);
    }
    assert!(!env.dir().join("out").exists());

    mirror("./out --skip-image $R/").exits(0, &["leaving out"]);
    env.oplift("catalog mirror ./out ./part -p widget").refused(&["copied as it is"]);
    env.oplift("catalog push index $R/other --plain-http").ok();
    env.oplift("catalog mirror $R/other ./out --skip-image $R/ --plain-http")
        .refused(&["it is a mirror of", "/index:v1"]);
    env.write("notes.tar", "Not an archive.");
    mirror("notes.tar").refused(&["notes.tar", "tar archive"]);
    assert_eq!(env.read("notes.tar"), "Not an archive.");
}

/// The testbed's registries lack the referrers API, so cosign's work is moved behind one.
#[test]
#[ignore = "needs a registry"]
fn a_signature_is_found_on_a_later_page_of_the_referrers_api() {
    let registry = MockRegistry::start();
    let tools = Registry::start().unwrap();
    let env = CliEnv::with_registry(&registry.host);
    let [unrelated, _] = store_image(&mut registry.store(), "operator:1", vec![1]);
    let catalog = publish_catalog(&env, &["1.0.0"], "");
    let signer = Signer::new(&tools).unwrap();
    env.write("cosign.pub", signer.public_key().unwrap());
    signer.sign(&tools, &catalog, Signature::Bundle).unwrap();
    let tag = format!("index:sha256-{}", catalog.rsplit(':').next().unwrap());
    let signatures = registry.store().manifest(&tag).to_string();
    registry.store().tags.remove(&tag);
    let mirror = "catalog mirror $R/index:v1 ./out --key cosign.pub --plain-http";
    env.oplift(mirror).refused(&["it has no signature"]);

    let first =
        json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": [unrelated]}).to_string();
    registry.intercept(move |request, _| {
        request.is("GET", "/index/referrers/").then(|| match request.uri.query() {
            None => reply(200, &[("link", "<?page=2>; rel=\"next\"")], first.clone()),
            Some(_) => reply(200, &[], signatures.clone()),
        })
    });
    env.oplift(mirror).exits(0, &[&tag]);
}

#[test]
#[ignore = "needs a registry"]
fn digests_platforms_and_signatures_arrive_and_a_filter_says_what_it_does_to_trust() {
    let [outside, inside] = [(); 2].map(|()| Registry::start().unwrap());
    let env = CliEnv::with_registry(outside.host());
    let crane = |line: &str| outside.run_crane(&line.split(' ').collect::<Vec<_>>()).unwrap();
    let [one, other] = ["one", "other"].map(|name| {
        outside
            .push(&Image::from_binary(&env.write(name, name)).unwrap(), &format!("operator:{name}"))
            .unwrap()
    });
    let operator =
        crane(&format!("index append -m {one} -m {other} -t {}/operator:1", outside.host()));
    let database =
        outside.push(&Image::from_binary(&env.write("db", "db")).unwrap(), "db:16").unwrap();
    let catalog = publish_catalog(&env, &["1.0.0", "1.1.0", "1.2.0"], &database);
    let [publisher, own] = [(); 2].map(|()| Signer::new(&outside).unwrap());
    env.write("publisher.pub", publisher.public_key().unwrap().replace('\n', "\r\n"));
    env.write("own.pub", own.public_key().unwrap());
    publisher.sign(&outside, &catalog, Signature::Tag).unwrap();
    publisher.sign(&outside, &one, Signature::Bundle).unwrap();

    let to = format!("{}/copy/{}", inside.host(), outside.host().replace(':', "-"));
    let moved = |image: &str| image.replace(outside.host(), &to);
    let mirror = |source: &str, options: &str| {
        env.oplift(&format!(
            "catalog mirror {source} {}/copy --plain-http {options}",
            inside.host()
        ))
    };
    mirror("$R/index:v1", "--key own.pub").refused(&["none of the public keys"]);
    let planned = mirror("$R/index:v1", "-p widget@>=1.1 --dry-run -o json").json();
    let count = |role: &str| items(&planned).iter().filter(|row| row["role"] == role).count();
    assert_eq!(["bundle", "related", "attachment", "filteredCatalog"].map(count), [2, 2, 1, 1]);
    assert_eq!(crane(&format!("catalog {}", inside.host())), "");

    let printed = mirror("$R/index:v1", "-p widget@>=1.1 --key publisher.pub");
    assert_mentions(
        &printed.stderr,
        &[&format!("cosign sign --key cosign.key {to}/index@"), "--keep-catalog"],
    );
    let (_, unsigned) = printed.stderr.split_once("cosign.key ").unwrap();
    let verify =
        format!("catalog mirror {to}/index:v1 ./verified --key own.pub --plain-http --dry-run");
    env.oplift(&verify).refused(&["is not trusted"]);
    own.sign(&inside, unsigned.split('`').next().unwrap(), Signature::Tag).unwrap();
    env.oplift(&verify).ok();
    let spec = json!({
        "image": format!("{to}/index:v1"), "plainHTTP": true, "priority": 0,
        "mirrors": [{"from": outside.host(), "to": to}],
        "verify": {"publicKeys": [publisher.public_key().unwrap()]},
    });
    assert_eq!(yaml(&printed.ok())["spec"], spec);
    env.oplift(&format!("validate {to}/index:v1 --plain-http")).ok();
    assert_eq!(
        items(&env.oplift(&format!("list bundles {to}/index:v1 --plain-http -o json")).json())
            .len(),
        2
    );
    for image in [&operator, &one, &other, &database] {
        assert_mentions(&crane(&format!("validate --remote {}", moved(image))), &["PASS"]);
    }
    publisher.verify(&inside, &moved(&one), Signature::Bundle).unwrap();

    // Through a directory and an archive, which another tool can read.
    env.oplift("catalog mirror $R/index:v1 ./out -p widget@>=1.1 --keep-catalog --plain-http").ok();
    env.oplift("catalog mirror ./out out.tar").ok();
    let archived =
        format!("oci-archive:{}/out.tar:{}/operator:1", env.dir().display(), outside.host());
    let mut skopeo = outside.command(Program::Skopeo.path().unwrap());
    assert_mentions(
        &skopeo.args(["inspect", "--raw", &archived]).read().unwrap(),
        &[&one[one.len() - 64..]],
    );
    mirror("out.tar", "").ok();
    assert!(catalog.ends_with(&crane(&format!("digest {to}/index:v1"))));

    // Signatures that were added on either side since are all there after the next run.
    own.sign(&inside, &moved(&catalog), Signature::Tag).unwrap();
    mirror("out.tar", "").exits(0, &["lacks 0 blobs"]);
    let successor = Signer::new(&outside).unwrap();
    successor.sign(&outside, &catalog, Signature::Tag).unwrap();
    mirror("$R/index:v1", "").ok();
    for signer in [publisher, own, successor] {
        signer.verify(&inside, &moved(&catalog), Signature::Tag).unwrap();
    }
}
