//! The dashboard's account of the API's messages, against the API.

use gpuinv_proto::DESCRIPTOR;
use prost::Message;
use prost_types::{
    FieldDescriptorProto, FileDescriptorSet,
    field_descriptor_proto::{Label, Type},
};
use serde_json::{Value, json};

use super::browser::Browser;
use crate::support::Site;

/// Each enumeration as its names, and each message as its fields' shapes.
const DESCRIBE: &str = "import('./dashboard/api/messages.js').then(all => {
    const each = (object, change) =>
        Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value)]));
    const shape = field => [field.number, field.type.wireType, field.repeated ?? false];
    return each(all, type => type.names ?? each(type.fields, shape));
})";

fn shape(field: &FieldDescriptorProto) -> Value {
    let wire_type = match field.r#type() {
        Type::Double | Type::Fixed64 => 1,
        Type::String | Type::Message => 2,
        _ => 0,
    };
    json!([field.number(), wire_type, field.label() == Label::Repeated])
}

#[test]
fn names_numbers_and_types_are_those_of_the_api() {
    let Some(mut browser) = Browser::start() else { return };
    let site = Site::with_server(None);
    browser.open_as_reader(&site, "");
    browser.sees("main", "No node has reported a GPU yet");
    let described = browser.evaluate(DESCRIBE);
    assert_eq!(described["Selection"]["filter"], json!([2, 2, false]));

    let files = FileDescriptorSet::decode(DESCRIPTOR).unwrap().file;
    for (name, own) in described.as_object().unwrap() {
        if let Some(names) = own.as_array() {
            let mut all = files.iter().flat_map(|file| &file.enum_type);
            let values = &all.find(|it| it.name() == name).expect(name).value;
            let prefix = values[0].name().trim_end_matches("UNSPECIFIED");
            assert_eq!(names.len() + 1, values.len(), "{name}");
            for value in &values[1..] {
                let wanted = value.name().trim_start_matches(prefix).to_lowercase();
                assert_eq!(names[value.number() as usize - 1], wanted);
            }
        } else {
            let mut all = files.iter().flat_map(|file| &file.message_type);
            let fields = &all.find(|it| it.name() == name).expect(name).field;
            for (field, own) in own.as_object().unwrap() {
                let real = fields.iter().find(|it| it.name() == field).map(shape);
                assert_eq!(Some(own), real.as_ref(), "{name}.{field}");
            }
        }
    }
}
