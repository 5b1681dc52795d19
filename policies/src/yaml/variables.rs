//! `${VAR}` inside values. It is expanded after parsing, so a value can never add a key.

use std::collections::BTreeMap;

/// Expands `text` in place, noting each variable in `used`. `$${` is a literal `${`.
pub(super) fn expand(
    text: &mut String,
    variable: &dyn Fn(&str) -> Option<String>,
    used: &mut BTreeMap<String, String>,
) -> Result<(), String> {
    if !text.contains("${") {
        return Ok(());
    }
    let mut expanded = String::new();
    let mut rest = text.as_str();
    while let Some((before, after)) = rest.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            rest = after;
            continue;
        }
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let (name, after) = after
            .split_once('}')
            .filter(|(name, _)| is_name(name))
            .ok_or("a variable is written ${NAME}; for a literal ${, write $${")?;
        let value = match variable(name) {
            Some(value) if !value.trim().is_empty() => value,
            Some(_) => return Err(format!("the variable {name} is empty")),
            None => return Err(format!("the variable {name} is not set")),
        };
        expanded.push_str(&value);
        used.insert(name.to_owned(), value);
        rest = after;
    }
    *text = expanded + rest;
    Ok(())
}

/// What `text` says besides its variables.
pub(crate) fn without_references(text: &str) -> String {
    let mut rest = text.to_owned();
    drop(expand(&mut rest, &|_| Some("\0".to_owned()), &mut BTreeMap::new()));
    rest.replace('\0', "")
}

pub(crate) fn has_reference(text: &str) -> bool {
    text.replace("$${", "").contains("${")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn expanded(text: &str, value: &str) -> Result<String, String> {
        let mut text = text.to_owned();
        expand(&mut text, &|name| (name == "A").then(|| value.to_owned()), &mut BTreeMap::new())?;
        Ok(text)
    }

    #[test]
    fn expands_only_whole_references() {
        assert_eq!(expanded("$5 ${A}/${A} $${A} ^x$", "1").unwrap(), "$5 1/1 ${A} ^x$");
        assert_eq!(expanded("${B}", "1").unwrap_err(), "the variable B is not set");
        assert_eq!(expanded("${A}", " ").unwrap_err(), "the variable A is empty");
        assert!(expanded("${A:-default}", "1").unwrap_err().contains("${NAME}"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_value_is_never_expanded_again(value in "[${}A]{1,12}") {
            prop_assert_eq!(expanded("<${A}>", &value), Ok(format!("<{value}>")));
        }
    }
}
