//! The connector's setting `columns`: a Java regular expression that a whole column name must match.

use engine::Failure;
use regex_lite::Regex;

/// Without a pattern, every column passes.
pub struct ColumnFilter(Option<Regex>);

impl ColumnFilter {
    pub fn new(pattern: Option<&str>) -> anyhow::Result<ColumnFilter> {
        let Some(pattern) = pattern.filter(|pattern| !pattern.is_empty()) else { return Ok(ColumnFilter(None)) };
        let refuse = |reason: String| {
            Failure::usage(format!(
                "--columns {pattern} cannot be matched as Java would match it ({reason}); \
                 list the connector's columns instead, as in --columns 'id|name|price'"
            ))
        };
        if let Some(syntax) = differing_syntax(pattern) {
            return Err(refuse(format!("{syntax} is not supported")));
        }
        // The pattern is compiled alone first, since the group around it would balance a stray parenthesis.
        let whole_name = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        Ok(ColumnFilter(Some(whole_name.map_err(|error| refuse(error.to_string()))?)))
    }

    pub fn matches(&self, column: &str) -> bool {
        self.0.as_ref().is_none_or(|pattern| pattern.is_match(column))
    }
}

/// Finds syntax that Java and `regex_lite` may read differently. Their classes and case folding are both ASCII.
fn differing_syntax(pattern: &str) -> Option<String> {
    let (mut rest, mut is_in_class) = (pattern.chars(), false);
    while let Some(letter) = rest.next() {
        let after = rest.as_str();
        let differs = match letter {
            '\\' => match rest.next()? {
                'b' | 'B' | 'x' | 'u' => rest.as_str().starts_with('{'),
                '<' | '>' => true,
                escaped => escaped.is_alphanumeric() && !"dDwWsSAztnrf".contains(escaped),
            },
            '[' if is_in_class => true,
            '[' => {
                is_in_class = true;
                after.starts_with(']') || after.starts_with("^]")
            }
            ']' => {
                is_in_class = false;
                false
            }
            '&' => is_in_class && after.starts_with('&'),
            _ if is_in_class => false,
            '*' | '+' | '?' | '}' => after.starts_with(['+', '*', '{']),
            '(' => after.starts_with('?') && !["?:", "?i)", "?i:"].iter().any(|group| after.starts_with(group)),
            _ => false,
        };
        if differs {
            return Some(std::iter::once(letter).chain(after.chars().take(1 + usize::from(letter == '('))).collect());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::ColumnFilter;

    #[test]
    fn the_whole_name_must_match() {
        let filter = ColumnFilter::new(Some(r"id|name.*|(?i:c)[0-9+]\d{1,2}")).unwrap();
        let names = ["id", "name_2", "C12", "surname", "id2", "ID"];
        assert_eq!(names.map(|name| filter.matches(name)), [true, true, true, false, false, false]);
    }

    #[test]
    fn syntax_that_java_reads_otherwise_is_refused() {
        for pattern in ["a*+a", "[[:alpha:]]", r"\<a", "(?U)a", "(?!secret).*", "[a-z&&[^b]]", r"\Qa\E", "a)|(b", "a\\"]
        {
            assert!(ColumnFilter::new(Some(pattern)).is_err(), "{pattern}");
        }
    }
}
