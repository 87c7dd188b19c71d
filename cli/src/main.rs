//! The `gpuinv` program: a gRPC client, and `up`, which embeds a server and an agent.

mod client;
mod commands;
mod picking;
mod render;
mod whereto;

use std::process::ExitCode;

use gpuinv_terminal::program;

fn main() -> ExitCode {
    gpuinv_agent::serve_probe_if_asked();
    let arguments: commands::Arguments = program::arguments();
    let runtime = tokio::runtime::Runtime::new();
    program::finish(runtime.map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(arguments.execute());
        // A read that is stuck in the kernel must not keep the program from ending.
        runtime.shutdown_background();
        result
    }))
}
