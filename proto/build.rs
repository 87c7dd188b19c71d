//! Compiles the API with protox, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use protox::prost_reflect::prost_types::{
    FileDescriptorSet,
    field_descriptor_proto::{Label, Type},
};

/// The fields that gpuinv's programs read and write as bytes, since they have millions of values.
const ENCODED_FIELDS: [(&str, &str); 2] = [("TablePart", "rows"), ("Tick", "values")];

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
    // Few messages have these, and a server holds many backlogs.
    let generator = generator
        .boxed(".gpuinv.v1.AgentMessage.inventory")
        .boxed(".gpuinv.v1.AgentMessage.status");
    let mut descriptors = compiler.file_descriptor_set();
    ENCODED_FIELDS.into_iter().for_each(|field| leave_encoded(&mut descriptors, field));
    let generator = generator.bytes(".gpuinv.v1.TablePart.rows");
    generator.codec_path("crate::codec::LeanCodec").compile_fds(descriptors)?;
    Ok(())
}

/// On the wire, a message or a packed list of numbers is the same as its bytes.
fn leave_encoded(descriptors: &mut FileDescriptorSet, (message, field): (&str, &str)) {
    let messages = descriptors.file.iter_mut().flat_map(|file| &mut file.message_type);
    let fields = messages.filter(|it| it.name() == message).flat_map(|it| &mut it.field);
    for field in fields.filter(|it| it.name() == field) {
        if field.r#type() != Type::Message {
            field.set_label(Label::Optional);
        }
        field.set_type(Type::Bytes);
        field.type_name = None;
    }
}
