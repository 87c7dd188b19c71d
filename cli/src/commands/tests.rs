//! The three programs' help.

use clap::Command;

fn programs() -> [Command; 3] {
    [
        gpuinv_program::definition::<super::Arguments>(),
        gpuinv_agent::definition(),
        gpuinv_server::definition(),
    ]
}

/// The words of each example, up to where the shell takes over.
fn examples(command: &Command) -> Vec<Vec<String>> {
    let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let paragraph = help.split("\n\n").find(|paragraph| paragraph.starts_with("Example"));
    let words = |line| {
        let words = shlex::split(line).unwrap().into_iter();
        words.take_while(|word| !["|", "<", ">"].contains(&word.as_str())).collect()
    };
    paragraph.unwrap_or_default().lines().skip(1).map(words).collect()
}

fn check(program: &Command, command: &Command, above: &[&str]) {
    let path = [above, &[command.get_name()]].concat();
    let examples = examples(command);
    let is_its_own = |words: &Vec<String>| words.iter().take(path.len()).eq(&path);
    assert!(examples.iter().any(is_its_own), "{path:?} has no example");
    for words in examples {
        assert_eq!(words[0], program.get_name());
        if let Err(error) = program.clone().try_get_matches_from(&words) {
            panic!("{words:?} does not parse: {error}");
        }
    }
    command.get_subcommands().for_each(|command| check(program, command, &path));
}

#[test]
fn each_command_has_an_example_and_each_example_parses() {
    for program in programs() {
        check(&program, &program, &[]);
    }
}

#[test]
fn the_help_has_each_command_in_one_group() {
    let [mut program, ..] = programs();
    let names = Vec::from_iter(program.get_subcommands().map(|it| it.get_name().to_owned()));
    let help = program.render_help().to_string();
    for name in names {
        let lines = help.lines().filter(|line| line.starts_with(&format!("  {name} ")));
        assert!(matches!(Vec::from_iter(lines)[..], [line] if line.len() <= 100), "{name}");
    }
}
