//! The last step of a conversion.

/// Always returns `Some`, so that a conversion can end in one expression.
#[inline]
pub(super) fn append(out: &mut Vec<u8>, bytes: &[u8]) -> Option<()> {
    out.extend_from_slice(bytes);
    Some(())
}
