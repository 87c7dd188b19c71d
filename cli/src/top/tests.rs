//! Keys and answers go in, and pictures come out.

use anyhow::anyhow;
use gpuinv_model::{Table, Value, ValueType};
use gpuinv_program::Pointed;
use gpuinv_proto::v1::{Finding, Subject};
use ratatui::{
    Terminal,
    backend::TestBackend,
    buffer::Buffer,
    crossterm::event::{KeyCode, KeyEvent, KeyModifiers},
    style::{Color, Modifier},
};

use super::{
    draw::draw,
    fetch::{Answer, Rows},
    request::{Listing, Question},
    state::{Action, State},
};

const FLEET: usize = 16_000;

/// The first GPU is critical.
fn rows(listing: &Listing) -> Rows {
    let gpu = |at: usize| {
        Value::record([
            ("node", format!("gpu{}", at / 8).into()),
            ("pci", format!("0000:0{}:00.0", at % 8).into()),
            ("health", if at == 0 { "critical" } else { "ok" }.into()),
            ("temp", (at > 0).then_some(40u32).into()),
        ])
    };
    let group = |health: &str, count: usize| {
        Value::record([("health", health.into()), ("count", count.into())])
    };
    let mut table = Table::from_records((0..FLEET.min(listing.limit as usize)).map(gpu));
    table.columns[3].value_type = ValueType::Number;
    let totals = Table::from_records([group("ok", FLEET - 1), group("critical", 1)]);
    Rows { table, sort: listing.sort.clone(), totals, findings: Vec::new() }
}

fn listing(state: &State) -> Listing {
    state.question().listing().unwrap().clone()
}

fn answer(state: &mut State, now_ms: i64) {
    state.receive(Ok(Answer::Rows(rows(&listing(state)))), now_ms);
}

fn started() -> State {
    let mut state = State::new("head:7470".into(), Listing::new(Subject::Gpus, Vec::new()), 2000);
    answer(&mut state, 0);
    state
}

fn press(state: &mut State, keys: impl IntoIterator<Item = KeyCode>) {
    keys.into_iter().for_each(|key| assert_eq!(state.press(key.into()), None));
}

fn type_in(state: &mut State, text: &str) {
    press(state, text.chars().map(KeyCode::Char));
}

fn picture(state: &mut State, (width, height): (u16, u16), now_ms: i64, coloured: bool) -> Buffer {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| draw(frame, state, now_ms, coloured)).unwrap();
    terminal.backend().buffer().clone()
}

fn screen(state: &mut State, now_ms: i64) -> Vec<String> {
    let picture = picture(state, (50, 9), now_ms, true);
    let lines = picture
        .content
        .chunks(50)
        .map(|line| String::from_iter(line.iter().map(|cell| cell.symbol())));
    lines.map(|line| line.trim_end().to_owned()).collect()
}

#[test]
fn the_totals_cover_the_fleet_and_unknown_is_not_zero() {
    let expected = [
        "GPUs  head:7470                               live",
        "16000 GPUs  1 critical",
        "",
        "NODE  PCI           HEALTH▼   TEMP",
        "gpu0  0000:00:00.0  critical     -",
        "gpu0  0000:01:00.0  ok          40",
        "gpu0  0000:02:00.0  ok          40",
        "gpu0  0000:03:00.0  ok          40",
        "q quit  / filter  Enter open  ←→ sort      1/16000",
    ];
    assert_eq!(screen(&mut started(), 0), expected);
}

#[test]
fn only_the_rows_up_to_the_cursor_are_asked_for() {
    let mut state = started();
    screen(&mut state, 0);
    press(&mut state, [KeyCode::PageDown; 5]);
    assert_eq!(listing(&state).rows().limit, Some(200));
    press(&mut state, [KeyCode::End]);
    assert!(screen(&mut state, 0)[8].ends_with(" 200/16000"));
    answer(&mut state, 0);
    assert!(screen(&mut state, 0)[7].starts_with("gpu1999  0000:07:00.0"));
    press(&mut state, [KeyCode::Home]);
    assert_eq!(listing(&state).limit, 200);
}

#[test]
fn the_server_sorts_and_the_arrow_follows_its_answer() {
    let mut state = started();
    press(&mut state, [KeyCode::Left]);
    assert_eq!(listing(&state).rows().sort, ["pci"]);
    assert!(screen(&mut state, 0)[3].contains("HEALTH▼"));
    type_in(&mut state, "r");
    answer(&mut state, 0);
    assert!(screen(&mut state, 0)[3].contains("PCI▼"));
    press(&mut state, [KeyCode::Left, KeyCode::Left]);
    assert_eq!(listing(&state).rows().sort, ["-obstacles"]);
}

#[test]
fn gpus_and_nodes_each_keep_their_order() {
    let mut state = started();
    press(&mut state, [KeyCode::Left, KeyCode::Tab]);
    assert_eq!(listing(&state).rows().sort, ["-health"]);
    press(&mut state, [KeyCode::Left, KeyCode::Tab]);
    assert_eq!(listing(&state).rows().sort, ["pci"]);
    press(&mut state, [KeyCode::Tab]);
    assert_eq!(listing(&state).rows().sort, ["name"]);
}

#[test]
fn a_workstation_draws_watts_and_a_rack_kilowatts() {
    for (watts, shown) in [(31u32, "  31 W"), (53_700, "  53.7 kW")] {
        let mut state = started();
        let totals = Table::from_records([Value::record([("sum(power)", watts.into())])]);
        state.receive(Ok(Answer::Rows(Rows { totals, ..rows(&listing(&state)) })), 0);
        assert!(screen(&mut state, 0)[1].ends_with(shown));
    }
}

#[test]
fn a_refused_filter_stays_to_be_mended_and_is_never_applied() {
    let mut state = started();
    type_in(&mut state, "/tmp > 8q");
    press(&mut state, [KeyCode::Backspace, KeyCode::Enter]);
    assert_eq!(listing(&state).filter, "tmp > 8");
    state.receive(Err(Pointed("no such field\n  tmp > 8\n  ^^^".into()).into()), 0);
    let shown = screen(&mut state, 0);
    assert_eq!(shown[5..], ["no such field", "  tmp > 8", "  ^^^", "where tmp > 8"]);
    assert!(shown[0].ends_with("live") && listing(&state).filter.is_empty());

    press(&mut state, [KeyCode::Home, KeyCode::Right, KeyCode::Char('e'), KeyCode::Enter]);
    answer(&mut state, 0);
    assert_eq!(screen(&mut state, 0)[1], "where temp > 8");
    press(&mut state, [KeyCode::Tab]);
    assert_eq!((listing(&state).subject, &*listing(&state).filter), (Subject::Nodes, "temp > 8"));
}

#[test]
fn a_word_that_is_no_filter_is_searched_for_as_a_name() {
    let mut state = started();
    type_in(&mut state, "/ann");
    press(&mut state, [KeyCode::Enter]);
    state.receive(Err(Pointed("no such field".into()).into()), 0);
    answer(&mut state, 0);
    let filter = listing(&state).filter;
    assert!(filter.starts_with("node = 'ann' or ") && filter.ends_with(" or users = 'ann'"));
    assert!(state.editor.is_none());
}

#[test]
fn old_data_says_so_until_the_server_is_back() {
    let mut state = started();
    assert!(screen(&mut state, 5000)[0].ends_with("live"));
    assert!(screen(&mut state, 6000)[0].ends_with("6s old"), "also while a call hangs");
    state.receive(Err(anyhow!("connection refused")), 2000);
    let shown = screen(&mut state, 2000);
    assert!(shown[0].ends_with("2s old") && shown[4].starts_with("gpu0"));
    assert_eq!(shown[7], "connection refused");
    assert!(picture(&mut state, (50, 9), 2000, true)[(0, 5)].modifier.contains(Modifier::DIM));
    answer(&mut state, 9000);
    assert_eq!(screen(&mut state, 9000), screen(&mut started(), 0));
}

#[test]
fn opening_leads_to_the_gpu_and_its_node_and_back_to_the_same_row() {
    let mut state = started();
    press(&mut state, [KeyCode::Down, KeyCode::Enter]);
    assert_eq!(state.question(), Question::Gpu { node: "gpu0".into(), pci: "0000:01:00.0".into() });
    assert!(screen(&mut state, 0)[0].ends_with("asking"));
    type_in(&mut state, "n");
    assert_eq!(listing(&state).targets, ["gpu0"]);
    type_in(&mut state, "n");
    assert_eq!(state.question(), Question::NodeDetails("gpu0".into()));
    press(&mut state, [KeyCode::Esc; 4]);
    assert!(screen(&mut state, 0)[8].ends_with(" 2/16000"));
    assert_eq!(state.press(KeyCode::Char('q').into()), Some(Action::Quit));
    type_in(&mut state, "/");
    assert_eq!(
        state.press(KeyEvent::new(KeyCode::Char('c'), KeyModifiers::CONTROL)),
        Some(Action::Quit)
    );
}

/// Each kind of page, with `text` wherever text from outside can stand.
fn pages_with(text: &str) -> [State; 3] {
    let mut pages = [(); 3].map(|()| started());
    let [fleet, gpu, empty] = &mut pages;
    let mut hostile = rows(&listing(fleet));
    hostile.table.rows[0][0] = text.into();
    hostile.table.columns[3].name = text.into();
    hostile.findings.push(Finding { summary: text.into(), ..Finding::default() });
    fleet.receive(Ok(Answer::Rows(hostile)), 0);
    fleet.receive(Err(anyhow!(text.to_owned())), 0);
    type_in(fleet, &format!("/{text}"));
    press(gpu, [KeyCode::Enter]);
    gpu.receive(Ok(Answer::Text(text.into())), 0);
    empty.receive(Ok(Answer::Rows(Rows { table: Table::default(), ..rows(&listing(empty)) })), 0);
    pages
}

#[test]
fn escapes_are_spelt_out() {
    let [mut fleet, mut gpu, _] = pages_with("\u{1b}[2J\u{202e}");
    for (state, times) in [(&mut fleet, 5), (&mut gpu, 1)] {
        let picture = picture(state, (120, 20), 0, true);
        let text = String::from_iter(picture.content.iter().map(|cell| cell.symbol()));
        assert_eq!(text.to_lowercase().matches(r"\u{1b}[2j\u{202e}").count(), times, "{text}");
        assert!(!text.contains(['\u{1b}', '\u{202e}']));
    }
}

#[test]
fn every_size_can_be_drawn_and_a_small_one_still_tells_the_age() {
    for mut state in pages_with("日本語 text") {
        for size in (0..45).flat_map(|width| (0..12).map(move |height| (width, height))) {
            let picture = picture(&mut state, size, 60_000, true);
            let text = String::from_iter(picture.content.iter().map(|cell| cell.symbol()));
            assert!(size.0 < 8 || size.1 == 0 || text.contains("1m old"), "{size:?}: {text}");
        }
    }
}

#[test]
fn without_colour_the_words_and_the_marked_row_remain() {
    let mut state = started();
    let [coloured, plain] = [true, false].map(|coloured| picture(&mut state, (50, 9), 0, coloured));
    assert!(coloured.content.iter().any(|cell| cell.fg == Color::Red));
    assert!(plain.content.iter().all(|cell| cell.fg == Color::Reset && cell.bg == Color::Reset));
    assert!(plain[(0, 4)].modifier.contains(Modifier::REVERSED));
}
