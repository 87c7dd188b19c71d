//! The table of states in the manual.

use gpuinv_model::docs;

const API: &str = include_str!("../../../proto/gpuinv/v1/hardware.proto");

#[test]
fn the_manual_lists_the_states_as_the_api_describes_them() {
    let (_, rest) = API.split_once("enum GpuState {").unwrap();
    let (values, _) = rest.split_once('}').unwrap();
    let mut rows = Vec::new();
    let mut comment = Vec::new();
    for line in values.lines().map(str::trim) {
        comment.extend(line.strip_prefix("// "));
        let Some((name, _)) = line.strip_prefix("GPU_STATE_").and_then(|it| it.split_once(' '))
        else {
            continue;
        };
        let meaning = std::mem::take(&mut comment).join(" ");
        if name != "UNSPECIFIED" {
            rows.push([
                format!("`{}`", name.to_lowercase()),
                meaning.trim_end_matches('.').to_owned(),
            ]);
        }
    }
    docs::keep_current("hardware.md", "states", &docs::table(["State", "Meaning"], rows));
}
