//! Exit codes, streams and completions.

use crate::support::{CliEnv, CliRun, TestEnv, Widget};

#[test]
fn exit_codes_distinguish_usage_errors_refusals_and_outages() {
    let env = CliEnv::new();
    env.oplift("instal x").exits(2, &["install"]);
    env.oplift("install Not_A_Name").exits(2, &["lower-case"]);
    env.oplift("bundle validate typo").refused(&["no directory typo"]);
    env.oplift("install x --version '>=1<2'").refused(&["not a version range"]);
    env.oplift("bundle pull $R/x:1 out --plain-http").exits(3, &["cannot reach the registry"]);
    env.oplift("status").exits(3, &["kubeconfig"]);
    let kubeconfig = "{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: 'http://127.0.0.1:1'}}]}";
    env.write("kubeconfig", kubeconfig);
    env.oplift("status").exits(3, &["cannot reach the cluster at 127.0.0.1:1"]);
}

#[test]
fn a_json_log_ends_with_the_error_as_json() {
    let env = CliEnv::new();
    let mut controller = env.command("controller --log-format json");
    let run = CliRun::execute(controller.env("OPLIFT_LOG", "off"), "");
    let line: serde_json::Value = serde_json::from_str(&run.stderr).unwrap();
    assert_eq!(line["level"], "ERROR");
    run.exits(3, &["cannot use the kubeconfig"]);
}

#[test]
fn text_from_a_bundle_cannot_drive_the_terminal() {
    let env = CliEnv::new();
    env.build(&Widget::new("1.0.0"));
    env.write("widget-1.0.0/manifests/\x1b[2J.yaml", "kind: [");
    let run = env.oplift("bundle validate widget-1.0.0");
    assert!(!run.stderr.contains('\x1b'));
    run.refused(&["\\u{1b}[2J.yaml"]);
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        CliEnv::new()
            .oplift(&format!("completions {shell}"))
            .exits(0, &["render-template", "uninstall"]);
    }
}

#[test]
fn the_controller_accepts_the_global_option_plain_http() {
    CliEnv::new().oplift("controller --plain-http --kubeconfig missing").exits(3, &["missing"]);
}
