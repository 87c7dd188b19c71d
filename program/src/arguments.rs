//! Reading the command line.

use std::{env, process, sync::atomic::Ordering::Relaxed};

use clap::{Arg, ArgMatches, Command, Parser, ValueHint, error::ErrorKind};
use gpuinv_terminal::Format;

use super::{
    exit::{ERRORS_ARE_JSON, FAILED, print_error, report},
    manual::Manual,
};

/// A program's own commands and flags, and the commands that all programs have.
pub fn definition<A: Parser>() -> Command {
    with_hints(Manual::add_to(A::command()))
}

/// Shells offer file names for any value of which they are told nothing. Clap hints at paths itself.
fn with_hints(command: Command) -> Command {
    let hint = |argument: Arg| {
        let is_value = argument.get_action().takes_values() && !argument.is_trailing_var_arg_set();
        match is_value && argument.get_value_hint() == ValueHint::Unknown {
            true => argument.value_hint(ValueHint::Other),
            false => argument,
        }
    };
    command.mut_args(hint).mut_subcommands(with_hints)
}

/// Parses the command line, or exits with help, a manual, or one line that says what is wrong.
pub fn arguments<A: Parser>() -> A {
    arguments_or_exit(FAILED)
}

/// As [`arguments`], with another exit status for a mistake.
pub fn arguments_or_exit<A: Parser>(status: u8) -> A {
    let parsed = definition::<A>().try_get_matches().and_then(|matches| {
        if let Some(manual) = Manual::asked_in(&matches) {
            process::exit(manual.execute(definition::<A>()).map_or_else(report, |()| 0).into());
        }
        ERRORS_ARE_JSON.store(asks_for_json(&matches), Relaxed);
        A::from_arg_matches(&matches)
    });
    parsed.unwrap_or_else(|error| {
        if !error.use_stderr()
            || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
        {
            error.exit();
        }
        let words = env::args_os().map(|word| word.to_string_lossy().into_owned());
        ERRORS_ARE_JSON.store(seems_to_ask_for_json(words), Relaxed);
        print_error(one_line(&error.to_string()).trim_start_matches("error: "), 1);
        process::exit(status.into())
    })
}

fn asks_for_json(matches: &ArgMatches) -> bool {
    matches!(matches.try_get_one("format"), Ok(Some(Format::Json | Format::Jsonl)))
        || matches.subcommand().is_some_and(|(_, matches)| asks_for_json(matches))
}

/// For a command line that does not parse. Clap stops at the mistake, which may come before the flag.
fn seems_to_ask_for_json(words: impl Iterator<Item = String>) -> bool {
    let words = Vec::from_iter(words.take_while(|word| word != "--"));
    words.iter().enumerate().any(|(at, word)| {
        let format = match word.strip_prefix("--output").or(word.strip_prefix("-o")) {
            Some("") => words.get(at + 1).map(String::as_str),
            attached => attached.map(|format| format.trim_start_matches('=')),
        };
        format.is_some_and(|format| ["json", "jsonl"].contains(&format.to_lowercase().as_str()))
    })
}

/// Clap's cause and tips, without its usage text.
fn one_line(message: &str) -> String {
    let paragraphs = message
        .split("\n\n")
        .filter(|paragraph| !paragraph.starts_with("Usage:") && !paragraph.starts_with("For more"))
        .map(|paragraph| paragraph.split_whitespace().collect::<Vec<_>>().join(" "))
        .map(|paragraph| paragraph.trim_start_matches("tip: ").to_owned());
    paragraphs.chain(["see --help".to_owned()]).collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Parser)]
    struct Flags {
        #[arg(long)]
        listen: Option<String>,
        #[arg(long)]
        file: Option<std::path::PathBuf>,
    }

    #[test]
    fn only_a_path_is_completed_with_file_names() {
        let hints = Vec::from_iter(definition::<Flags>().get_arguments().map(Arg::get_value_hint));
        assert_eq!(hints, [ValueHint::Other, ValueHint::AnyPath]);
    }

    #[test]
    fn a_wrong_flag_gets_one_line_with_the_remedy() {
        let error = Flags::try_parse_from(["program", "--listn"]).unwrap_err();
        assert_eq!(
            one_line(&error.to_string()),
            "error: unexpected argument '--listn' found; a similar argument exists: '--listen'; see --help"
        );
    }
}
