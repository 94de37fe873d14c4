use std::fs::File;

use harness::process;

use crate::{CLEAN, Folder, data_of, many_rows};

#[test]
fn other_spellings_of_the_same_rows_give_the_same_data() {
    let clean = data_of(CLEAN, &[]);
    let spellings: [(&[u8], &[&str]); 9] = [
        ("\u{feff}Export\r\n\r\nSeen;ID ;Note;x\r\n;2;a, b;7\r\n;;;\r\n2023-03-02T10:11:12Z; 1;Zoë;8".as_bytes(), &[]),
        (b"id,note,seen\n1,Zo\xeb,2023-03-02 10:11:12\n2,\"a, b\",\n", &["--encoding", "windows-1252"]),
        ("Zoë,1,1677751872\n\"a, b\",2,\n".as_bytes(), &["--no-header", "--date-pattern", "seconds"]),
        (
            "1#x#Zoë#1677751872000\n2#y#a, b#".as_bytes(),
            &["--columns=id,z,note,seen", "--ignore-columns=z", "--delimiter=#"],
        ),
        (&CLEAN.replace("10:11", "11:11").into_bytes(), &["--time-zone", "Europe/Berlin"]),
        (&CLEAN.replace("10:11", "05:11").into_bytes(), &["--time-zone", "-05:00"]),
        (&CLEAN.replace("2023-03-02", "2/3/2023").into_bytes(), &["--date-pattern", "seen=d/M/yyyy HH:mm:ss"]),
        (&CLEAN.replace(",\n", ",NULL\n").into_bytes(), &["--null-text", "NULL"]),
        (&CLEAN.replace("seen\n", "seen\n2,replaced,2020-01-01\n").into_bytes(), &[]),
    ];
    for (csv, flags) in spellings {
        assert!(data_of(csv, flags) == clean, "{} {flags:?}", String::from_utf8_lossy(csv));
    }
    assert!(data_of(CLEAN.replace("Zoë", "Zoe"), &[]) != clean);
}

#[test]
fn files_and_standard_input_are_read_in_turn_and_the_later_row_wins() {
    let folder = Folder::with_input("id,note,seen\n1,old,\n");
    let piped = File::open(folder.0.write("piped.csv", CLEAN)).unwrap();
    let run = process::spawn_with_input(&mut folder.command(&["in.csv", "-"]), piped).wait();
    run.succeeds().says("Wrote 2 rows in 2 partitions to 1 SSTable").says("Left out 1 row that a later row");
    assert!(folder.data() == data_of(CLEAN, &[]));
}

#[test]
fn sorting_on_disk_gives_the_same_data_as_sorting_in_memory() {
    let stale = many_rows(0..20_000).replace("of many", "stale") + &many_rows(0..40_000).replace("id,note,seen\n", "");
    assert!(data_of(stale, &["--memory", "1MiB"]) == data_of(many_rows((0..40_000).rev()), &[]));
}

#[test]
fn a_column_that_may_be_misnamed_is_refused_until_it_is_ignored() {
    let folder = Folder::with_input("id,notes\n1,a\n");
    folder
        .convert(&[])
        .exits_with(2)
        .says("no column \"notes\", and the file lacks note, seen")
        .says("did you mean note?");
    folder.convert(&["--ignore-columns", "notes"]).succeeds();
    assert!(folder.data() == data_of("id\n1\n", &[]));
}

#[test]
fn a_row_above_the_header_is_not_taken_for_a_title() {
    Folder::with_input(format!("7,a,2023-03-02\n{CLEAN}")).convert(&[]).exits_with(2).says("line 1 could be data");
    assert!(data_of(format!("Notes,as of,2023-03-02\n{CLEAN}"), &[]) == data_of(CLEAN, &["--ignore-columns", "ts,"]));
}

#[test]
fn a_write_time_that_may_be_in_seconds_is_spelled_out() {
    Folder::with_input(CLEAN).convert(&["--timestamp", "1700000000"]).succeeds().says("is 1970-01-01T00:28:20Z");
}

#[test]
fn impossible_requests_are_refused_before_any_work() {
    let folder = Folder::with_input(CLEAN);
    folder.0.write("fewer.csv", "id,note\n1,a\n");
    for (flags, cause) in [
        (&["fewer.csv"][..], "in.csv: it has other columns than fewer.csv"),
        (&["in.csv", "absent.csv"], "cannot read absent.csv"),
        (&["--columns", "note,seen"], "the key column id must be"),
        (&["--columns", "id,nte"], "did you mean note?"),
        (&["--ignore-columns", "nte"], "no column nte; did you mean note?"),
        (&["--date-pattern", "note=yyyy"], "note holds no dates"),
        (&["--date-pattern", "yyyy-mm"], "MM is the month"),
        (&["--ttl", "7300d"], "ends after 2038-01-19"),
        (&["--table", "other"], "the schema has ks.t"),
        (&["--time-zone", "Berlin"], "expected a zone"),
    ] {
        folder.convert(flags).exits_with(2).says(cause);
    }
    assert!(folder.files("out").is_empty());
}

#[test]
fn a_value_that_cqlsh_or_dsbulk_may_have_escaped_is_refused_until_the_form_is_stated() {
    let from_cqlsh = [r"C:\\\\new", r"two\\nlines\\t\\xa0", r#"say \"hi\""#, r#""a,\\\\b\\n""#];
    let from_older_cqlsh_or_dsbulk = [r#""two\nlines""#, r#""a,\\b""#];
    for field in from_cqlsh.into_iter().chain(from_older_cqlsh_or_dsbulk) {
        let folder = Folder::with_input(format!("id,note\n1,{field}\n"));
        folder.convert(&[]).exits_with(2).says("line 2: column note").says("--backslashes plain");
        folder.convert(&["--backslashes", "plain"]).succeeds();
    }
    let (plain, dsbulk) = (["--backslashes", "plain"], ["--backslashes", "dsbulk"]);
    Folder::with_input("id,note\n1,say \\\"hi\\\"\n").convert(&dsbulk).exits_with(2).says("COPY TO");
    assert!(data_of("id,note\n1,\"a,\\\\b\\\"\"\n", &dsbulk) == data_of("id,note\n1,\"a,\\b\"\"\"\n", &plain));
}

#[test]
fn other_backslashes_need_no_flag() {
    for field in [r"C:\temp\new", r"\\server\share", r"end\", r#""C:\Users\x""#, r#""{""a"": ""b\n\""""}""#] {
        let csv = format!("id,note\n1,{field}\n");
        assert!(data_of(&csv, &[]) == data_of(&csv, &["--backslashes", "plain"]), "{field}");
    }
}

#[test]
fn quoted_empty_text_is_empty_unless_the_writer_quotes_everything() {
    let (empty, null) = (data_of("id,note\n1,\n", &["--null-text", "NULL"]), data_of("id,note\n1,\n", &[]));
    assert!(empty != null);
    assert!(data_of("id,note\n1,\"\"\n", &[]) == empty);
    assert!(data_of("id,note\n\"1\",\"\"\n", &["--backslashes", "dsbulk"]) == empty);
    assert!(data_of("\"id\",\"note\"\n1,\"\"\n", &[]) == null);
    assert!(data_of("id,note\n\"1\",\"\"\n", &[]) == null);
}

#[test]
fn a_row_of_spaces_is_kept_or_refused() {
    Folder::with_input("id,note\n1,a\n , \n").convert(&[]).exits_with(2).says("line 3");
    let folder = Folder::with_input("k,c\na,b\n , \nb,c\n");
    folder.0.write("t.cql", "CREATE TABLE ks.t (k text PRIMARY KEY, c text)");
    folder.convert(&[]).succeeds().says("Wrote 3 rows");
}

#[test]
fn large_rows_among_small_ones_keep_their_order() {
    let large = |id: u32, word: &str| format!("{id},{},\n", word.repeat(300_000));
    let small = many_rows(10..20_000);
    let rest = small.split_once('\n').unwrap().1;
    let repeated =
        [&small, &large(1, "old"), "2,old,\n", &large(3, "old"), rest, "1,new,\n", &large(2, "a"), &large(3, "b")];
    let last = [small.as_str(), "1,new,\n", &large(2, "a"), &large(3, "b")];
    assert!(data_of(repeated.concat(), &[]) == data_of(last.concat(), &["--memory", "1MiB"]));
}

#[test]
fn a_changed_table_is_not_written_in_a_way_that_would_be_lost_or_mixed_up() {
    let folder = Folder::with_input("1,a,b\n");
    let snapshot = "CREATE TABLE ks.t (id int PRIMARY KEY, a text, b text);
        ALTER TABLE ks.t DROP a USING TIMESTAMP 1581306000000000; ALTER TABLE ks.t ADD a text;";
    folder.0.write("t.cql", snapshot);
    folder.convert(&[]).exits_with(2).says("--no-header");
    folder.convert(&["--no-header"]).exits_with(2).says("--columns id,b,a").says("--columns id,a,b");
    folder.convert(&["--columns=id,a,b", "--timestamp=2020-01-01"]).exits_with(2).says("dropped and added again");
    folder.convert(&["--columns=id,a,b"]).succeeds();
}

#[test]
fn cqlsh_on_an_old_and_a_new_python_gives_the_same_data() {
    let recorded = |name| std::fs::read(harness::workspace().join("tests/data/exports").join(name)).unwrap();
    let data = |name, form| {
        let folder = Folder::with_input(recorded(name));
        folder.0.write("t.cql", recorded("nested.cql"));
        folder.convert(&["--backslashes", form]).succeeds().says("Wrote 3 rows");
        folder.files("out/src/w").remove("md-1-big-Data.db").unwrap()
    };
    assert!(data("cqlsh-old-nested.csv", "cqlsh-old") == data("cqlsh-nested.csv", "cqlsh"));
}
