//! Reads an Agent Skills `SKILL.md`: YAML front matter between `---` lines, then instructions.

use serde::Deserialize;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct SkillFile {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) body: String,
}

impl SkillFile {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let lines: Vec<&str> = text.trim_start_matches('\u{feff}').trim_start().lines().collect();
        let mut sections = lines.splitn(3, |line| line.trim_end() == "---");
        let (Some([]), Some(front), Some(body)) =
            (sections.next(), sections.next(), sections.next())
        else {
            return Err(
                "it must start with `name` and `description` between two `---` lines".to_owned()
            );
        };
        let field =
            |key| field(front, key).ok_or_else(|| format!("its front matter has no `{key}`"));
        Ok(Self {
            name: field("name")?,
            description: field("description")?,
            body: body.join("\n").trim().to_owned(),
        })
    }
}

/// Each field is read alone, and as plain text where it is not YAML, since published skills often
/// have an unquoted colon in their description.
fn field(front: &[&str], key: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Field {
        value: String,
    }

    let value_of = |line: &&str| {
        line.split_once(':')
            .filter(|(name, _)| name.trim_end().eq_ignore_ascii_case(key))
            .map(|(_, value)| value.to_owned())
    };
    let (start, first) =
        front.iter().enumerate().find_map(|(index, line)| Some((index, value_of(line)?)))?;
    let rest = front[start + 1..]
        .iter()
        .take_while(|line| line.is_empty() || line.starts_with([' ', '\t']));
    let written = [first.as_str()].into_iter().chain(rest.copied()).collect::<Vec<_>>().join("\n");
    let value = serde_saphyr::from_str(&format!("value: {written}\n"))
        .map_or(written, |field: Field| field.value);
    Some(value.split_whitespace().collect::<Vec<_>>().join(" ")).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_front_matter_as_people_write_it() {
        let expected = SkillFile {
            name: "pdf".to_owned(),
            description: "Use for PDFs: merging and forms".to_owned(),
            body: "# Steps\n---\nOpen it.".to_owned(),
        };
        for front in [
            "name: pdf\ndescription: Use for PDFs: merging and forms",
            "description: >-\n  Use for PDFs:\n  merging and forms\nmetadata:\n  name: other\nname: 'pdf' # comment",
            "Name: pdf\ndescription: \"Use for PDFs: merging and forms\"\nallowed-tools: Bash(git:*) [x",
        ] {
            let text = format!("---\n{front}\n---\n\n# Steps\n---\nOpen it.\n");
            assert_eq!(SkillFile::parse(&text).as_ref(), Ok(&expected));
            assert_eq!(
                SkillFile::parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).as_ref(),
                Ok(&expected)
            );
        }
        assert!(SkillFile::parse("# No front matter").unwrap_err().contains("`---`"));
        assert!(SkillFile::parse("---\nname: a\n---\n").unwrap_err().contains("`description`"));
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_plain_description_comes_back(description in "[a-zé]{5,8}(:? [a-z,()]{1,8}){0,6}") {
            let file = SkillFile::parse(&format!("---\nname: a\ndescription: {description}\n---\n"));
            assert_eq!(file.unwrap().description, description);
        }
    }
}
