//! The GitHub Action, the GitLab job and the Helm plugin, each run as its host would run it.

use std::{env, path::Path};

use serde_json::Value;
use testbed::{Program, workspace_root};

use super::{NARROW, finding, install, report};
use crate::support::{Chart, CliRun, ClusterEnv, TestEnv, Widget, assert_mentions, items, yaml};

fn run(env: &ClusterEnv, program: &Path, arguments: &[&str], variables: &[(&str, &str)]) -> CliRun {
    let directories = [Path::new(env!("CARGO_BIN_EXE_oplift")), &Program::Helm.path().unwrap()]
        .map(|it| it.parent().unwrap().to_owned());
    let path =
        env::join_paths(directories.into_iter().chain(["/usr/bin".into(), "/bin".into()])).unwrap();
    let mut command = env.cluster.command(program);
    CliRun::execute(
        command
            .args(arguments)
            .env("PATH", path)
            .envs(variables.iter().copied())
            .current_dir(env.dir()),
        "",
    )
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn each_integration_fails_on_a_block_and_passes_once_that_is_accepted() {
    let env = ClusterEnv::without_oplift();
    install(
        &env,
        "widget",
        &Chart::new(&Widget::new("1.0.0").fields(
            "{size: {type: integer}, colour: {type: string}, '<b>|@team': {type: string}}",
        ))
        .templated(),
        "",
    );
    env.patch("widget one", "spec: {'<b>|@team': a}");
    let chart = Chart::new(&Widget::new("2.0.0").fields(NARROW)).templated().write(&env);
    let arguments = format!("widget {chart} -n widget-system");
    let checked = report(&env, &format!("check {arguments}"));
    let id = |it: &Value| format!("{} # known\r\n", it["id"].as_str().unwrap());
    env.write("accepted.txt", items(&checked["findings"]).iter().map(id).collect::<String>());

    let action = yaml(include_str!("../../../../action.yml"));
    let job = yaml(include_str!("../../../../deploy/check/gitlab-ci.yml"));
    let script: Vec<&str> =
        items(&job[".oplift-check"]["script"]).iter().map(|it| it.as_str().unwrap()).collect();
    let plugin = env
        .write("plugin/plugin.yaml", std::fs::read(workspace_root().join("plugin.yaml")).unwrap());
    env.helm(&format!("plugin install {}", plugin.parent().unwrap().display()));

    for (more, code) in [("", 1), (" --accept-file accepted.txt", 0)] {
        let arguments = format!("{arguments}{more}");
        let lines = arguments.replace(' ', "\n") + "\n";
        let variables = [
            ("ARGUMENTS", &*lines),
            ("FAIL_ON", "warn"),
            ("RUNNER_TEMP", "."),
            ("GITHUB_OUTPUT", "output"),
            ("GITHUB_STEP_SUMMARY", "summary"),
        ];
        let step = ["-eo", "pipefail", "-c", action["runs"]["steps"][1]["run"].as_str().unwrap()];
        run(&env, "bash".as_ref(), &step, &variables).exits(code, &[]);
        let page =
            env.read(env.read("output").lines().last().unwrap().strip_prefix("report=").unwrap());
        assert_mentions(
            &page,
            &[
                "spec.\\<b\\>\\|@\u{200b}team would be erased",
                finding(&checked, "erased-field")["id"].as_str().unwrap(),
            ],
        );
        assert!(env.read("summary").ends_with(&page));

        let variables = [("OPLIFT_ARGUMENTS", &*arguments), ("OPLIFT_FAIL_ON", "warn")];
        run(&env, "sh".as_ref(), &["-ec", &script.join("\n")], &variables).exits(code, &[]);
        assert_eq!(env.read("oplift.md"), page);

        let words: Vec<&str> = ["oplift", "check", "--kube-context", "testbed"]
            .into_iter()
            .chain(arguments.split(' '))
            .collect();
        run(&env, &Program::Helm.path().unwrap(), &words, &[]).exits(code, &["1.0.0 → 2.0.0"]);
    }
}
