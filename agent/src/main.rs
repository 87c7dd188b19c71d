//! The `gpuinv-agent` program.

fn main() -> std::process::ExitCode {
    gpuinv_agent::main()
}
