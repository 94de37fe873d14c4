//! The backfill from end to end, on real servers. One binary, so that all its tests share them.

mod extension;
mod packages;
mod proxy;
mod support;
