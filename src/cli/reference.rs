//! Generates the command reference from the same definitions as `--help`.

use clap::{Arg, Command};

pub fn markdown(root: &Command) -> String {
    let mut commands = Vec::new();
    collect(root, "", &mut commands);
    let mut lines = vec![
        "# Commands\n".into(),
        "<!-- Written by `cargo xtask generate`. -->\n".into(),
        "Data goes to standard output, and progress to standard error. opm's `alpha render-template`,".into(),
        "`alpha list` and `alpha render-graph` are accepted as they are.\n".into(),
        format!("{}\n", root.get_after_help().unwrap_or_default()),
        "| Command | Does |\n|---|---|".into(),
    ];
    lines.extend(commands.iter().map(|(name, command)| {
        format!("| [`{name}`](#oplift-{}) | {} |", name.replace(' ', "-"), about(command))
    }));
    lines.push(format!("\n## Global options\n{}", arguments(root)));
    for (name, command) in &commands {
        let usage =
            (*command).clone().bin_name(format!("oplift {name}")).render_usage().to_string();
        let usage = usage.trim_start_matches("Usage: ");
        lines.push(format!(
            "\n## oplift {name}\n\n{}.\n\n```text\n{usage}\n```\n{}",
            about(command),
            arguments(command)
        ));
    }
    lines.join("\n") + "\n"
}

fn collect<'a>(parent: &'a Command, prefix: &str, found: &mut Vec<(String, &'a Command)>) {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        let name = format!("{prefix}{}", command.get_name());
        if command.has_subcommands() {
            collect(command, &format!("{name} "), found);
        } else {
            found.push((name, command));
        }
    }
}

fn about(command: &Command) -> String {
    command.get_about().unwrap_or_default().to_string()
}

fn arguments(command: &Command) -> String {
    let rows = command.get_arguments().filter(|it| !it.is_hide_set()).map(|argument| {
        format!(
            "\n| `{}` | {} |",
            argument_syntax(argument).replace('|', "\\|"),
            argument_help(argument)
        )
    });
    format!("\n| Argument | Meaning |\n|---|---|{}", rows.collect::<String>())
}

fn argument_syntax(argument: &Arg) -> String {
    let long =
        argument.get_long().into_iter().chain(argument.get_visible_aliases().unwrap_or_default());
    let flags: Vec<String> = argument
        .get_short()
        .map(|short| format!("-{short}"))
        .into_iter()
        .chain(long.map(|long| format!("--{long}")))
        .collect();
    let named = argument.get_value_names().and_then(<[_]>::first).map(ToString::to_string);
    let value = if takes_a_value(argument) { named } else { None };
    format!("{} {}", flags.join(", "), value.unwrap_or_default()).trim().into()
}

fn argument_help(argument: &Arg) -> String {
    let mut sentences = vec![argument.get_help().unwrap_or_default().to_string()];
    let choices: Vec<String> = argument
        .get_possible_values()
        .iter()
        .map(|value| format!("`{}`", value.get_name()))
        .collect();
    if takes_a_value(argument) && !choices.is_empty() {
        sentences.push(format!("One of {}", choices.join(", ")));
    }
    if takes_a_value(argument) {
        let defaults = argument.get_default_values().iter();
        sentences.extend(defaults.map(|value| format!("Default: `{}`", value.display())));
    }
    sentences.extend(argument.get_env().map(|name| format!("Environment: `{}`", name.display())));
    sentences.join(". ") + "."
}

/// A switch that may also be given `=false` takes none.
fn takes_a_value(argument: &Arg) -> bool {
    argument.get_action().takes_values() && !argument.is_require_equals_set()
}
