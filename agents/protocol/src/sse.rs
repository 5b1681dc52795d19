//! Server-sent events, framed on bytes as in the WHATWG HTML standard, section 9.2.

use bytes::{BufMut, BytesMut};

/// A comment that keeps a quiet stream from looking dead to a proxy.
pub const KEEP_ALIVE: &[u8] = b": keep-alive\n\n";

/// One huge event must not cost its size for the rest of the stream.
const KEPT_CAPACITY: usize = 4096;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// One whole event. Its `id` and `retry` fields are dropped, since a relayed stream cannot resume.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Event<'a> {
    /// The `event` field, or empty.
    pub name: &'a [u8],
    /// The `data` lines, joined by line feeds.
    pub data: &'a [u8],
}

impl<'a> Event<'a> {
    /// An event with no name.
    pub fn data(data: &'a [u8]) -> Self {
        Self { name: b"", data }
    }

    /// Whether it is the mark with which chat, and many a service after it, ends a stream.
    pub fn is_done(&self) -> bool {
        self.data.trim_ascii() == b"[DONE]"
    }

    /// Appends the event in wire form.
    pub fn write_to(&self, out: &mut BytesMut) {
        let mut field = |label: &[u8], value: &[u8]| {
            out.put_slice(label);
            out.put_slice(value);
            out.put_u8(b'\n');
        };
        if !self.name.is_empty() {
            field(b"event: ", self.name);
        }
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', self.data).chain([self.data.len()]) {
            field(b"data: ", &self.data[start..end]);
            start = end + 1;
        }
        out.put_u8(b'\n');
    }
}

/// An event grew past the parser's limit.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("one event is larger than the limit of {0} bytes")]
pub struct EventTooLarge(usize);

/// Turns bytes, split anywhere, into events.
#[derive(Debug)]
pub struct Parser {
    limit: usize,
    partial_line: Vec<u8>,
    after_carriage_return: bool,
    at_start: bool,
    name: Vec<u8>,
    data: Vec<u8>,
}

impl Parser {
    /// A parser that holds at most `limit` bytes of one event.
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            partial_line: Vec::new(),
            after_carriage_return: false,
            at_start: true,
            name: Vec::new(),
            data: Vec::new(),
        }
    }

    /// Reads more of the stream, calling `on_event` for each event that it completes.
    pub fn push(
        &mut self,
        mut bytes: &[u8],
        mut on_event: impl FnMut(Event<'_>),
    ) -> Result<(), EventTooLarge> {
        while let Some(&first) = bytes.first() {
            if std::mem::take(&mut self.after_carriage_return) && first == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            let line = &bytes[..end.unwrap_or(bytes.len())];
            if self.pending() + line.len() > self.limit {
                return Err(EventTooLarge(self.limit));
            }
            let Some(end) = end else {
                self.partial_line.extend_from_slice(line);
                break;
            };
            if self.partial_line.is_empty() {
                self.read_line(line, &mut on_event);
            } else {
                let mut whole_line = std::mem::take(&mut self.partial_line);
                whole_line.extend_from_slice(line);
                self.read_line(&whole_line, &mut on_event);
            }
            self.after_carriage_return = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
        }
        Ok(())
    }

    /// The bytes held of an event that is not whole yet.
    pub fn pending(&self) -> usize {
        self.partial_line.len() + self.name.len() + self.data.len()
    }

    fn read_line(&mut self, mut line: &[u8], on_event: &mut impl FnMut(Event<'_>)) {
        if std::mem::take(&mut self.at_start) {
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        }
        if line.is_empty() {
            if let Some(data) = self.data.strip_suffix(b"\n") {
                on_event(Event { name: &self.name, data });
            }
            self.name = Vec::new();
            self.data.clear();
            self.data.shrink_to(KEPT_CAPACITY);
            return;
        }
        let (field, value) = match memchr::memchr(b':', line) {
            Some(colon) => (&line[..colon], &line[colon + 1..]),
            None => (line, &[][..]),
        };
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match field {
            b"data" => {
                self.data.extend_from_slice(value);
                self.data.push(b'\n');
            }
            b"event" => value.clone_into(&mut self.name),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<(String, String)> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut parser = Parser::new(1 << 16);
        let mut events = Vec::new();
        for piece in pieces {
            parser.push(piece, |event| events.push((text(event.name), text(event.data)))).unwrap();
        }
        events
    }

    #[test]
    fn follows_the_grammar_at_every_split() {
        let stream = "\u{feff}data: 你好\r\n\r\n: comment\n\nevent: note\rdata:a\rdata\rdata:  b\r\r\
                      id: 7\nretry: 5\n\nevent: unused\n\ndata:\n\nData: no\n\ndata: cut short\n";
        let expected = [("", "你好"), ("note", "a\n\n b"), ("", "")]
            .map(|(name, data)| (name.to_owned(), data.to_owned()));

        assert_eq!(parse(stream.as_bytes().chunks(1)), expected);
        for split in 0..=stream.len() {
            let (head, tail) = stream.as_bytes().split_at(split);
            assert_eq!(parse([head, tail]), expected, "split at {split}");
        }
    }

    #[test]
    fn refuses_an_endless_event() {
        for piece in ["aaaaaaaaaa", "data: aaa\n"] {
            let mut parser = Parser::new(20);
            let result = (0..10).try_for_each(|_| parser.push(piece.as_bytes(), |_| {}));
            assert_eq!(result, Err(EventTooLarge(20)));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn splitting_changes_nothing(
            stream in "(data|event|:| |\r|\n|\n\n|\u{feff}|é|x){0,40}",
            size in 1..9usize,
        ) {
            prop_assert_eq!(parse(stream.as_bytes().chunks(size)), parse([stream.as_bytes()]));
        }

        #[test]
        fn reads_back_what_it_writes(name in "[a-z.]{0,8}", data in "[^\r]{0,40}") {
            let mut wire = BytesMut::new();
            Event { name: name.as_bytes(), data: data.as_bytes() }.write_to(&mut wire);
            prop_assert_eq!(parse([&wire[..]]), [(name, data)]);
        }
    }
}
