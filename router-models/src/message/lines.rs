//! Gives each line of a message its role, by the headings, labels, rules and quotation marks above it.

use std::borrow::Cow;

use super::elements::HTML;
use super::labels::Label;
use super::outline::Outline;
use super::wording::{self, Pattern, pattern};
use super::{Role, mail, prose};

/// How many lines are read at each end of a span.
const OUTER_LINES: usize = 120;

/// Where a client has put a template or a quoted mail on one line.
static INLINE_BREAK: Pattern = pattern!(
    r"([.?!]) +((?-i:(?:User )?(?:Question|Query|Context|Answer): |On [^.?!\n]{3,80} wrote:))"
);
static LINE_TAG: Pattern = pattern!(r"<(br|hr) ?/?>|</(p|div|li|tr|h[1-6])>");
/// Layout, and mentions in Slack or Discord.
static OTHER_TAG: Pattern = pattern!(&format!(r"</?({HTML})( [^<>]*)?>|<[@!#][^<> ]{{1,40}}>"));
/// `## Title`, `**Title**`, `[Title]`, `=== Title ===` or `<<Title>>`.
static HEADING: Pattern = pattern!(
    r"^(?:#{1,6} +(.+)|\*\*([^*]+)\*\*:?|\[([^\[\]]+)\]:?|[-=*_#<~]{2,} *([^-=*_#<>~ ].*?) *[-=*_#>~]{2,})$"
);
/// `Label: text`, `**Label:** text` or `[Label] text`.
static FIELD: Pattern =
    pattern!(r"^(?:[#*]* ?([^:：.,?!\[*]{1,40})\**(?::\**(?: |$)|：)|\[([^\[\]]{1,40})\]:? )(.*)$");

pub(super) fn has_structure(line: &str) -> bool {
    line.contains(['\n', '<', '`', '{']) || INLINE_BREAK.is_match(line)
}

/// Adds the lines of one span, which has `role`, to `outline`.
pub(super) fn read(outline: &mut Outline, role: Role, span: &str) {
    let span = without_markup(span);
    let mut lines: Vec<&str> = span.lines().map(str::trim).collect();
    if lines.len() > 2 * OUTER_LINES {
        lines.drain(OUTER_LINES..lines.len() - OUTER_LINES);
    }
    let repeats = prose::Repeats::among(&lines);
    let section = Section::of(role);
    Reader { outline, repeats, base: role, section, has_body: false, continues: false }
        .read(&lines);
}

fn without_markup(text: &str) -> Cow<'_, str> {
    let text = INLINE_BREAK.replace_all(text, "$1\n$2");
    if !["</", "<br", "<@", "<!", "<#"].iter().any(|mark| text.contains(mark)) {
        return text;
    }
    let text = LINE_TAG.replace_all(&text, "\n");
    OTHER_TAG.replace_all(&text, "").replace("&nbsp;", " ").into()
}

#[derive(Clone, Copy)]
struct Section {
    role: Role,
    /// Whether it ends at the next blank line, and not only at the next label.
    is_one_paragraph: bool,
    is_empty: bool,
    /// How many `#` its heading has.
    depth: usize,
}

impl Section {
    fn of(role: Role) -> Self {
        Self { role, is_one_paragraph: false, is_empty: true, depth: 0 }
    }
}

/// Reads the lines of one span.
struct Reader<'a> {
    outline: &'a mut Outline,
    repeats: prose::Repeats,
    /// The span's own role.
    base: Role,
    section: Section,
    /// Whether the user has said anything yet, so that a signature may follow.
    has_body: bool,
    /// Whether the last line was prose that the next may continue.
    continues: bool,
}

impl Reader<'_> {
    fn read(&mut self, lines: &[&str]) {
        let mut position = 0;
        while position < lines.len() {
            let starts_paragraph = position == 0 || lines[position - 1].is_empty();
            position += self.step(&lines[position..], starts_paragraph);
        }
    }

    /// Reads the first of `lines`, and any that go with it. Returns how many those were.
    fn step(&mut self, lines: &[&str], starts_paragraph: bool) -> usize {
        let line = lines[0];
        let continues = std::mem::take(&mut self.continues);
        if line.is_empty() {
            self.end_paragraph(lines);
            return 1;
        }
        if let Some(quoted) = line.strip_prefix('>').filter(|_| !line.ends_with(">>")) {
            self.outline.set_aside(Role::Material, quoted.trim_start());
            return 1;
        }
        if is_rule(line) {
            return self.rule(lines);
        }
        if let Some(read) = self.other_mail(lines).or_else(|| self.label(lines)) {
            return read;
        }
        let is_own = self.section.role.may_be_own();
        let has_only_subject = || self.outline.subject().is_some() && mail::is_closing(line);
        if is_own
            && (self.has_body || has_only_subject())
            && mail::starts_signature(lines, starts_paragraph)
        {
            self.section = Section::of(Role::Boilerplate);
        } else if wording::is_postscript(line) && self.section.role == Role::Boilerplate {
            self.section = Section { is_one_paragraph: true, ..Section::of(self.base) };
        }
        self.add(line, continues);
        1
    }

    fn end_paragraph(&mut self, rest: &[&str]) {
        let Section { role, is_one_paragraph, is_empty, .. } = self.section;
        // A template may end its documents with nothing but the request.
        let is_last_chance = || {
            let mut last = rest.iter().skip_while(|line| line.is_empty());
            !role.may_be_own()
                && !last.any(|line| line.is_empty() || is_rule(line) || HEADING.is_match(line))
                && !self.outline.has_own_words()
        };
        if !is_empty && (is_one_paragraph || is_last_chance()) {
            self.section = Section::of(self.base);
        }
        if !self.section.role.may_be_own() {
            self.outline.set_aside(self.section.role, "");
        }
    }

    /// Two equal rules enclose material, and one alone ends it or starts a footer.
    fn rule(&mut self, lines: &[&str]) -> usize {
        if self.section.role == Role::Request && self.section.is_empty {
            return 1;
        }
        let is_request =
            |line: &&&str| labelled(line).is_some_and(|(label, _)| label.role() == Role::Request);
        let before_request = lines.iter().take_while(|line| !is_request(line)).count();
        let closing =
            lines[..before_request].iter().rposition(|line| *line == lines[0]).unwrap_or(0);
        let is_footer = self.has_body && self.outline.has_own_words();
        if closing > 0 {
            self.outline.is_templated |= !is_footer;
            self.outline.set_aside(Role::Material, &lines[1..closing].join("\n"));
        }
        self.section = match is_footer && (closing == 0 || !self.section.role.may_be_own()) {
            true => Section::of(Role::Material),
            false => Section::of(self.base),
        };
        closing + 1
    }

    /// Another mail runs to the end, unless each of its lines is marked as quoted.
    fn other_mail(&mut self, lines: &[&str]) -> Option<usize> {
        if !self.section.role.may_be_own() && !self.has_body {
            return None;
        }
        let is_wrapped = |next: &&&str| {
            lines[0].contains(|c: char| c.is_ascii_digit())
                && !lines[0].ends_with(['.', '?', '!'])
                && next.len() < 50
                && !next.starts_with("On ")
                && mail::is_attribution(next)
        };
        let introduction = match lines.get(1).filter(is_wrapped) {
            _ if mail::is_attribution(lines[0]) => 1,
            Some(_) => 2,
            None if self.has_body && mail::starts_headers(lines) => 0,
            None => labelled(lines[0]).filter(|(label, _)| label.is_other_mail()).map(|_| 1)?,
        };
        // Without a date, a mail program did not write this line, so it may hold the request.
        if introduction == 1
            && lines[0].split(' ').count() > 5
            && !lines[0].contains(char::is_numeric)
        {
            self.add(lines[0], false);
        }
        let rest = &lines[introduction..];
        if rest.iter().find(|line| !line.is_empty()).is_some_and(|line| line.starts_with('>')) {
            self.outline.is_trimmed = true;
            return Some(introduction.max(1));
        }
        self.outline.set_aside(Role::Material, &rest.join("\n"));
        Some(lines.len())
    }

    /// Reads a heading or a field, if the first of `lines` is one that says whose its text is.
    fn label(&mut self, lines: &[&str]) -> Option<usize> {
        let line = lines[0];
        let is_underlined = lines.get(1).is_some_and(|next| is_rule(next)) && line.len() < 30;
        let bare = || {
            Some((Label::new(line), ""))
                .filter(|(label, _)| is_underlined && label.role() != Role::Unknown)
        };
        let Some((label, value)) = labelled(line).or_else(bare) else {
            return self.introduction(line);
        };
        let is_own = self.section.role.may_be_own();
        let depth = line.bytes().take_while(|byte| *byte == b'#').count();
        let is_short = value.split(' ').count() <= 3 && !value.ends_with(['?', '？']);
        let role = match label.role() {
            _ if label.is_end() || line.starts_with("[/") => self.base,
            _ if label.is_answer() => {
                self.outline.is_answered = true;
                self.outline.ends_answered = !value.is_empty();
                Role::Boilerplate
            }
            // A citation's number.
            Role::Unknown
                if line.starts_with('[')
                    && !value.is_empty()
                    && line[1..].starts_with(char::is_numeric) =>
            {
                Role::Material
            }
            Role::Request if label.is_speaker() && is_short && !value.is_empty() => {
                return Some(self.skip());
            }
            Role::Unknown if !is_own && depth > 0 && depth == self.section.depth => Role::Unknown,
            Role::Subject | Role::Unknown if !is_own => return None,
            // People write these in the middle of their own messages.
            _ if label.is_remark()
                && is_own
                && self.has_body
                && !self.outline.is_templated
                && depth == 0 =>
            {
                return None;
            }
            Role::Unknown
                if value.is_empty() && HEADING.is_match(line) && self.base != Role::Request =>
            {
                Role::Unknown
            }
            Role::Unknown
                if !value.is_empty()
                    && (mail::is_header(line) || (is_short && lines.len() > 1)) =>
            {
                return Some(self.skip());
            }
            Role::Unknown => return None,
            role => role,
        };
        if role == Role::Request && std::mem::take(&mut self.outline.is_answered) {
            self.outline
                .paragraphs
                .retain(|paragraph| !matches!(paragraph, Some((Role::Request, _))));
        }
        self.outline.is_templated |=
            !role.may_be_own() && (value.is_empty() || label.is_answer() || !self.has_body);
        self.outline.is_trimmed = true;
        let outer = self.section;
        self.section =
            Section { is_one_paragraph: !value.is_empty() && is_own, depth, ..Section::of(role) };
        if !value.is_empty() {
            self.add(value, false);
            self.section.is_one_paragraph |= role.may_be_own();
        }
        if role == Role::Subject && !value.is_empty() {
            self.section = outer;
            self.continues = false;
        }
        Some(1)
    }

    /// A sentence such as "Here are some documents that may help:" is a label too.
    fn introduction(&mut self, line: &str) -> Option<usize> {
        let introduces = line.ends_with([':', '：']) && wording::names_material(line);
        (introduces && self.section.role.may_be_own()).then(|| {
            self.add(line, false);
            self.outline.is_templated |= wording::is_instruction(line);
            self.section = Section::of(Role::Material);
            1
        })
    }

    /// Leaves out a field such as `Department: Sales`.
    fn skip(&mut self) -> usize {
        self.outline.is_trimmed = true;
        1
    }

    fn add(&mut self, line: &str, continues: bool) {
        let role = self.section.role;
        self.section.is_empty = false;
        if !role.may_be_own() {
            return self.outline.set_aside(role, line);
        }
        for (position, unit) in prose::units_of(line).into_iter().enumerate() {
            if !prose::is_prose(unit) || self.repeats.has(unit) {
                self.outline.add_paste(unit);
                self.continues = false;
                continue;
            }
            self.has_body = self.has_body
                || (role != Role::Subject && wording::substance(unit).next().is_some());
            match self.outline.paragraphs.last_mut() {
                Some(Some((_, paragraph)))
                    if continues && position == 0 && !prose::starts_anew(unit) =>
                {
                    paragraph.extend([" ", unit])
                }
                _ => self.outline.paragraphs.push(Some((role, unit.to_owned()))),
            }
            self.continues = prose::may_be_wrapped(unit);
        }
    }
}

/// A heading's label, or a field's label and its text.
fn labelled(line: &str) -> Option<(Label, &str)> {
    if !line.contains([':', '：']) && line.starts_with(char::is_alphabetic) {
        return None;
    }
    if let Some(field) = FIELD.captures(line) {
        let label = field.get(1).or(field.get(2))?.as_str();
        let value = field.get(3)?.as_str().trim();
        if label.split(' ').count() <= 4 {
            return Some((Label::new(label), value));
        }
    }
    let title = HEADING.captures(line)?.iter().skip(1).flatten().next()?.as_str();
    (title.split(' ').count() <= 6).then(|| (Label::new(title), ""))
}

fn is_rule(line: &str) -> bool {
    line.len() >= 3 && line.chars().all(|c| "-=_*~\"'#─—".contains(c))
}
