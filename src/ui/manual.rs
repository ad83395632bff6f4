//! `completions` and `man`, generated from the arguments.

use std::io::Write;

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_mangen::Man;

use super::arguments::Arguments;

/// The generators would list the hidden commands too.
pub fn public() -> Command {
    let all = Arguments::command();
    let command = Command::new("midwatch")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"));
    command
        .subcommand_required(true)
        .subcommands(all.get_subcommands().filter(|verb| !verb.is_hide_set()).cloned())
}

pub fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public(), "midwatch", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

/// One page, with a subsection for each command.
pub fn man() -> Result<()> {
    let (mut command, mut page) = (public().disable_help_subcommand(true), Vec::new());
    command.build();
    let whole = Man::new(command.clone());
    whole.render_title(&mut page)?;
    whole.render_name_section(&mut page)?;
    page.extend(
        b".SH SYNOPSIS\n\\fBmidwatch\\fR \\fICOMMAND\\fR [\\fIOPTIONS\\fR]\n.SH COMMANDS\n",
    );
    for verb in command.get_subcommands() {
        let (part, mut sections) =
            (Man::new(verb.clone().mut_arg("help", |help| help.hide(true))), Vec::new());
        part.render_description_section(&mut sections)?;
        part.render_options_section(&mut sections)?;
        writeln!(
            page,
            ".SS {:?}",
            verb.clone().render_usage().to_string().trim_start_matches("Usage: ")
        )?;
        for line in String::from_utf8(sections)?.lines().filter(|line| !line.starts_with(".SH")) {
            writeln!(page, "{line}")?;
        }
    }
    page.extend(b".SH ENVIRONMENT\n.TP\nMIDWATCH_HOME\nThe folder that holds the database, logs and worktrees.\n");
    page.extend(b".SH FILES\n.TP\nmidwatch.yaml\nA project's settings.\n.TP\n~/.config/midwatch/config.yaml\nYour settings for all projects.\n");
    Ok(std::io::stdout().write_all(&page)?)
}
