//! `report failures`, `report availability`, and a card's page for a return ticket.

use gpuinv_drivers::nvidia_uuid;

use super::{column, join, log_xid};
use crate::support::Site;

const SERIAL: &str = "1650000000001";

#[test]
fn a_card_fails_is_replaced_and_gets_its_ticket() {
    let site = Site::with_server(None);
    let (machine, agent) = join(&site, "gpu1", 1);
    let old_driver = site.rows(&["gpus"])[0]["driver"].as_str().unwrap().to_owned();
    let wait_for_faults =
        |count| site.rows_when(&["events", "--kind", "fault"], |faults| faults.len() == count);
    log_xid(&machine, 13);
    wait_for_faults(1);
    let row = &site.rows(&["report", "failures"])[0];
    assert_eq!((&row["faults"], row["fault_rate"].as_f64()), (&0.into(), Some(0.0)));

    machine.set("/nvml/gpus/0/fields/6", 4);
    machine.log("NVRM: Xid (PCI:0000:3b:00): 48, pid=7, <b>a</b> | [b](c) `d`");
    site.rows_when(&["gpus"], |gpus| {
        gpus[0]["health"] == "critical" && gpus[0]["ecc_uncorrected_lifetime"] == 4
    });
    let row = &site.rows(&["report", "availability"])[0];
    assert!(row["unhealthy"].as_f64() > Some(0.0) && row["unrepaired"] == 1, "{row}");

    assert!(agent.stop().success());
    machine.set("/nvml/driver_version", "999.1");
    let agent = site.start_agent(&machine, "gpu1");
    site.rows_when(&["gpus"], |gpus| gpus[0]["driver"] == "999.1");
    assert!(agent.stop().success());
    machine.set("/nvml/gpus/0/serial", "1650000000002");
    machine.set("/nvml/gpus/0/uuid", nvidia_uuid(2));
    machine.set("/nvml/gpus/0/fields/6", 0);
    let _agent = site.start_agent(&machine, "gpu1");
    site.rows_when(&["report", "availability"], |rows| rows[0]["repairs"] == 1);

    let rows = site.rows(&["report", "failures", "--by", "driver"]);
    assert_eq!(column(&rows, "driver"), [&old_driver, "999.1"]);
    let counts = |name| Vec::from_iter(rows.iter().map(|row| row[name].as_i64().unwrap()));
    assert_eq!(["faults", "critical", "replaced"].map(counts), [[1, 0], [1, 0], [0, 1]]);
    let text = site.text(&["report", "failures"]);
    assert!(text.contains("rates are for each 1,000 GPU-days"), "{text}");
    assert_eq!(site.text(&["report", "availability", "-o", "hostlist"]), "gpu1\n");
    let csv = site.text(&["report", "availability", "--by", "month", "-o", "csv"]);
    assert!(
        csv.starts_with("month,count,gpu_hours,fit,missing,unhealthy,cordoned,unknown,"),
        "{csv}"
    );

    let page = site.text(&["show", SERIAL, "-o", "markdown"]);
    let fault = page.lines().find(|line| line.contains("Xid 48")).unwrap();
    assert!(fault.contains(&format!("| gpu1 | 0000:3b:00.0 | {old_driver} |")), "{page}");
    assert!(fault.ends_with(r"\<b\>a\</b\> \| \[b\](c) \`d\` |"), "{page}");
    for part in [
        "# GPU NVIDIA H100",
        "| serial | 1650000000001 |",
        "| driver | 999.1 |",
        "| ecc_uncorrected_lifetime | 4 |",
        "It is not known yet whether the card or the slot is at fault. It failed only in gpu1/",
    ] {
        assert!(page.contains(part), "{part} is not in {page}");
    }

    log_xid(&machine, 119);
    wait_for_faults(3);
    assert_eq!(site.json(&["show", SERIAL])["cards"][0]["suspect"], "slot");
    assert!(site.text(&["show", SERIAL]).contains("The trouble stayed with the slot."));
    assert!(site.text(&["show", "gpu1", "-o", "markdown"]).starts_with("| node |"));
}

#[test]
fn the_ticket_of_a_card_that_was_taken_out_has_its_last_machine() {
    let site = Site::with_server(None);
    let (machine, agent) = join(&site, "gpu1", 1);
    let kernel = site.rows(&["nodes"])[0]["kernel"].as_str().unwrap().to_owned();
    assert!(agent.stop().success());
    machine.set("/nvml/gpus/0/serial", "1650000000002");
    machine.set("/nvml/gpus/0/uuid", nvidia_uuid(2));
    let _agent = site.start_agent(&machine, "gpu1");
    site.rows_when(&["events", "--kind", "gpu_replaced"], |events| events.len() == 1);
    let page = site.text(&["show", SERIAL, "-o", "markdown"]);
    assert!(page.contains(&format!("| kernel | {kernel} |")), "{page}");
}
