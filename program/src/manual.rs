//! The `completions` and `man` commands that every program has, made from its own definition.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context;
use clap::{ArgMatches, Command, FromArgMatches, Subcommand};
use clap_complete::Shell;
use clap_mangen::{
    Man,
    roff::{Roff, roman},
};

use gpuinv_terminal::print;

#[derive(Subcommand)]
pub(super) enum Manual {
    /// Print the script that makes a shell complete this program's commands and flags
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: Shell,
    },
    /// Write the man pages of this program and of each of its commands
    Man {
        /// The folder to write into
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

impl Manual {
    pub(super) fn add_to(program: Command) -> Command {
        let name = program.get_name().to_owned();
        // The derived code numbers its commands from 0, which would mix them among the program's.
        let ours = Self::augment_subcommands(Command::new("manual"));
        let with_example = |command: &Command| {
            let example = match command.get_name() {
                "man" => "man ~/.local/share/man/man1".to_owned(),
                _ => {
                    format!("completions bash > ~/.local/share/bash-completion/completions/{name}")
                }
            };
            command.clone().display_order(900).after_help(format!("Example:\n  {name} {example}"))
        };
        program.subcommands(ours.get_subcommands().map(with_example))
    }

    pub(super) fn asked_in(matches: &ArgMatches) -> Option<Self> {
        Self::from_arg_matches(matches).ok()
    }

    pub(super) fn execute(self, mut program: Command) -> anyhow::Result<()> {
        let name = program.get_name().to_owned();
        match self {
            Self::Completions { shell } => {
                // The generator panics if it cannot write.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut program, &name, &mut script);
                // For bash it spells a hyphen in the program's name in two ways, which then never match.
                let (wrong, right) = (name.replace('-', "__subcmd__"), name.replace('-', "__"));
                Ok(print(&String::from_utf8(script)?.replace(&wrong, &right))?)
            }
            Self::Man { folder } => {
                let source = format!("{name} {}", program.get_version().unwrap_or_default());
                let mut program = program.disable_help_subcommand(true);
                program.build();
                fs::create_dir_all(&folder)
                    .and_then(|()| write_pages(&program, &source, &folder))
                    .with_context(|| format!("cannot write to {}", folder.display()))
            }
        }
    }
}

fn write_pages(command: &Command, source: &str, folder: &Path) -> std::io::Result<()> {
    // The library would put the examples under the heading EXTRA, and run their lines together.
    let man = Man::new(command.clone().after_help(None)).source(source).manual("gpuinv manual");
    let mut page = Vec::new();
    man.render(&mut page)?;
    let after_help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    page.extend(notes(&after_help).as_bytes());
    fs::write(folder.join(man.get_filename()), page)?;
    command.get_subcommands().try_for_each(|command| write_pages(command, source, folder))
}

/// What follows the flags in `--help`: a paragraph of examples, and perhaps others.
fn notes(after_help: &str) -> String {
    let mut roff = Roff::new();
    for paragraph in after_help.split_terminator("\n\n") {
        if paragraph.starts_with("Example") {
            roff.control("SH", ["EXAMPLES"]).control("nf", []);
            for example in paragraph.lines().skip(1) {
                roff.text([roman(example.trim())]);
            }
            roff.control("fi", []);
        } else {
            roff.control("SH", ["NOTES"]).text([roman(paragraph)]);
        }
    }
    roff.render()
}
