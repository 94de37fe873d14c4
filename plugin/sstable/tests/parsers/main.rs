//! Seeded mutations of valid input: the fuzzing that runs on stable Rust.

mod properties;

use fastrand::Rng;

const ROUNDS: usize = 10_000;
const INSERTIONS: &str = "()<>{}[],;:.'\"$-/*\\=09aZé😀 \n\r\0";

/// Each round deletes, repeats or inserts a few short pieces.
fn mutate(seeds: &[&str], property: fn(&str) -> bool) {
    assert!(seeds.iter().all(|seed| property(seed)), "a seed is not valid");
    let (mut rng, mut accepted) = (Rng::with_seed(1), 0);
    for round in 0..ROUNDS {
        let mut text: Vec<char> = seeds[round % seeds.len()].chars().collect();
        for _ in 0..rng.usize(1..4) {
            let (start, to) = (rng.usize(..=text.len()), rng.usize(..=text.len()));
            let piece = start..text.len().min(start + rng.usize(1..12));
            match rng.u8(..3) {
                0 => drop(text.drain(piece)),
                1 => drop(text.splice(to..to, text[piece].to_vec())),
                _ => text.insert(to, rng.choice(INSERTIONS.chars().collect::<Vec<_>>()).unwrap()),
            }
        }
        let text = String::from_iter(text);
        accepted += usize::from(std::panic::catch_unwind(|| property(&text)).unwrap_or_else(|_| panic!("{text:?}")));
    }
    assert!((ROUNDS / 100..ROUNDS).contains(&accepted), "{accepted} accepted: the mutations reach too little");
}

#[test]
fn mutated_schemas_are_read_or_refused() {
    mutate(&[include_str!("../data/described.cql")], properties::schema);
}

#[test]
fn mutated_control_files_are_read_or_refused() {
    mutate(&[include_str!("../data/prices.ctl")], properties::control);
}

#[test]
fn mutated_values_are_read_or_refused() {
    let seeds = [
        "map<decimal, u>\niso\n{1.50: {a: 1, \"B\": 'it''s'}, -2E-3: {\"B\": \"\\u00e9\\n\"}, 0: {a: null}}",
        "set<tuple<varint, inet>>\niso\n{(100000000000000000000, '::1'), [-1, null], (0, \"1.2.3.4\")}",
        "list<duration>\niso\n[1y2mo3d4h5m6s7ms8us9ns, 'P1Y2MT3H', -1w, $$5µs$$]",
        "vector<float, 3>\niso\n[1.5e10, -Infinity, 0x7fc00001]",
        "timestamp\nEEE d MMM yyyy 'at' hh:mm:ss.SSS a XXX\nWed 25 March 2015 at 12:30:00.250 PM +05:30",
        "set<timestamp>\niso\n{'2023-03-02 10:11:12.345+0000', -292275055-05-16T16:47:04.192Z, 1427278272000}",
        "date\nyyyyMMdd\n20150325",
    ];
    mutate(&seeds, properties::value);
}
