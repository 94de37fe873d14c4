use cql::Partitioner;
use cql::Scalar::{self, *};

fn token(partitioner: Partitioner, columns: &[(Scalar, &str)]) -> i128 {
    let mut values = vec![Vec::new(); columns.len()];
    for ((scalar, text), value) in columns.iter().zip(&mut values) {
        cql::text::read(*scalar, text.as_bytes(), value).unwrap();
    }
    let mut key = Vec::new();
    cql::partition_key(values.iter().map(Vec::as_slice), &mut key);
    partitioner.token(&key)
}

#[test]
fn murmur3_tokens_are_those_recorded_from_cassandra() {
    for (columns, expected) in [
        (&[(Text, "1")][..], 8213365047359667313),
        (&[(Text, "é漢😀")], 2567872333687212108),
        (&[(Int, "-1")], 7297452126230313552),
        (&[(Double, "-0.0")], 9204767954415360687),
        (&[(Inet, "2001:db8:0:0:1:0:0:ab")], 3470921994415656189),
        (&[(Text, ""), (Text, "a")], -3901752403867371625),
        (&[(Int, "7"), (Uuid, "3920dd7d-dcbf-4c2e-bbe5-f300b720ae0d")], 6205453935505101255),
    ] {
        assert_eq!(token(Partitioner::Murmur3, columns), expected, "{columns:?}");
    }
}

#[test]
fn a_key_of_every_type_has_the_recorded_token() {
    let types = "text ascii boolean blob timestamp time date uuid timeuuid tinyint smallint int bigint varint decimal \
        double float inet";
    let row = "é漢😀,~,0,/w==,1969-12-31T23:59:59.999Z,23:59:59.999999,1969-12-31,ffffffff-ffff-4fff-bfff-ffffffffffff,\
        00000000-0000-1000-8000-000000000000,-128,-32768,-2147483648,-9223372036854775808,-1180591620717411303424,\
        -1E-30,-1.7976931348623157E308,1.4E-45,2001:db8:0:0:0:0:0:1";
    let columns: Vec<_> = types.split(' ').map(|name| Scalar::from_name(name).unwrap()).zip(row.split(',')).collect();
    assert_eq!(token(Partitioner::Murmur3, &columns), 5036631859562340100);
}

#[test]
fn a_random_token_is_the_magnitude_of_the_signed_md5() {
    // RFC 1321 gives the digests of "a" and "abc"; the second is negative.
    assert_eq!(Partitioner::Random.token(b"a"), 0x0cc175b9c0f1b6a831c399e269772661);
    assert_eq!(Partitioner::Random.token(b"abc"), -(0x900150983cd24fb0d6963f7d28e17f72u128 as i128));
}

#[test]
fn partitioners_are_known_by_class_name() {
    for partitioner in [Partitioner::Murmur3, Partitioner::Random] {
        assert_eq!(Partitioner::from_class_name(partitioner.class_name()), Some(partitioner));
    }
    assert_eq!(Partitioner::from_class_name("org.apache.cassandra.dht.ByteOrderedPartitioner"), None);
}
