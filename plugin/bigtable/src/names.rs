//! The names of projects, instances, tables and buckets.

/// Refuses a name that could change the meaning of the resource path or header that it goes into.
pub fn parse_id(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
    let is_valid = !text.is_empty() && !text.starts_with('.') && text.chars().all(is_plain);
    is_valid.then(|| text.to_owned()).ok_or("expected a name of letters, digits, hyphens, underscores and dots")
}
