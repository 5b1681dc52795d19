//! A message's paragraphs by their roles, and which of them are the user's own.

use super::elements::Span;
use super::{Role, lines, mail, wording};
use crate::text;

/// How much of a span is read, half from each end.
const MAX_SPAN_BYTES: usize = 12 << 10;
/// How many spans that may be the user's are read at each end of a message, besides labelled ones.
const OUTER_SPANS: usize = 3;
const MAX_MATERIAL_BYTES: usize = 4 << 10;

#[derive(Default)]
pub(super) struct Outline {
    /// Paragraphs that may be the user's, in order. `None` stands where material comes between them.
    pub(super) paragraphs: Vec<Option<(Role, String)>>,
    pub(super) material: String,
    pub(super) has_code: bool,
    pub(super) is_trimmed: bool,
    pub(super) parsed_bytes: usize,
    /// Whether a program seems to have put it together.
    pub(super) is_templated: bool,
    /// Whether an answer has come since the last labelled request, as in a transcript.
    pub(super) is_answered: bool,
    /// Whether the last such answer is filled in, as in a list of examples, and not left for a model.
    pub(super) ends_answered: bool,
}

impl Outline {
    pub(super) fn of_line(line: &str) -> Self {
        Self { paragraphs: vec![Some((Role::Plain, line.to_owned()))], ..Self::default() }
    }

    pub(super) fn of(spans: &[Span<'_>]) -> Self {
        let mut outline = Self::default();
        let count = |role: fn(Role) -> bool| spans.iter().filter(|span| role(span.role)).count();
        let mut own_left = count(Role::may_be_own);
        let mut requests_left = count(|role| role == Role::Request);
        let mut own_read = 0;
        for Span { role, text } in spans {
            outline.is_templated |= !matches!(role, Role::Plain | Role::Code);
            outline.has_code |= *role == Role::Code;
            if !role.may_be_own() {
                outline.set_aside(*role, text);
                continue;
            }
            own_left -= 1;
            requests_left -= usize::from(*role == Role::Request);
            let is_late_request = *role == Role::Request && requests_left < OUTER_SPANS;
            if own_read < OUTER_SPANS || own_left < OUTER_SPANS || is_late_request {
                own_read += 1;
                outline.read_span(*role, text);
            }
        }
        outline
    }

    fn read_span(&mut self, role: Role, span: &str) {
        let kept = text::outer_lines(span, MAX_SPAN_BYTES);
        self.is_trimmed |= kept.len() < span.len();
        self.parsed_bytes += kept.len();
        lines::read(self, role, &kept);
    }

    /// Keeps a line of a log or of code. It does not separate the sentences around it.
    pub(super) fn add_paste(&mut self, line: &str) {
        self.is_trimmed = true;
        if self.material.len() < MAX_MATERIAL_BYTES {
            self.material.extend([line, "\n"]);
        }
    }

    pub(super) fn set_aside(&mut self, role: Role, text: &str) {
        self.is_trimmed = true;
        if role == Role::Material && !matches!(self.paragraphs.last(), Some(None)) {
            self.paragraphs.push(None);
        }
        if role != Role::Boilerplate && self.material.len() < MAX_MATERIAL_BYTES {
            self.material.push_str(&text[..text.floor_char_boundary(MAX_MATERIAL_BYTES)]);
            self.material.push('\n');
        }
    }

    /// The user's own sentences, in the runs that material separates.
    pub(super) fn own_sentences(&self) -> Vec<Vec<String>> {
        let is_asked = |sentence: &str| !(self.is_templated && wording::is_instruction(sentence));
        // In a mail that a person wrote, a label such as `Problem:` does not mark the rest as someone else's.
        let labelled: &[Role] = match self.is_templated {
            true if self.is_answered && self.ends_answered => &[Role::Plain],
            true => &[Role::Request],
            false => &[Role::Request, Role::Plain],
        };
        let preferences =
            [labelled, &[Role::Request], &[Role::Plain], &[Role::Subject, Role::Unknown]];
        let mut found = preferences.iter().map(|roles| self.sentences(roles, is_asked));
        let Some(mut groups) = found.find(|groups| !groups.is_empty()) else {
            return self.courtesies();
        };
        if wording::says_little(groups.iter().flatten()) {
            let more = self.sentences(&[Role::Subject, Role::Unknown], is_asked);
            groups = if more.is_empty() { groups } else { more };
        }
        groups
    }

    /// The subject or title, unless it is that of an earlier mail.
    pub(super) fn subject(&self) -> Option<&str> {
        let mut paragraphs = self.paragraphs.iter().flatten();
        let (_, subject) = paragraphs.find(|(role, _)| *role == Role::Subject)?;
        (!mail::is_reply_subject(subject)).then_some(subject)
    }

    fn sentences(&self, roles: &[Role], is_wanted: impl Fn(&str) -> bool) -> Vec<Vec<String>> {
        let group = |run: &[Option<(Role, String)>]| {
            let paragraphs = run.iter().flatten().filter(|(role, _)| roles.contains(role));
            let paragraphs = paragraphs.filter(|(role, text)| {
                !(*role == Role::Plain && self.is_trimmed && mail::is_first_name(text))
            });
            let sentences = paragraphs.flat_map(|(_, paragraph)| wording::substance(paragraph));
            sentences.filter(|sentence| is_wanted(sentence)).map(str::to_owned).collect::<Vec<_>>()
        };
        self.paragraphs
            .split(Option::is_none)
            .map(group)
            .filter(|group| !group.is_empty())
            .collect()
    }

    /// What is left when a message holds nothing but greetings or instructions.
    fn courtesies(&self) -> Vec<Vec<String>> {
        let first = self.paragraphs.iter().flatten().find(|(_, text)| !text.is_empty());
        first.map(|(_, paragraph)| vec![paragraph.clone()]).into_iter().collect()
    }

    pub(super) fn has_own_words(&self) -> bool {
        let mut sentences =
            self.paragraphs.iter().flatten().flat_map(|(_, text)| wording::substance(text));
        sentences.any(|sentence| !wording::is_instruction(sentence))
    }
}
