//! Compiles the API with protox, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=gpuinv");
    let mut files = fs::read_dir("gpuinv/v1")?
        .map(|entry| entry.map(|entry| entry.path()))
        .collect::<Result<Vec<_>, _>>()?;
    files.sort();

    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_imports(true).include_source_info(true).open_files(files)?;
    let descriptor = PathBuf::from(env::var("OUT_DIR")?).join("descriptor.binpb");
    fs::write(&descriptor, compiler.encode_file_descriptor_set())?;
    println!("cargo::metadata=descriptor={}", descriptor.display());

    // Sorted maps give equal messages equal bytes, which the inventory's hash relies on.
    let generator = tonic_prost_build::configure().btree_map(".");
    // Few events have a run or a lease, and a server holds many.
    let generator = generator.boxed(".gpuinv.v1.Event.diag_run").boxed(".gpuinv.v1.Event.lease");
    generator.codec_path("crate::codec::LeanCodec").compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
