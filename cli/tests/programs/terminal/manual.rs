//! Completions and man pages, as bash and man read them.

use std::process::Command;

use gpuinv_drivers::has_program;

use crate::support::{Site, complaint};

const PROGRAMS: [(&str, &str, &str); 3] = [
    ("gpuinv", "top", "--sort"),
    ("gpuinv-agent", "scan", "--topology"),
    ("gpuinv-server", "restore", "--replace"),
];

fn text(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn bash_completes_commands_and_their_flags() {
    let site = Site::new();
    for (program, command, flag) in PROGRAMS {
        let script = site.machine.path(program);
        std::fs::write(&script, text(site.command(program).args(["completions", "bash"]))).unwrap();
        let complete = |words: &[&str]| {
            let steps = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                [[ $(complete -p "$1") =~ -F\ ([^ ]+) ]]
                "${BASH_REMATCH[1]}" "$1" "${@: -1}" "${@: -2:1}"; echo -n "${COMPREPLY[*]}""#;
            text(Command::new("bash").args(["-c", steps]).arg(&script).args(words))
        };
        assert_eq!(complete(&[program, &command[..3]]), command);
        assert_eq!(complete(&[program, command, &flag[..5]]), flag);
        assert_eq!(complete(&[program, "completions", "z"]), "zsh");
    }
}

#[test]
fn man_shows_each_command_with_its_flags_and_examples() {
    if !has_program("man") {
        return;
    }
    let site = Site::new();
    for (program, command, flag) in PROGRAMS {
        text(site.command(program).arg("man").arg(site.machine.path("man/man1")));
        let mut man = Command::new("man");
        man.env("MANPATH", site.machine.path("man")).env("LC_ALL", "C").env("MANWIDTH", "200");
        let page = text(man.args(["--warnings", &format!("{program}-{command}")]));
        let examples = page.split_once("EXAMPLES").unwrap().1;
        assert!(
            page.contains(flag) && examples.contains(&format!("{program} {command}")),
            "{page}"
        );
    }
    assert!(site.machine.path("man/man1/gpuinv-lease-acquire.1").exists());
    assert!(
        complaint(site.run(&["man", "/dev/null/man"]), 2).contains("cannot write to /dev/null/man")
    );
}
