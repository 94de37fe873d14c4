//! The binary against Google's emulator, a scripted service and each kind of storage; and the file formats alone.

mod credentials;
mod damage;
mod fake_bigtable;
mod fake_gcs;
mod faults;
mod formats;
mod limits;
mod other_readers;
mod properties;
mod resume;
mod round_trip;
mod storage;
mod support;
