//! Recognises a Nagios check, or `diag`, even if its command line does not parse. The usual exit
//! status of a usage error would be read as "critical" or "failed".

use std::ffi::OsString;

use clap::Command;

/// The exit status of a check that could not be made.
pub(crate) const UNKNOWN: u8 = 3;

/// Whether the command is `health --check` or `diag`. `words` begin with the program's name.
pub(crate) fn has_verdict(
    definition: impl FnOnce() -> Command,
    words: impl IntoIterator<Item = OsString>,
) -> bool {
    let words: Vec<_> = words.into_iter().take_while(|word| word != "--").collect();
    let has = |sought: &str| words.iter().any(|word| word == sought);
    // Building the definition takes time, which most commands can save.
    (has("--check") || has("diag"))
        && command_in(&definition(), &words)
            .is_some_and(|command| command == "diag" || command == "health" && has("--check"))
}

/// The first word that names a command, and is not the value of a flag before it.
fn command_in<'a>(program: &Command, words: &'a [OsString]) -> Option<&'a OsString> {
    let takes_value = |word: &OsString| {
        let mut flags = program.get_arguments().filter(|flag| flag.get_action().takes_values());
        flags.any(|flag| flag.get_long().is_some_and(|name| *word == *format!("--{name}")))
    };
    let mut pairs = words.iter().zip(words.iter().skip(1));
    let found = pairs
        .find(|(before, word)| !takes_value(before) && program.find_subcommand(word).is_some());
    found.map(|(_, word)| word)
}
