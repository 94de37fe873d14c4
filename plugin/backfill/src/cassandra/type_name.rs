//! Reads the name of a type as `system_schema` writes it, such as `map<text, frozen<"Address">>`.

use cql::{Scalar, Type, UserType};

/// Finds a user type by its name.
pub type UserTypes<'a> = &'a dyn Fn(&str) -> Option<UserType>;

/// Returns `None` for a counter, and for a type that is or holds a custom one.
pub fn parse(mut text: &str, user_types: UserTypes<'_>) -> Option<Type> {
    take_type(&mut text, user_types).filter(|_| text.is_empty())
}

fn take_type(text: &mut &str, user_types: UserTypes<'_>) -> Option<Type> {
    if text.starts_with('"') {
        return user_types(&take_quoted(text)?).map(Type::User);
    }
    let word = take_word(text);
    if take(text, '<').is_none() {
        return Scalar::from_name(word).map(Type::Scalar).or_else(|| user_types(word).map(Type::User));
    }
    let first = take_type(text, user_types)?;
    let kind = match word {
        "frozen" => first,
        "list" => Type::List(first.into()),
        "set" => Type::Set(first.into()),
        "map" => Type::Map(first.into(), take(text, ',').and_then(|()| take_type(text, user_types))?.into()),
        "vector" => Type::Vector(first.into(), take(text, ',').and_then(|()| take_word(text).parse().ok())?),
        "tuple" => {
            let mut kinds = vec![first];
            while take(text, ',').is_some() {
                kinds.push(take_type(text, user_types)?);
            }
            Type::Tuple(kinds)
        }
        _ => return None,
    };
    take(text, '>').map(|()| kind)
}

fn take(text: &mut &str, symbol: char) -> Option<()> {
    text.strip_prefix(symbol).map(|rest| *text = rest.trim_start())
}

fn take_word<'a>(text: &mut &'a str) -> &'a str {
    let (word, rest) = text.split_at(text.find(['<', '>', ',']).unwrap_or(text.len()));
    *text = rest;
    word
}

/// A doubled quote stands for one.
fn take_quoted(text: &mut &str) -> Option<String> {
    let mut pieces = Vec::new();
    while let Some(inside) = text.strip_prefix('"') {
        let (piece, rest) = inside.split_once('"')?;
        pieces.push(piece);
        *text = rest;
    }
    Some(pieces.join("\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_names_are_read_whole_and_custom_types_are_unknown() {
        let user = UserType { keyspace: "ks".into(), name: "A \"b\", <c>".into(), fields: Vec::new() };
        let find = |name: &str| (name == user.name).then(|| user.clone());
        let vector = Type::Vector(Type::Scalar(Scalar::Float).into(), 3);
        let parsed = parse(r#"map<frozen<"A ""b"", <c>">, vector<float, 3>>"#, &find);
        assert_eq!(parsed, Some(Type::Map(Type::User(user.clone()).into(), vector.into())));
        assert_eq!(["counter", "list<'a.B'>", "list<int"].map(|text| parse(text, &find)), [None, None, None]);
    }
}
