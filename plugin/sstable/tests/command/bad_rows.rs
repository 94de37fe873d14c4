use crate::{CLEAN, Folder, data_of, many_rows};

#[test]
fn a_bad_row_stops_the_run_with_its_place_and_the_expected_form() {
    for (row, message) in [
        ("1.5,a,", "in.csv, line 4: column id, value \"1.5\": expected an int: a whole number from"),
        (",a,", "in.csv, line 4: column id: a key column cannot be null"),
        ("3,a,03/04/23", "column seen, value \"03/04/23\": expected a timestamp such as"),
        ("3,a,b,c", "in.csv, line 4: the row has 4 fields, not 3"),
        ("\u{1b}[31m,a,", r#"value "\u{1b}[31m""#),
    ] {
        let folder = Folder::with_input(format!("{CLEAN}{row}\n"));
        folder.convert(&[]).exits_with(2).says(message);
        assert!(folder.files("out").is_empty());
    }
}

#[test]
fn the_first_bad_row_is_the_one_reported_whichever_thread_reads_it() {
    let csv =
        many_rows(0..30_000).replace("9 of many,2023", "9 of many,x").replacen("9 of many,x", "9 of many,2023", 300);
    Folder::with_input(csv).convert(&[]).exits_with(2).says("line 3011:");
}

#[test]
fn keys_that_cassandra_cannot_hold_are_refused() {
    let long = "x".repeat(65_536);
    for (row, cause) in [
        (",a", "the partition key cannot be empty"),
        (&format!("{long},a"), "the partition key has 65536 bytes"),
        (&format!("a,{long}"), "the clustering columns have 65536 bytes"),
    ] {
        let folder = Folder::with_input(format!("p,c\n{row}\n"));
        folder.0.write("t.cql", "CREATE TABLE ks.t (p text, c text, PRIMARY KEY (p, c))");
        folder.convert(&["--null-text", "NULL"]).exits_with(2).says(cause);
    }
}

#[test]
fn max_errors_keeps_the_bad_rows_as_they_were_and_exits_1() {
    let folder = Folder::with_input(format!("{CLEAN}x,\"two\nlines\",\n4,short\n"));
    folder.convert(&["--max-errors", "1"]).exits_with(2).says("more bad rows than --max-errors 1");
    folder.convert(&["--max-errors", "2", "--report", "report.json"]).exits_with(1).says("left out 2 bad rows");
    assert!(folder.data() == data_of(CLEAN, &[]));

    let rejects = folder.files("out/ks.t.rejects");
    assert_eq!(rejects["input-1.csv"], b"id,note,seen\nx,\"two\nlines\",\n4,short\n");
    let places: Vec<_> = str::from_utf8(&rejects["reasons.txt"]).unwrap().lines().map(|line| &line[..14]).collect();
    assert_eq!(places, ["in.csv, line 4", "in.csv, line 6"]);
    let report: serde_json::Value = serde_json::from_slice(&folder.files(".")["report.json"]).unwrap();
    assert_eq!(["read", "written", "rejected"].map(|count| report["counts"][count].as_u64().unwrap()), [4, 2, 2]);
}

#[test]
fn what_only_happens_to_be_base64_is_no_blob() {
    let convert = |row: &str| {
        let folder = Folder::with_input(format!("id,b,t\n1,{row}\n"));
        folder.0.write("t.cql", "CREATE TABLE ks.t (id int PRIMARY KEY, b blob, t tuple<blob>)");
        folder.convert(&[])
    };
    convert("d41d8cd98f00b204e9800998ecf8427e,").exits_with(2).says("put 0x before hex");
    convert(",(Nope)").exits_with(2).says("Base64 in quotes");
    convert("0xd41d8cd98f00b204e9800998ecf8427e,(0xcafe)").succeeds();
    convert("AAAAAAAAAAAAAAAAAAAAAAAA,('yv4=')").succeeds();
}
