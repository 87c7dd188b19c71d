//! The `gpuinv-server` program.

fn main() -> std::process::ExitCode {
    gpuinv_server::main()
}
