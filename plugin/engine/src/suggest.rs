//! Near matches for a mistyped name.

/// `"; did you mean a or b?"` for the nearest names, or nothing if none is near.
pub fn did_you_mean<S: AsRef<str>>(typed: &str, names: impl IntoIterator<Item = S>) -> String {
    let typed = typed.to_lowercase();
    let furthest = (typed.len() / 3).clamp(2, 4);
    let mut near: Vec<(usize, String)> = names
        .into_iter()
        .map(|name| (strsim::damerau_levenshtein(&typed, &name.as_ref().to_lowercase()), name.as_ref().to_owned()))
        .filter(|(distance, _)| *distance <= furthest)
        .collect();
    near.sort();
    near.dedup();
    let best: Vec<&str> = near.iter().take(3).filter(|one| one.0 <= near[0].0 + 1).map(|one| one.1.as_str()).collect();
    if best.is_empty() { String::new() } else { format!("; did you mean {}?", best.join(" or ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_only_what_is_near() {
        assert_eq!(did_you_mean("usres", ["orders", "Users"]), "; did you mean Users?");
        assert_eq!(did_you_mean("payments", ["orders", "users"]), "");
    }
}
