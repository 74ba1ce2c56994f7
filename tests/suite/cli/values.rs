//! Compares the reading of `--set` and its variants with Helm's own.

use oplift_format::chart::{Typing, merge, set};
use serde_json::{Map, Value, json};
use testbed::Program;

use crate::support::{CliEnv, TestEnv, yaml};

const INFERRED: &[&str] = &[
    r"a.b=x=y,c=,d\.e=x\,y\\,é=ü ,",
    "t=TRUE,f=False,n=Null,y=yes,z=0,o=007,m=-007,p=+5,d=1.5,e=1e3,h=0x1,u=1_0",
    "max=9223372036854775807,over=9223372036854775808",
    r"l={a,1,null,b\}},empty={},m={x}next=1,text=a{b}",
    "l[2].a=1,l[0][1]=x,l[3]={a,b},l[+4]=",
    "file.kept.more=1,file.list[1]=x,file.list[0].a=1,file.text=null",
    "a",
    "a=1,b",
    "a=1,,",
    "a.=1",
    "a={x",
    "a[x]=1",
    "a[-1]=1",
    "a[65537]=1",
    "a[0]b=1",
    "file.text.a=1",
    "file.kept[0]=1",
    "file.list[0][0]=1",
    "a=null,a.b=1",
];

#[test]
#[ignore = "needs Helm"]
fn values_are_set_and_merged_as_helm_does() {
    let env = CliEnv::new();
    let files = [
        json!({"file": {"kept": {"a": 1}, "list": [1, 2], "text": {"b": 1}}}),
        json!({"file": {"kept": {"b": 2}, "list": [3], "text": "x"}}),
    ];
    env.write("chart/Chart.yaml", "{apiVersion: v2, name: echo, version: 0.1.0}");
    env.write("chart/templates/echo.yaml", "values: {{ toJson .Values }}");
    env.write("0.json", files[0].to_string());
    env.write("1.json", files[1].to_string());
    let deep = [30, 31].map(|dots| format!("a{}=1", ".a".repeat(dots)));
    let inferred = INFERRED.iter().copied().chain(deep.iter().map(String::as_str));
    let cases = inferred.map(|expression| ("--set", Typing::Inferred, expression)).chain([
        ("--set-string", Typing::String, "a=1,b={true,null}"),
        ("--set-json", Typing::Json, r#"a= {"b":[1,"x,y"]} ,c=,file.list[1]=true"#),
        ("--set-json", Typing::Json, r#"{"file": {"kept": {"c": 3}}}"#),
        ("--set-json", Typing::Json, "a=text"),
        ("--set-literal", Typing::Literal, r"a\.b,c[1].d={1},e=\f"),
    ]);
    for (flag, typing, expression) in cases {
        let helm = std::process::Command::new(Program::Helm.path().unwrap())
            .args(["template", "chart", "-f", "0.json", "-f", "1.json", flag, expression])
            .current_dir(env.dir())
            .env_clear()
            .env("HOME", env.dir())
            .output()
            .unwrap();
        let printed = || yaml(&String::from_utf8_lossy(&helm.stdout))["values"].take();
        let mut values = Map::new();
        for file in &files {
            merge(&mut values, file.as_object().unwrap().clone());
        }
        let ours = set(&mut values, expression, typing).ok().map(|_| Value::from(values));
        assert_eq!(ours, helm.status.success().then(printed), "{flag} {expression}");
    }
}
