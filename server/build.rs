//! Compiles the stored messages in `stored/`, which import the API's descriptor from `gpuinv-proto`.

use std::{env, error::Error, fs};

use protox::{
    file::{ChainFileResolver, DescriptorSetFileResolver, GoogleFileResolver, IncludeFileResolver},
    prost_reflect::prost_types::{
        DescriptorProto, FileDescriptorProto,
        field_descriptor_proto::{Label, Type},
    },
};
use tonic_prost_build::Config;

const FILES: [&str; 5] =
    ["series.proto", "ledger.proto", "jobs.proto", "journal.proto", "waiters.proto"];

/// The fields that copies of a message share: the message, the field, and the field's Rust type.
const SHARED_FIELDS: [(&str, &str, &str); 5] = [
    ("Job", "holder", "gpuinv_proto::v1::Holder"),
    ("NodeLive", "status", "gpuinv_proto::v1::NodeStatus"),
    ("OpenBlock", "layout", "Layout"),
    ("OpenBlock", "base", "Cursor"),
    ("OpenBlock", "pages", "Vec<u8>"),
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=stored");
    let api = env::var("DEP_GPUINV_PROTO_DESCRIPTOR")?;
    println!("cargo::rerun-if-changed={api}");

    let mut resolver = ChainFileResolver::new();
    resolver.add(IncludeFileResolver::new("stored".into()));
    resolver.add(DescriptorSetFileResolver::decode(&fs::read(api)?[..])?);
    resolver.add(GoogleFileResolver::new());
    let mut compiler = protox::Compiler::with_file_resolver(resolver);
    compiler.include_imports(true).include_source_info(true).open_files(FILES)?;
    let mut descriptors = compiler.file_descriptor_set();

    let mut config = Config::new();
    config
        .extern_path(".gpuinv.v1", "::gpuinv_proto::v1")
        .btree_map(["."])
        .boxed(".gpuinv.state.NodeLive.name_conflict")
        .boxed(".gpuinv.state.StoredStep.step.status")
        .boxed(".gpuinv.state.Card.last_known")
        .boxed(".gpuinv.state.CardDiag.failed")
        .boxed(".gpuinv.state.CardDiag.slow")
        .type_attribute(".gpuinv.state.Hold", "#[derive(PartialOrd, Ord)]");
    for file in descriptors.file.iter_mut().filter(|file| FILES.contains(&file.name())) {
        require_message_fields(file);
        share_fields(file, &mut config);
    }
    config.compile_fds(descriptors)?;
    Ok(())
}

/// Makes each message field that is not marked `optional` a plain value in Rust, and not an `Option`.
/// The files are not proto2, because its required scalars would be written even when they are zero.
fn require_message_fields(file: &mut FileDescriptorProto) {
    for field in file.message_type.iter_mut().flat_map(|message| &mut message.field) {
        // A field that is marked `optional` is in a oneof of its own.
        let is_plain = field.label() == Label::Optional && field.oneof_index.is_none();
        if is_plain && field.r#type() == Type::Message {
            field.set_label(Label::Required);
        }
    }
}

/// Wraps the [`SHARED_FIELDS`] in `Shared`. prost maps types and not fields, so each gets a placeholder type.
fn share_fields(file: &mut FileDescriptorProto, config: &mut Config) {
    for (message_name, field_name, rust_type) in SHARED_FIELDS {
        let placeholder = format!("Shared_{message_name}_{field_name}");
        let path = format!(".{}.{placeholder}", file.package());
        let message = file.message_type.iter_mut().find(|message| message.name() == message_name);
        let Some(message) = message else { continue };
        for field in message.field.iter_mut().filter(|field| field.name() == field_name) {
            field.type_name = Some(path.clone());
        }
        file.message_type.push(DescriptorProto { name: Some(placeholder), ..Default::default() });
        config.extern_path(path, format!("crate::series::shared::Shared<{rust_type}>"));
    }
}
