//! The `gpuinv-server` program.

/// The C library keeps much of what a burst of reconnecting agents has freed.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    gpuinv_server::main()
}
