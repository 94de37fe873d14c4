use cql::Scalar::{self, *};
use cql::text;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn written(scalar: Scalar, value: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    text::write(scalar, value, &mut out);
    out
}

fn read(scalar: Scalar, text: &[u8]) -> Result<Vec<u8>, text::Error> {
    let mut out = Vec::new();
    text::read(scalar, text, &mut out).map(|()| out)
}

fn typed(scalar: Scalar, text: &str) -> Result<Vec<u8>, text::Error> {
    let mut out = Vec::new();
    text::read_typed(scalar, text, &mut out).map(|()| out)
}

#[test]
fn values_have_the_text_of_the_java_tool() {
    for (scalar, value, text) in [
        (Boolean, "01", "1"),
        (Blob, "d31001", "0xAB"),
        (TinyInt, "80", "-128"),
        (BigInt, "8000000000000000", "-9223372036854775808"),
        (Varint, "0080", "128"),
        (Varint, "c00000000000000000", "-1180591620717411303424"),
        (Decimal, "000000026e", "1.10"),
        (Decimal, "fffffffd01", "1E+3"),
        (Decimal, "0000001eff", "-1E-30"),
        (Decimal, "0000000a00", "0E-10"),
        (Decimal, "0000000601", "0.000001"),
        (Decimal, "0000000701", "1E-7"),
        (Double, "0000000000000001", "4.9E-324"),
        (Double, "ffefffffffffffff", "-1.7976931348623157E308"),
        (Double, "8000000000000000", "-0.0"),
        (Double, "416312d000000000", "1.0E7"),
        (Double, "3f50624dd2f1a9fc", "0.001"),
        (Double, "7ff8000000000000", "NaN"),
        (Float, "00000001", "1.4E-45"),
        (Float, "7f7fffff", "3.4028235E38"),
        (Float, "ff800000", "-Infinity"),
        (Timestamp, "ffffffffffffffff", "1969-12-31T23:59:59.999Z"),
        (Timestamp, "00000000000005dc", "1970-01-01T00:00:01.5Z"),
        (Timestamp, "0000e677d21fdc00", "+10000-01-01T00:00:00Z"),
        (Timestamp, "8000000000000000", "-292275055-05-16T16:47:04.192Z"),
        (Date, "7fffffff", "1969-12-31"),
        (Date, "00000000", "-5877641-06-23"),
        (Time, "0000000000000000", "00:00:00"),
        (Time, "00000362d417ae01", "01:02:03.000000001"),
        (Inet, "01020304", "1.2.3.4"),
        (Inet, "00000000000000000000ffff01020304", "0:0:0:0:0:ffff:102:304"),
        (Uuid, "3920dd7ddcbf4c2ebbe5f300b720ae0d", "3920dd7d-dcbf-4c2e-bbe5-f300b720ae0d"),
        (Duration, "1b0501", "-1y2mo3d1ns"),
        (Int, "", ""),
        (Boolean, "02", "0x02"),
        (Varint, "0001", "0x0001"),
        (Float, "7fc00001", "0x7fc00001"),
        (Time, "ffffffffffffffff", "0xffffffffffffffff"),
    ] {
        let value = hex::decode(value).unwrap();
        assert_eq!(String::from_utf8(written(scalar, &value)).unwrap(), text);
        assert_eq!(read(scalar, text.as_bytes()).as_ref(), Ok(&value), "{text}");
        assert!(scalar == Blob || typed(scalar, text) == Ok(value), "{text}");
    }
}

#[test]
fn typed_values_equal_their_plain_form() {
    for (scalar, text, plain) in [
        (Text, " a ", " a "),
        (Int, " +7\u{a0}", "7"),
        (Boolean, "YES", "1"),
        (Boolean, "False", "0"),
        (Blob, "0xCAFE", "yv4="),
        (Blob, "yv4=", "yv4="),
        (Blob, "0x", ""),
        (Decimal, ".50", "0.50"),
        (Double, "1.9999999999999998E23", "2.0E23"),
        (Inet, "::1", "0:0:0:0:0:0:0:1"),
        (Uuid, "3920DD7D-DCBF-4C2E-BBE5-F300B720AE0D", "3920dd7d-dcbf-4c2e-bbe5-f300b720ae0d"),
        (Timestamp, "2023-03-02 10:11:12.345000+0000", "2023-03-02T10:11:12.345Z"),
        (Timestamp, "2023-03-02T10:11-05:30", "2023-03-02T15:41:00Z"),
        (Timestamp, "2023-03-02 10:11:12 UTC", "2023-03-02T10:11:12Z"),
        (Timestamp, "2024-02-29", "2024-02-29T00:00:00Z"),
        (Timestamp, "-1000", "1969-12-31T23:59:59Z"),
        (Time, "9:05", "09:05:00"),
        (Duration, "P1Y2M1WT90M", "1y2mo7d1h30m"),
    ] {
        assert_eq!(written(scalar, &typed(scalar, text).unwrap()), plain.as_bytes(), "{text}");
    }
}

#[test]
fn typed_values_are_never_guessed_or_rounded() {
    for (scalar, texts) in [
        (Ascii, &["é"][..]),
        (Int, &["1.5", "1,000", "2147483648", "0x10", "0x00000010", " ", "1e3"]),
        (Varint, &["1_000", "-", "0x10", "--1"]),
        (Decimal, &["1,5", ".", "1e", "1e9999999999", "1.2.3"]),
        (Float, &["1e39", "1e-50", "1,5", "-nan"]),
        (Boolean, &["2", "on"]),
        (Blob, &["0xabc", "0xzz", "a"]),
        (Date, &["2023-02-29", "03/02/2023", "23-03-02", "20230302", "2023-03-02 10:00"]),
        (Time, &["24:00:00", "10:11:60", "10:11:12.1234567891", "1030"]),
        (Timestamp, &["2023-03-02 10:11:12.3456", "2023-03-02 10:11 EST", "2023-03-02 1:00 PM", "1.5"]),
        (TimeUuid, &["3920dd7d-dcbf-4c2e-bbe5-f300b720ae0d"]),
        (Inet, &["localhost", "1.2.3"]),
        (Duration, &["1", "1m1h", "1.5h", "P", "3000000000d"]),
    ] {
        for text in texts {
            assert_eq!(typed(scalar, text), Err(text::Error(scalar)), "{text}");
        }
    }
    assert!(typed(Varint, &"9".repeat(text::MAX_DIGITS + 1)).is_err());
    assert_eq!(text::Error(Date).to_string(), "expected a date such as 2023-03-02");
}

fn values() -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), Just(0), Just(0xff), Just(0x7f), Just(0x80)];
    prop_oneof![Just(3), Just(4), Just(8), Just(16), 0..24usize]
        .prop_flat_map(move |length| prop::collection::vec(byte.clone(), length))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_bytes_read_back(value in values()) {
        for scalar in Scalar::ALL {
            prop_assert_eq!(&read(scalar, &written(scalar, &value)).unwrap(), &value, "{}", scalar);
        }
    }

    #[test]
    fn any_text_is_read_or_leaves_the_output_alone(text in "[-+0-9:.eExTZPhmsµ ]{0,24}") {
        for scalar in Scalar::ALL {
            let mut out = vec![7];
            prop_assert!(text::read_typed(scalar, &text, &mut out).is_ok() || out == [7]);
        }
    }

    #[test]
    fn timestamps_agree_with_a_calendar_library(millis in -62_135_596_800_000..253_402_000_000_000i64) {
        let expected = jiff::Timestamp::from_millisecond(millis).unwrap().to_string();
        prop_assert_eq!(written(Timestamp, &millis.to_be_bytes()), expected.as_bytes());
    }
}
