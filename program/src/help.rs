//! A program's help, with its commands in groups. Clap itself has only one list.

use std::fmt::Write;

use clap::{Command, builder::StyledStr};

use super::manual::Manual;

/// A help template. Each group is a heading and its commands, with spaces between them.
pub fn grouped_help(program: Command, groups: &[(&str, &str)]) -> StyledStr {
    let program = Manual::add_to(program);
    let (header, literal) = (program.get_styles().get_header(), program.get_styles().get_literal());
    let width = program.get_subcommands().map(|it| it.get_name().len()).max().unwrap_or(0);
    let mut template = StyledStr::from("{about-with-newline}\n{usage-heading} {usage}\n");
    // Writing to a string cannot fail.
    for (heading, names) in groups {
        let _ = writeln!(template, "\n{header}{heading} commands:{header:#}");
        for command in names.split(' ').filter_map(|name| program.find_subcommand(name)) {
            let (name, about) = (command.get_name(), command.get_about().unwrap_or_default());
            let _ = writeln!(template, "  {literal}{name:width$}{literal:#}  {about}");
        }
    }
    let _ = write!(template, "\n{header}Options:{header:#}\n{{options}}{{after-help}}");
    template
}
