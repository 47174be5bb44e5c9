//! Generates the end of `docs/commands.md` from the command line's definition, and checks it for drift.

use std::fmt::Write;

use clap::{Arg, CommandFactory};

use super::Cli;
use crate::generated::assert_end_current;

const OPENING: &str = "\
This section is generated from the command line by `LEVEE_UPDATE=1 cargo test --workspace --lib cli::reference`.
A flag wins over its variable.
";

fn reference() -> Result<String, std::fmt::Error> {
    let mut levee = Cli::command().disable_help_subcommand(true);
    levee.build();
    let (mut page, mut has_listed_cluster_flags) = (OPENING.to_owned(), false);
    for command in levee.get_subcommands_mut().filter(|command| !command.is_hide_set()) {
        let usage = command.render_usage().to_string().replace("Usage: ", "");
        let about = command.get_long_about().or(command.get_about()).unwrap().to_string();
        let about = about.split("\n\n").map(|text| format!("{}.", text.trim_end_matches('.')));
        writeln!(page, "\n### levee {}\n\n{}", command.get_name(), Vec::from_iter(about).join(" "))?;
        writeln!(page, "\n```\n{usage}\n```")?;
        let arguments = || command.get_arguments().filter(|arg| !arg.is_hide_set() && arg.get_id() != "help");
        let mut headings = vec![None];
        for heading in arguments().map(Arg::get_help_heading) {
            if !headings.contains(&heading) {
                headings.push(heading);
            }
        }
        for heading in headings {
            if heading == Some("Cluster")
                && std::mem::replace(&mut has_listed_cluster_flags, command.get_name() != "run")
            {
                writeln!(page, "\nIt takes the same flags for the cluster as `levee status`.")?;
                continue;
            }
            let rows: String = arguments().filter(|arg| arg.get_help_heading() == heading).map(row).collect();
            let heading = heading.unwrap_or("Argument");
            if !rows.is_empty() {
                write!(page, "\n| {heading} | Variable | Default | Meaning |\n|---|---|---|---|\n{rows}")?;
            }
        }
    }
    Ok(page)
}

fn row(arg: &Arg) -> String {
    let code = |texts: Vec<String>| Vec::from_iter(texts.iter().map(|text| format!("`{text}`"))).join(", ");
    let short = arg.get_short().map(|short| format!("-{short}"));
    let names = code(short.into_iter().chain([arg.to_string()]).collect());
    let variable = code(arg.get_env().iter().map(|name| name.display().to_string()).collect());
    let help = arg.get_help().unwrap_or_else(|| panic!("{arg} has no help")).to_string();
    let (mut meaning, mut default) = (help.clone(), String::new());
    if let Some((before, described)) = help.strip_suffix(']').and_then(|help| help.split_once(" [default: "))
    {
        (meaning, default) = (before.to_owned(), described.to_owned());
    } else if arg.get_action().takes_values() {
        default = code(arg.get_default_values().iter().map(|value| value.display().to_string()).collect());
    }
    let values: Vec<_> = arg.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
    if !values.is_empty() {
        meaning = format!("{meaning} ({})", code(values));
    }
    format!("| {} |\n", [names, variable, default, meaning].map(|text| text.replace('|', "\\|")).join(" | "))
}

#[test]
fn the_reference_in_the_docs_is_current() {
    assert_end_current("docs/commands.md", "## Every flag", &reference().unwrap());
}
