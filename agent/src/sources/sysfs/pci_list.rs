//! The machine's own PCI id list, which may be newer than the one built in.

use std::{
    fs::File,
    io::{BufRead, BufReader},
};

use crate::observations::{PciDevice, Role};

const PATHS: [&str; 3] =
    ["/usr/share/misc/pci.ids", "/usr/share/hwdata/pci.ids", "/usr/share/pci.ids"];

pub(super) fn name_gpus<'a>(devices: impl Iterator<Item = &'a mut PciDevice>) {
    let mut last = None;
    for gpu in devices.filter(|device| device.role() == Role::Gpu) {
        let Some(ids) = gpu.ids() else { continue };
        // A node's GPUs are usually of one model, so reuse the last lookup.
        if last.as_ref().is_none_or(|(last_ids, _)| *last_ids != ids) {
            let list = PATHS.iter().find_map(|path| File::open(path).ok());
            last = Some((ids, list.and_then(|list| find(BufReader::new(list), ids))));
        }
        gpu.listed_name = last.as_ref().and_then(|(_, name)| name.clone());
    }
}

fn find(list: impl BufRead, (vendor, device): (u16, u16)) -> Option<String> {
    let (vendor, device) = (format!("{vendor:04x} "), format!("\t{device:04x} "));
    let lines = list.split(b'\n').map_while(Result::ok);
    let mut devices = lines
        .skip_while(|line| !line.starts_with(vendor.as_bytes()))
        .skip(1)
        .take_while(|line| matches!(line.first(), None | Some(b'\t' | b'#')));
    devices.find_map(|line| {
        Some(String::from_utf8_lossy(line.strip_prefix(device.as_bytes())?).trim().to_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_is_found_under_its_own_vendor_only() {
        let list = "1000  A\n\t0001  First\n# note\n\t\t0002 0002  Board\n\t0003  Third\n2000  B\n\t0002  Other\n";
        assert_eq!(find(list.as_bytes(), (0x1000, 3)).as_deref(), Some("Third"));
        assert_eq!(find(list.as_bytes(), (0x1000, 2)), None);
    }
}
