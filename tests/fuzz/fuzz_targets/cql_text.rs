//! Any bytes of any type survive their text form, and any text is read or refused.

#![no_main]

use cql::{Scalar, text};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for scalar in Scalar::ALL {
        let (mut written, mut read) = (Vec::new(), Vec::new());
        text::write(scalar, bytes, &mut written);
        text::read(scalar, &written, &mut read).unwrap();
        assert_eq!(read, bytes, "{scalar}");
        assert!(text::read_typed(scalar, &String::from_utf8_lossy(bytes), &mut read).is_ok() || read == bytes);
    }
});
