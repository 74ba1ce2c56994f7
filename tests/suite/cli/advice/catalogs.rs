//! The advice of the commands that read a catalog's files.

use super::{advised_command, follow, follow_arguments, replace, told};
use crate::support::{CliEnv, TestEnv, assert_mentions};

const FILE: &str = "index/catalog.yaml";
const PACKAGE: &str = "---\n{schema: olm.package, name: pkg, defaultChannel: stable}\n";
const CHANNEL: &str =
    "---\n{schema: olm.channel, package: pkg, name: stable, entries: [{name: p1}]}\n";

fn bundle(name: &str, version: &str) -> String {
    format!(
        "---\n{{schema: olm.bundle, package: pkg, name: {name}, image: r.example/{name}:1, properties: [{{type: olm.package, value: {{packageName: pkg, version: {version}}}}}]}}\n"
    )
}

#[test]
fn about_the_documents_of_a_catalog() {
    let env = CliEnv::new();
    let (first, second, twin) =
        (bundle("p1", "1.0.0"), bundle("p2", "2.0.0"), bundle("p2", "1.0.0"));
    let both = CHANNEL.replace("{name: p1}", "{name: p1}, {name: p2, replaces: p1}");
    let number = CHANNEL.replace("stable", "4.12");
    let quoted = CHANNEL.replace("stable", "'4.12'");
    let deprecated = |references: &[&str]| {
        let entries = references.iter().map(|it| format!("{{reference: {{{it}}}, message: old}}"));
        let entries = entries.collect::<Vec<_>>().join(", ");
        format!("---\n{{schema: olm.deprecations, package: pkg, entries: [{entries}]}}\n")
    };
    let references = ["schema: olm.package", "schema: olm.bundle, name: p1"];
    let apart = deprecated(&references[..1]) + &deprecated(&references[1..]);
    let merged = deprecated(&references);

    // Each catalog also has the first bundle.
    let rows: [(&[&str], &str, &[&str]); 11] = [
        (&[CHANNEL], "no olm.package document; add one", &[PACKAGE, CHANNEL]),
        (&[PACKAGE, PACKAGE, CHANNEL], "defined twice; remove one", &[PACKAGE, CHANNEL]),
        (&[PACKAGE, CHANNEL, CHANNEL], "defined twice; remove one", &[PACKAGE, CHANNEL]),
        (&[PACKAGE, CHANNEL, &first], "defined twice; remove one", &[PACKAGE, CHANNEL]),
        (&[PACKAGE, &both], "no olm.bundle document; add one", &[PACKAGE, &both, &second]),
        (&[PACKAGE, &both], "or remove the entry", &[PACKAGE, CHANNEL]),
        (&[PACKAGE, CHANNEL, &second], "no channel; add it to one", &[PACKAGE, &both, &second]),
        (&[PACKAGE, CHANNEL, &second], "add it to one, or remove it", &[PACKAGE, CHANNEL]),
        (&[PACKAGE, &both, &twin], "same version as p1; remove one", &[PACKAGE, CHANNEL]),
        (&[PACKAGE, CHANNEL, &number], "put 4.12 in quotes", &[PACKAGE, CHANNEL, &quoted]),
        (&[PACKAGE, CHANNEL, &apart], "merge them", &[PACKAGE, CHANNEL, &merged]),
    ];
    for (wrong, advice, right) in rows {
        env.write(FILE, first.clone() + &wrong.concat());
        follow(&env, "validate index", advice, || {
            env.write(FILE, first.clone() + &right.concat());
        });
    }

    let text = [PACKAGE, CHANNEL, &first, "# café\n"].concat();
    let latin_1: Vec<u8> = text.chars().map(|it| u8::try_from(it).unwrap()).collect();
    env.write(FILE, latin_1);
    follow(&env, "validate index", "save it as UTF-8", || drop(env.write(FILE, &text)));
}

#[test]
fn about_the_arguments_of_opms_commands() {
    let env = CliEnv::new();
    env.write(FILE, [PACKAGE, CHANNEL, &bundle("p1", "1.0.0")].concat());
    env.write(
        "basic.yaml",
        "{schema: olm.template.basic, entries: [{schema: olm.package, name: pkg}]}",
    );
    follow_arguments(
        &env,
        &[
            ("render-template [plain|basic] basic.yaml", "use basic or semver"),
            ("render-template [semver|] basic.yaml", "leave out the type"),
            ("generate dockerfile index -l [team|team=data]", "write it as key=value"),
            ("list packages index --cache-size [big|512Mi]", "write a size such as 512Mi"),
        ],
    );

    let message = told(&env, "graph index --minimum-edge p9", "names them");
    assert_mentions(&env.oplift(advised_command(&message)).ok(), &["p1"]);
    env.oplift("graph index --minimum-edge p1").ok();

    replace(&env, FILE, "pkg", "My_DB");
    follow(&env, "migrate index out", "rename it", || replace(&env, FILE, "My_DB", "pkg"));

    env.write("index/more.yaml", [PACKAGE, CHANNEL].concat());
    let message = told(&env, "list packages index", "lists all errors");
    env.oplift(advised_command(&message))
        .refused(&["package pkg is defined twice", "channel stable of pkg is defined twice"]);
}
