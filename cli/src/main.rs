//! The `gpuinv` program: a gRPC client, and `up`, which embeds a server and an agent.

mod client;
mod commands;
mod gathering;
mod picking;
mod render;
mod top;
mod whereto;

use std::process::ExitCode;

use gpuinv_terminal::program;

fn main() -> ExitCode {
    gpuinv_agent::serve_probe_if_asked();
    // Nagios would take the usual status of a mistake for "critical".
    let for_nagios =
        ["health", "--check"].iter().all(|word| std::env::args_os().any(|given| given == *word));
    let arguments: commands::Arguments =
        program::arguments_or_exit(if for_nagios { commands::NAGIOS_UNKNOWN } else { 2 });
    let runtime = tokio::runtime::Runtime::new();
    program::finish(runtime.map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(arguments.execute());
        // A read that is stuck in the kernel must not keep the program from ending.
        runtime.shutdown_background();
        result
    }))
}
