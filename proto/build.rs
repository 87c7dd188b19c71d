//! Compiles the API with protox, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use protox::prost_reflect::prost_types::{FileDescriptorSet, field_descriptor_proto::Type};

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
    let mut descriptors = compiler.file_descriptor_set();
    leave_rows_encoded(&mut descriptors);
    let generator = generator.bytes(".gpuinv.v1.TablePart.rows");
    generator.codec_path("crate::codec::LeanCodec").compile_fds(descriptors)?;
    Ok(())
}

/// A message and its bytes are the same on the wire. gpuinv's programs have their own type of value,
/// and go between that and the bytes in one step.
fn leave_rows_encoded(descriptors: &mut FileDescriptorSet) {
    let messages = descriptors.file.iter_mut().flat_map(|file| &mut file.message_type);
    let fields = messages.filter(|it| it.name() == "TablePart").flat_map(|it| &mut it.field);
    for field in fields.filter(|field| field.name() == "rows") {
        field.set_type(Type::Bytes);
        field.type_name = None;
    }
}
