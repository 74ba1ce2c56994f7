//! Adds `args` to a container.
//!
//! A `--` either ends a program's flags, as in `-v -- FILE`, or starts the command that a wrapper
//! runs, as in `-g -- PROGRAM`. The two look alike, and the image's entrypoint is not known. So
//! arguments go to the end, unless a flag that they replace shows that they belong before the `--`.

use oplift_api::{
    Check, Config, Finding,
    json::{Edit, items, text},
};
use oplift_format::{bundle::images::CONTAINERS, object::Object};
use serde_json::Value;

pub fn add(arguments: &[String], container: &mut Value) {
    if arguments.is_empty() {
        return;
    }
    let replaced: Vec<&str> = arguments.iter().filter_map(|it| flag_with_value(it)).collect();
    let is_replaced =
        |it: &Value| flag_with_value(text(it)).is_some_and(|it| replaced.contains(&it));
    let list = container.list(&["args"]);
    let end = separator_after_flags(list).filter(|&at| list[..at].iter().any(is_replaced));
    let operands = list.split_off(end.unwrap_or(list.len()));
    list.retain(|existing| !is_replaced(existing));
    list.extend(arguments.iter().map(|argument| argument.as_str().into()).chain(operands));
}

/// The warning for flags that were added after a `--` which may end the program's flags.
pub fn after_separator(config: &Config, workload: &Object) -> Option<Finding> {
    let named = config.containers.iter().map(|container| &container.settings);
    let mut lists = named.chain([&config.every_container]).map(|settings| &settings.args);
    let pod = &workload.body()["spec"]["template"]["spec"];
    let is_doubtful = |added: &Vec<String>| {
        let follows_separator = |container: &Value| {
            let all = items(&container["args"]);
            let start = all.windows(added.len()).rposition(|part| part == &added[..]);
            start.is_some_and(|start| separator_after_flags(&all[..start]).is_some())
        };
        added.iter().any(|it| it.starts_with('-'))
            && CONTAINERS.iter().flat_map(|kind| items(&pod[kind])).any(follows_separator)
    };
    lists.any(is_doubtful).then(|| {
        let message = "the args of spec.config follow its `--`; if the program reads no flags there, set them with spec.config.patches instead";
        Check::Ignored.warn(workload.id(), message).with_detail("--")
    })
}

/// The `--flag` of `--flag=value`.
fn flag_with_value(argument: &str) -> Option<&str> {
    argument.split_once('=').map(|(flag, _)| flag).filter(|flag| flag.starts_with('-'))
}

/// The position of a `--` that has flags before it, and none after it.
fn separator_after_flags(arguments: &[Value]) -> Option<usize> {
    let has_flag = |part: &[Value]| part.iter().any(|it| text(it).starts_with('-'));
    let at = arguments.iter().position(|it| it == "--")?;
    (has_flag(&arguments[..at]) && !has_flag(&arguments[at + 1..])).then_some(at)
}
