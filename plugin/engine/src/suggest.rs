//! Near matches for a mistyped name.

/// The end of a message, such as `"; did you mean a or b?"`. It is empty if no name is near.
pub fn did_you_mean<S: AsRef<str>>(typed: &str, names: impl IntoIterator<Item = S>) -> String {
    match &nearest_names(typed, names)[..] {
        [] => String::new(),
        near => format!("; did you mean {}?", near.join(" or ")),
    }
}

/// Up to three names that `typed` may be a slip for, the nearest first.
pub fn nearest_names<S: AsRef<str>>(typed: &str, names: impl IntoIterator<Item = S>) -> Vec<String> {
    let typed = typed.to_lowercase();
    let furthest = (typed.len() / 3).clamp(2, 4);
    let mut near: Vec<(usize, String)> = names
        .into_iter()
        .map(|name| (strsim::damerau_levenshtein(&typed, &name.as_ref().to_lowercase()), name.as_ref().to_owned()))
        .filter(|(distance, _)| *distance <= furthest)
        .collect();
    near.sort();
    near.dedup();
    near.iter().take(3).filter(|(distance, _)| *distance <= near[0].0 + 1).map(|(_, name)| name.clone()).collect()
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
