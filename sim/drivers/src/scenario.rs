//! The scenario file, which both the stand-ins and the tests read and change.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use serde_json::Value;

/// Names the folder that holds the scenario and the stand-ins' traces.
pub(crate) const FOLDER_VARIABLE: &str = "STAND_IN_FOLDER";
pub(crate) const FILE: &str = "scenario.json";

pub(crate) fn folder() -> PathBuf {
    env::var_os(FOLDER_VARIABLE).unwrap_or_default().into()
}

/// The scenario as it is now. It is parsed only when it has changed, since a tick makes many calls.
pub(crate) fn current() -> Arc<Value> {
    static LAST: Mutex<Option<(Vec<u8>, Arc<Value>)>> = Mutex::new(None);
    let bytes = fs::read(folder().join(FILE)).unwrap_or_default();
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    last.take_if(|(known, _)| *known != bytes);
    let parse = || {
        let scenario = serde_json::from_slice(&bytes).unwrap_or_default();
        (bytes, Arc::new(scenario))
    };
    Arc::clone(&last.get_or_insert_with(parse).1)
}

/// What a JSON pointer names, or null.
pub(crate) fn at<'a>(scenario: &'a Value, pointer: &str) -> &'a Value {
    scenario.pointer(pointer).unwrap_or(&Value::Null)
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A string, or a list of bytes for what is not UTF-8.
pub(crate) fn bytes(value: &Value) -> Option<Vec<u8>> {
    let listed = || serde_json::from_value(value.clone()).ok();
    value.as_str().map(Vec::from).or_else(listed)
}

pub(crate) fn read(folder: &Path) -> io::Result<Value> {
    Ok(serde_json::from_slice(&fs::read(folder.join(FILE))?)?)
}

/// Changes what a JSON pointer names, making the objects on the way. Readers never see half a file.
pub(crate) fn change(
    folder: &Path,
    pointer: &str,
    edit: impl FnOnce(&mut Value),
) -> io::Result<()> {
    let mut scenario = read(folder)?;
    let place =
        pointer.split('/').skip(1).fold(&mut scenario, |parent, key| match key.parse::<usize>() {
            Ok(index) if parent.is_array() => &mut parent[index],
            _ => &mut parent[key],
        });
    edit(place);
    let unfinished = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
    fs::write(&unfinished, scenario.to_string())?;
    fs::set_permissions(&unfinished, fs::metadata(folder.join(FILE))?.permissions())?;
    Ok(unfinished.persist(folder.join(FILE))?)
}
