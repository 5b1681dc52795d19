//! What the name of a tag, a heading or a field says about the text under it.

/// Whose words a piece of a message is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// Labelled as the user's request.
    Request,
    /// Prose with no label, which is usually the user's.
    Plain,
    /// The subject of a mail or a ticket.
    Subject,
    /// Under a label that says nothing. It is the user's only if nothing else is.
    Unknown,
    /// Quoted, forwarded, retrieved or pasted.
    Material,
    /// In a code fence.
    Code,
    /// A signature, or a template's instructions.
    Boilerplate,
}

impl Role {
    pub(super) fn may_be_own(self) -> bool {
        matches!(self, Self::Request | Self::Plain | Self::Subject | Self::Unknown)
    }
}

const REQUESTS: &str = "q question query request task message msg input prompt ask inquiry enquiry \
    issue problem feedback instruction description body utterance complaint goal \
    frage anfrage pregunta consulta domanda demande pergunta вопрос 问题 用户问题 質問";
const SPEAKERS: &str = "user human customer 用户";
const ANSWERS: &str =
    "a answer response reply assistant ai bot agent antwort respuesta réponse 回答";
const SUBJECTS: &str =
    "subject title summary betreff objet asunto oggetto assunto onderwerp тема 主题";
const MATERIALS: &str = "context source document doc file attachment environment env history memory \
    memories note reference passage excerpt extract snippet result knowledge kb article chunk \
    background information info metadata data transcript conversation thread log output trace \
    workspace editor selection tab profile evidence faq record page quote blockquote material \
    hit match matches finding clipboard terminal state reminder questions queries messages requests \
    tasks tickets kontext quelle quellen contexto contexte contesto контекст 上下文 资料 参考资料";
const BOILERPLATES: &str = "instructions guidelines guidance rules format system signature disclaimer \
    footer role persona constraints example examples style head script policy";
/// Before a word for a request, these say that it is not the one being made.
const OTHERS: &str = "previous earlier prior past older recent related similar suggested sample \
    quoted forwarded retrieved assistant ai bot agent tool error commit log open";
const FILLERS: &str = "text content str string me s";
const PREPOSITIONS: &str = "for from of to by about in on";

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// A label's words in lower case, up to any preposition, so that the last is its head.
pub(super) struct Label(Vec<String>);

impl Label {
    const MAX_BYTES: usize = 80;

    /// Splits `user_query`, `userQuery` and `User query 2` alike.
    pub(super) fn new(label: &str) -> Self {
        let mut spaced = String::new();
        let mut follows_lower_case = false;
        for c in label[..label.floor_char_boundary(Self::MAX_BYTES)].chars() {
            spaced.extend((c.is_uppercase() && follows_lower_case).then_some(' '));
            spaced.extend(if c.is_alphabetic() { c } else { ' ' }.to_lowercase());
            follows_lower_case = c.is_lowercase();
        }
        let words = spaced.split_whitespace();
        let words = words.skip_while(|word| ["begin", "start", "of", "the"].contains(word));
        let words = words.take_while(|word| !is_among(word, PREPOSITIONS));
        Self(words.filter(|word| !is_among(word, FILLERS)).map(str::to_owned).collect())
    }

    fn has(&self, list: &str) -> bool {
        self.0.iter().any(|word| is_among(word, list))
    }

    fn head_is(&self, list: &str) -> bool {
        self.0.last().is_some_and(|head| is_among(head, list))
    }

    /// Whether it names who speaks, as `User` does, and so may be followed by only a name.
    pub(super) fn is_speaker(&self) -> bool {
        self.head_is(SPEAKERS)
    }

    pub(super) fn is_answer(&self) -> bool {
        self.head_is(ANSWERS)
    }

    /// Whether a person may well use it for more of their own request.
    pub(super) fn is_remark(&self) -> bool {
        matches!(&self.0[..], [only] if is_among(only, "note instructions"))
            || self.head_is("needed required")
    }

    pub(super) fn is_end(&self) -> bool {
        self.0.first().is_some_and(|first| first == "end")
    }

    /// Whether it introduces another mail, as `Original Message` does.
    pub(super) fn is_other_mail(&self) -> bool {
        self.has("original forwarded previous quoted") && self.head_is("message mail email")
    }

    pub(super) fn role(&self) -> Role {
        let is_material = |word: &String| {
            is_among(word, MATERIALS)
                || word.strip_suffix('s').is_some_and(|w| is_among(w, MATERIALS))
        };
        if self.has(BOILERPLATES) {
            Role::Boilerplate
        } else if self.is_other_mail() || (self.has(OTHERS) && self.0.len() > 1) {
            Role::Material
        } else if self.head_is(REQUESTS) || self.is_speaker() {
            Role::Request
        } else if self.0.iter().any(is_material) {
            Role::Material
        } else if self.head_is(SUBJECTS) {
            Role::Subject
        } else {
            Role::Unknown
        }
    }
}
