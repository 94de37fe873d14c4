use std::cmp::Reverse;

use cql::Partitioner;
use engine::{CancellationToken, Shard};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::sorter::FAN_IN;
use super::*;

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn shards_and_ranges_together_hold_every_record_in_ring_order(
        rows in prop::collection::vec((0..200u8, 0..4u8, prop_oneof![50 => 0..40usize, 1 => Just(20_000)]), 0..600),
        partitioner in prop::sample::select(&[Partitioner::Murmur3, Partitioner::Random][..]),
        memory in prop::sample::select(&[1, 3000, 1 << 20][..]),
        shards in 1..4u32,
        threads in 1..4usize,
    ) {
        let (folder, stop) = (tempfile::tempdir().unwrap(), CancellationToken::new());
        let mut sorted = Vec::new();
        for ring in Shard::all(shards).map(|shard| Ring::new(partitioner, shard)) {
            let mut sorters: Vec<_> = (0..threads).map(|_| Sorter::new(ring, memory, folder.path(), &stop)).collect();
            for (&(key, order, length), sequence) in rows.iter().zip(0..) {
                let Some(position) = ring.position(&[key]) else { continue };
                let sorter = &mut sorters[sequence as usize % threads];
                sorter.push(&Record { position, sequence, partition_key: &[key], order: &[order], payload: &vec![7; length], is_reference: false });
                sorter.make_room().unwrap();
            }
            let runs: Vec<_> = sorters.into_iter().flat_map(Sorter::finish).collect();
            prop_assert!(runs.len() <= threads * 2 * FAN_IN);
            for range in split_ring(&runs, threads, 1) {
                Merge::new(ring, &runs, range, 0).unwrap().for_each(&stop, |record| {
                    sorted.push(((record.partition_key[0], record.order[0], record.payload.len()), record.sequence));
                    Ok(())
                }).unwrap();
            }
        }
        let mut expected: Vec<_> = rows.into_iter().zip(0..).collect();
        expected.sort_by_key(|&((key, order, _), sequence)| (partitioner.token(&[key]), order, Reverse(sequence)));
        prop_assert_eq!(sorted, expected);
    }
}
