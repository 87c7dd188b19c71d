//! What each release stored and offered, in `compatibility/VERSION`, against this version.

mod answers;
mod keeping;
mod names;
mod release;

use std::fs;

use gpuinv_drivers::{Machine, WallClock};
use gpuinv_model::time::DAY;
use gpuinv_test_postgres::Database;
use release::Release;

use crate::support::Site;

#[test]
fn a_sqlite_store_opens_whole_and_takes_the_spool() {
    for release in Release::all() {
        holds_everything(&release, &release.on_sqlite(Site::new()));
    }
}

/// Otherwise the other tests would pass at a release, and fail once its files have aged.
#[test]
fn the_answers_are_the_same_decades_later() {
    for release in Release::all() {
        let clock = WallClock::default();
        clock.set_offset_ms(20 * 365 * DAY);
        let site = Site { clock: Some(clock), ..Site::new() };
        holds_everything(&release, &release.on_sqlite(site));
    }
}

#[test]
fn a_postgres_store_opens_whole_and_takes_the_spool() {
    for release in Release::all() {
        let Some(database) = Database::create() else { return };
        holds_everything(&release, &release.on_postgres(database));
    }
}

#[test]
fn a_backup_is_restored_whole() {
    for release in Release::all() {
        holds_everything(&release, &release.restored());
    }
}

#[test]
fn a_recording_is_replayed_as_it_was() {
    for release in Release::all() {
        let scanned = release.scan(&Machine::new());
        answers::check(&release.path("answers/recording.jsonl"), |_| scanned);
    }
}

#[test]
fn a_saved_login_still_leads_to_its_server() {
    let mut site = Site::with_server(None);
    let (address, token) = (site.address.take().unwrap(), site.token.take().unwrap());
    fs::write(site.machine.path("home/gpuinv/login"), format!("https://{address}\n{token}\n"))
        .unwrap();
    fs::remove_file(site.machine.path("home/gpuinv/admin.token")).unwrap();
    assert_eq!(site.rows(&["token", "list"])[0]["role"], "admin");
}

#[test]
fn every_command_flag_field_and_metric_is_still_there() {
    let names = names::of_this_version();
    for release in Release::all() {
        let kept = fs::read_to_string(release.path("names.txt")).unwrap();
        let gone: Vec<_> = kept.lines().filter(|name| !names.contains(*name)).collect();
        assert_eq!(gone, [""; 0]);
    }
}

fn holds_everything(release: &Release, site: &Site) {
    let check_all = |folder: &str| {
        for file in release::files(&release.path(folder)) {
            answers::check(&file, |question| answers::ask(site, question));
        }
    };
    check_all("answers/store");
    release.deliver_spool(site);
    check_all("answers/spool");
}
