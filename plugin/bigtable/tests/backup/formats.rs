use bigtable_backup::format::families::{self, Families, Rule};
use fastrand::Rng;

use crate::properties::{self, blocks, rows};
use crate::support::{FIXTURE, data, expected};

fn read(name: &str) -> Vec<u8> {
    std::fs::read(data().join(name)).unwrap()
}

#[test]
fn every_kind_of_compression_gives_the_same_rows() {
    let packed = blocks(&read(&format!("{FIXTURE}/users/part-00002-of-00003")), 1).unwrap();
    assert_eq!(rows(&packed).len(), 101);
    for variant in ["record", "uncompressed"] {
        assert_eq!(rows(&blocks(&read(&format!("variants/users-part-00002.{variant}")), 1).unwrap()), rows(&packed));
    }
}

#[test]
fn a_cut_file_is_refused_unless_it_ends_with_a_block() {
    let file = read(&format!("{FIXTURE}/users/part-00002-of-00003"));
    let passing: Vec<_> = (0..file.len()).filter(|&cut| blocks(&file[..cut], usize::MAX).is_ok()).collect();
    assert_eq!(passing.len(), 4);
    assert!(passing.iter().all(|&cut| file[cut..].starts_with(&[0xff; 4])));
}

#[test]
fn every_pickle_protocol_gives_the_same_rules() {
    let rules: Families = serde_json::from_value(expected()["users"]["families"].clone()).unwrap();
    for protocol in [2, 4, 5] {
        assert_eq!(families::decode(&read(&format!("variants/users.protocol{protocol}.families"))).unwrap(), rules);
    }
}

#[test]
fn pickles_beyond_the_allow_list_or_the_limits_are_refused() {
    let refusal = |bytes: &[u8]| families::decode(bytes).unwrap_err().to_string();
    assert!(refusal(b"\x80\x02ccollections\nOrderedDict\n)R.").contains("not allowed"));
    let deep = (0..40).fold(Rule::MaxVersions(1), |rule, _| Rule::Union(vec![rule]));
    assert!(refusal(&families::encode(&[("f".to_owned(), Some(deep))].into())).contains("32 deep"));
    assert!(refusal(&vec![0; 2 << 20]).contains("larger than"));
}

#[test]
fn a_block_beyond_the_limit_is_refused_before_it_arrives() {
    let mut file = properties::file(&[]);
    let sync = file[file.len() - 16..].to_vec();
    file.extend([&[0xff; 4][..], &sync, &[1, 0x8c, 0x7f, 0, 0, 0]].concat());
    assert!(blocks(&file, usize::MAX).unwrap_err().contains("above the limit"));
}

#[test]
fn mangled_files_are_refused_or_read_consistently() {
    let mut rng = Rng::with_seed(1);
    let mut mangle = |name: &str, times: usize, property: fn(&[u8])| {
        let original = read(name);
        for _ in 0..times {
            let mut bytes = original.clone();
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..bytes.len());
                match rng.u8(..3) {
                    0 => bytes[at] = rng.u8(..),
                    1 => bytes.insert(at, original[rng.usize(..original.len())]),
                    _ => _ = bytes.remove(at),
                }
            }
            property(&bytes);
        }
    };
    mangle(&format!("{FIXTURE}/events.v1-eu/part-00001-of-00002"), 2000, properties::sequence_file);
    mangle("variants/users-part-00002.uncompressed", 200, properties::sequence_file);
    mangle("variants/users-part-00002.record", 100, properties::sequence_file);
    mangle("variants/users.protocol2.families", 5000, properties::pickle);
    mangle("variants/users.protocol5.families", 5000, properties::pickle);
}
