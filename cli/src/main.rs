//! The `gpuinv` program: a gRPC client, and `up`, which embeds a server and an agent.

mod asset_file;
mod commands;
mod details;
mod diagnosis;
mod jobs;
mod leasing;
mod nagios;
mod netbox;
mod overview;
mod render;
mod selector_args;
mod top;
mod user;

use std::process::ExitCode;

use commands::Arguments;
use gpuinv_program::Workload;

/// A long answer is millions of small values, and `up` holds a server.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    gpuinv_agent::serve_probe_if_asked();
    Workload::supervise_if_asked();
    let has_verdict =
        nagios::has_verdict(gpuinv_program::definition::<Arguments>, std::env::args_os());
    let arguments: Arguments = gpuinv_program::arguments_or_exit(if has_verdict {
        nagios::UNKNOWN
    } else {
        gpuinv_program::FAILED
    });
    let runtime = tokio::runtime::Runtime::new();
    gpuinv_program::finish(runtime.map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(arguments.execute());
        // A read that is stuck in the kernel must not keep the program from ending.
        runtime.shutdown_background();
        result
    }))
}
