//! Writes a plan to NetBox.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::bail;
use gpuinv_model::text::counted;
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Api, TAG,
    model::{Model, slug},
    plan::{BayKey, Fields, Plan, key_of},
    records::{BAYS, MANUFACTURERS, MODULE_TYPES, MODULES, Records, TAGS, has_our_tag},
};

pub(crate) async fn apply(api: &Api, records: &Records, plan: &Plan) -> anyhow::Result<()> {
    if !plan.new_bays.is_empty() && !has_our_tag(&records.tags) {
        let description = "Made and kept current by gpuinv sync netbox";
        api.create(TAGS, &[json!({"name": TAG, "slug": TAG, "description": description})]).await?;
    }
    let written = plan.updates.iter().map(|(_, fields)| fields).chain(&plan.new_modules);
    let models = written.filter_map(|fields| fields.model.as_ref()).collect();
    let types = module_types(api, records, models).await?;

    let tags = json!([{"slug": TAG}]);
    let new_bay = |(device, name): &BayKey| json!({"device": device, "name": name, "tags": tags});
    let made = api.create(BAYS, &Vec::from_iter(plan.new_bays.iter().map(new_bay))).await?;
    let mut bays: HashMap<_, _> = records.bays.iter().map(|bay| (key_of(bay), bay.id)).collect();
    bays.extend(plan.new_bays.iter().cloned().zip(made));

    let module = |fields: &Fields, mut object: Value| {
        let values = [
            ("device", json!(fields.bay.as_ref().map(|(device, _)| device))),
            ("module_bay", json!(fields.bay.as_ref().map(|bay| bays[bay]))),
            ("module_type", json!(fields.model.as_ref().map(|model| types[model]))),
            ("status", json!(fields.status)),
            ("serial", json!(fields.serial)),
            ("description", json!(fields.description)),
        ];
        for (name, value) in values.into_iter().filter(|(_, value)| !value.is_null()) {
            object[name] = value;
        }
        object
    };
    // One module that NetBox refuses must not hold up the others for ever.
    let mut refused = Vec::new();
    for writes in [&plan.removals, &plan.updates] {
        let objects = writes.iter().map(|(id, fields)| module(fields, json!({"id": id})));
        for (at, why) in api.write_valid(Method::PATCH, MODULES, &Vec::from_iter(objects)).await? {
            let old = records.modules.iter().find(|module| module.id == writes[at].0);
            refused.push((old.map(|module| &module.serial), why));
        }
    }
    // A type's ports would clash in name between the GPUs of a device.
    let blank = json!({"tags": tags, "replicate_components": false});
    let objects = plan.new_modules.iter().map(|fields| module(fields, blank.clone()));
    for (at, why) in api.write_valid(Method::POST, MODULES, &Vec::from_iter(objects)).await? {
        refused.push((plan.new_modules[at].serial.as_ref(), why));
    }
    // A bay that is not empty after all would take its module with it.
    if let Some((serial, why)) = refused.first() {
        let (count, serial) = (counted(refused.len(), "module"), serial.map_or("", String::as_str));
        bail!("{count} could not be written, first that with the serial '{serial}': {why}");
    }
    let objects = plan.empty_bays.iter().map(|bay| json!({"id": bays[bay]}));
    api.write(Method::DELETE, BAYS, &Vec::from_iter(objects)).await.map(drop)
}

/// The id of each model's module type. It makes those that NetBox lacks, with their manufacturers.
async fn module_types<'a>(
    api: &Api,
    records: &Records,
    models: BTreeSet<&'a Model>,
) -> anyhow::Result<BTreeMap<&'a Model, u64>> {
    let (mut types, mut made) = (BTreeMap::new(), HashMap::new());
    for model in models {
        let slug = slug(&model.manufacturer);
        let manufacturer = match model.find_manufacturer(records).or(made.get(&slug).copied()) {
            Some(id) => id,
            None => {
                let object = json!({"name": model.manufacturer, "slug": slug});
                api.create(MANUFACTURERS, &[object]).await?[0]
            }
        };
        made.insert(slug, manufacturer);
        let id = match model.find(records) {
            Some(id) => id,
            None => {
                let object = json!({"manufacturer": manufacturer, "model": model.name});
                api.create(MODULE_TYPES, &[object]).await?[0]
            }
        };
        types.insert(model, id);
    }
    Ok(types)
}
