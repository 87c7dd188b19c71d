use std::io::{Cursor, Write};

use proptest::{prelude::*, test_runner::RngSeed};
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use super::*;

/// Each row as its number, its key and its labels.
fn read_with(bytes: &[u8], key: Option<&str>, order: Option<DateOrder>) -> Result<String, String> {
    let mut list =
        parse(bytes, key, None, None, &mut Vec::new()).map_err(|it| format!("{it:#}"))?;
    normalize_dates(&mut list, order).map_err(|error| error.to_string())?;
    let row = |row: &AssetRow| {
        let labels = list.columns.iter().zip(&row.values).map(|(key, it)| format!(" {key}={it}"));
        format!("{} {}{}", row.number, row.key, String::from_iter(labels))
    };
    Ok(Vec::from_iter(list.rows.iter().map(row)).join("\n"))
}

fn read(bytes: impl AsRef<[u8]>) -> Result<String, String> {
    read_with(bytes.as_ref(), None, None)
}

/// A workbook of one sheet. Style 1 is a date, and style 2 has five digits.
fn xlsx(sheet: &str) -> Vec<u8> {
    let relation = |kind: &str, target: &str| {
        format!(
            r#"<Relationships><Relationship Id="r1" Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}" Target="{target}"/></Relationships>"#
        )
    };
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in [
        ("_rels/.rels", &*relation("officeDocument", "xl/workbook.xml")),
        ("xl/_rels/workbook.xml.rels", &relation("worksheet", "worksheets/sheet1.xml")),
        ("xl/workbook.xml", r#"<workbook><sheets><sheet name="A" r:id="r1"/></sheets></workbook>"#),
        (
            "xl/styles.xml",
            r#"<styleSheet><numFmts><numFmt numFmtId="164" formatCode="00000"/></numFmts><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/><xf numFmtId="164"/></cellXfs></styleSheet>"#,
        ),
        ("xl/worksheets/sheet1.xml", &format!("<worksheet>{sheet}</worksheet>")),
    ] {
        let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        zip.start_file(name, stored).unwrap();
        zip.write_all(text.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

const SHEET: &str = r#"<sheetData>
    <row r="1"><c r="A1" t="str"><v>Our GPUs</v></c></row>
    <row r="3"><c r="B3" t="str"><v>S/N</v></c><c r="C3" t="str"><v>Bought</v></c><c r="D3" t="str"><v>Node</v></c></row>
    <row r="4"><c r="B4"><v>1.320000000001E12</v></c><c r="C4" s="1"><v>46447</v></c><c r="D4" t="str"><v>n1</v></c></row>
    <row r="5"><c r="B5" s="2"><v>42</v></c></row>
    <row r="1000000"><c r="B1000000"><v>1.2E17</v></c></row>
    </sheetData><mergeCells><mergeCell ref="D4:D5"/></mergeCells>"#;

#[test]
fn a_workbook_gives_whole_numbers_dates_and_merged_cells() {
    assert_eq!(
        read(xlsx(SHEET)).unwrap(),
        "4 1320000000001 bought=2027-03-01 node=n1\n5 00042 bought= node=n1\n1000000 1.2E+17 bought= node="
    );
}

#[test]
fn a_workbook_that_unpacks_to_a_huge_size_is_refused() {
    let mut bytes = xlsx(SHEET);
    let entry = bytes.windows(4).rposition(|magic| magic == b"PK\x01\x02").unwrap();
    bytes[entry + 24..entry + 28].copy_from_slice(&(1u32 << 30).to_le_bytes());
    assert!(read(bytes).unwrap_err().contains("unpacks to more than 256 MiB"));
}

#[test]
fn titles_empty_rows_and_totals_are_passed_over_and_rows_keep_their_numbers() {
    let text = "sep=;\r\nHost;admin1\r\n\r\nPrice (€);Serial No.;Node\r\n;;\r\n\r\n\
                1,5;\"=\"\"007\"\"\";\"a\r\nb\"\r\n2; 8.0 \r\nTotal;;\r\nMade by Ann";
    assert_eq!(read(text).unwrap(), "7 007 price=1,5 node=a b\n9 8 price=2 node=");
}

#[test]
fn the_key_is_the_one_asked_for_or_else_the_best_that_a_row_has() {
    let text = b"node,uuid,serial\nn1,GPU-1,1\nn2,GPU-2,N/A";
    assert_eq!(read(text).unwrap(), "2 1 node=n1 uuid=GPU-1\n3 GPU-2 node=n2 uuid=GPU-2");
    assert!(read_with(text, Some("NODE"), None).unwrap().starts_with("2 n1 uuid=GPU-1 serial=1"));
}

#[test]
fn a_column_settles_the_order_of_its_dates_and_versions_stay_as_they_are() {
    let text = "serial,a,b,c,firmware\n1,1/3/2027,1/3/2027,01.03.2027,1.2.27\n2,13/3/2027,3/13/2027,n/a,2024.1.2";
    assert_eq!(
        read(text).unwrap(),
        "2 1 a=2027-03-01 b=2027-01-03 c=2027-03-01 firmware=1.2.27\n\
         3 2 a=2027-03-13 b=2027-03-13 c=n/a firmware=2024.1.2"
    );
    let told = read_with(b"serial,end\n1,1/3/27", None, Some(DateOrder::Mdy));
    assert_eq!(told.unwrap(), "2 1 end=2027-01-03");
}

#[test]
fn a_number_is_a_date_only_in_a_column_of_dates() {
    assert_eq!(
        read("serial,warranty end,date,warranty\n1,46447,20270301,46447\n```").unwrap(),
        "2 1 warranty_end=2027-03-01 date=2027-03-01 warranty=46447"
    );
}

#[test]
fn what_cannot_be_read_for_sure_is_refused_with_its_row_and_cause() {
    for (text, cause) in [
        (&b"serial,end\n\n1,01/03/2027"[..], "row 3: '01/03/2027' in end is ambiguous"),
        (
            b"serial,end\n1,13/1/2027\n2,1/13/2027",
            "day first in row 2, and the month first in row 3",
        ),
        (b"serial,end\n1,2027-02-30", "row 2: '2027-02-30' in end is no day"),
        (b"serial,note\n1,\"open\n2,b\n", "row 2 has a quote that is never closed"),
        (b"serial,note\n1,\"open\n2,b\n3,24\"\n", "row 2 has a quote that takes in the next row"),
        (b"serial;rack;at\n1;a;x\n2;\";y\n3;\";z", "row 3 has a quote that takes in the next row"),
        (b"serial,owner\n1,Doe, Jo", "row 2 has 'Jo' in column 3, which has no header"),
        (b"serial,owner\n,Jo", "row 2 has no serial"),
        (b"serial,owner\n1,J\xf6rg", "row 2 is not UTF-8"),
        (b"serial,owner\n1,J\0", "row 2 has a NUL character"),
        (b"serial,A b,a_B\n1,2,3", "two columns would make the label 'a_b'"),
        (b"id;owner\n1;Jo", "--key; row 1 has id, owner"),
        (b"", "it is empty"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_cell_may_have_several_lines() {
    let rows = read("serial,note,rack\n1,\"loud\nfan, too\",a\n2,,b").unwrap();
    assert_eq!(rows, "2 1 note=loud fan, too rack=a\n4 2 note= rack=b");
}

#[test]
fn an_older_encoding_is_read_once_it_is_named() {
    let owner = |bytes: &[u8], name| {
        let encoding = Some(parse_encoding(name).unwrap());
        parse(bytes, None, None, encoding, &mut Vec::new()).unwrap().rows[0].values[0].clone()
    };
    let bytes = b"serial;owner\r\n1;Mu\xf1oz \x80\r\n";
    assert!(read(bytes).unwrap_err().contains("--encoding windows-1252"));
    assert_eq!(["cp1252", "Windows-1250"].map(|name| owner(bytes, name)), ["Muñoz €", "Muńoz €"]);
    assert_eq!(owner("\u{feff}serial;owner\n1;Muñoz".as_bytes(), "windows-1252"), "Muñoz");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_table_reads_the_same_however_it_is_saved(
        notes in prop::collection::vec("[a-zé][a-z,;|\"]{0,6}( [a-z]{1,4})?", 1..6),
        separator in prop::sample::select(b",;\t|".to_vec()),
        line_end in prop::sample::select(vec!["\n", "\r\n", "\r"]),
        encoding in 0..4,
    ) {
        let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
        writer.write_record(["Note", "SERIAL"]).unwrap();
        let mut expected = Vec::new();
        for (at, note) in notes.iter().enumerate() {
            writer.write_record([note, &format!("0000{at}")]).unwrap();
            expected.push(format!("{} 0000{at} note={note}", at + 2));
        }
        let text = String::from_utf8(writer.into_inner().unwrap()).unwrap().replace('\n', line_end);
        let marked = format!("\u{feff}{text}");
        let bytes = match encoding {
            0 => text.into_bytes(),
            1 => marked.into_bytes(),
            2 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        };
        prop_assert_eq!(read(bytes), Ok(expected.join("\n")));
    }

    #[test]
    fn any_text_gives_a_whole_list_or_an_error(body in "(serial|end|1/2/27|[,;\t\n\r\"'=# é0-9]){0,30}") {
        if let Ok(list) = parse(format!("serial,end\n{body}").as_bytes(), None, None, None, &mut Vec::new()) {
            let is_whole = |row: &AssetRow| !row.key.is_empty() && row.values.len() == list.columns.len();
            prop_assert!(list.rows.iter().all(is_whole));
        }
    }

    #[test]
    fn a_damaged_sheet_gives_at_most_its_rows_or_an_error(at in 0..SHEET.len(), noise in "[A-Z]{0,9}|[0-9]{0,22}|[<>\"/:-]") {
        let sheet = format!("{}{noise}{}", &SHEET[..at], &SHEET[at..]);
        prop_assert!(read(xlsx(&sheet)).unwrap_or_default().lines().count() <= 3);
    }
}

#[test]
fn a_keys_name_in_a_title_or_among_the_data_does_not_make_the_header() {
    for (text, rows) in [
        (",serial,type\n0,A1,GPU\n1,A2,Server", "2 A1 type=GPU\n3 A2 type=Server"),
        (",node,type\n0,n1,Server", "2 n1 type=Server"),
        ("Name:,Jo,Date:,2026-12-01\nserial,tag\nA1,x", "3 A1 tag=x"),
        ("Name:,Jo,Date:,2026-12-01\nnode,tag\nn1,x", "3 n1 tag=x"),
    ] {
        assert_eq!(read(text).as_deref(), Ok(rows));
    }
    assert!(read("serial,type\nA1,GPU\nA2,Server,old").unwrap_err().contains("has no header"));
    assert!(read("node,type\nn1,GPU\nn2,Server,old").unwrap_err().contains("row 1 and row 3"));
}

#[test]
fn a_short_year_that_could_be_first_is_refused_or_noted_and_a_failed_formula_is_empty() {
    let text = b"serial,warranty_end\nA1,27-03-01\nA2,#N/A";
    let rows = read_with(text, None, Some(DateOrder::Ymd)).unwrap();
    assert_eq!(rows, "2 A1 warranty_end=2027-03-01\n3 A2 warranty_end=");
    let mut list = parse(text, None, None, None, &mut Vec::new()).unwrap();
    let refusal = normalize_dates(&mut list, None).unwrap_err().to_string();
    assert!(refusal.starts_with("row 2: '27-03-01' in warranty_end may have the year first"));
    list.rows[0].values[0] = "13/03/27".to_owned();
    let notes = normalize_dates(&mut list, None).unwrap();
    assert!(notes[0].starts_with("In row 2: '13/03/27' in warranty_end is taken for 2027-03-13"));
}
