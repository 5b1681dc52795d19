//! As much HTTP/1.1 as the rig reads.

use std::io::{BufRead, BufReader, Read};
use std::net::TcpStream;

use anyhow::{Result, ensure};

pub(crate) struct Connection(pub(crate) BufReader<TcpStream>);

pub(crate) struct Head {
    /// A request's path, or a reply's status.
    pub(crate) subject: String,
    pub(crate) request_id: String,
    /// Whether the connection ends with this message.
    pub(crate) is_last: bool,
    /// `None` if the body comes in chunks.
    length: Option<usize>,
}

impl Connection {
    pub(crate) fn new(socket: TcpStream) -> Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self(BufReader::new(socket)))
    }

    fn add_line(&mut self, text: &mut String) -> Result<()> {
        ensure!(self.0.read_line(text)? > 0, "the connection was closed");
        Ok(())
    }

    pub(crate) fn head(&mut self) -> Result<Head> {
        let mut text = String::new();
        while !text.ends_with("\r\n\r\n") {
            self.add_line(&mut text)?;
        }
        let (first_line, rest) = text.split_once("\r\n").unwrap_or_default();
        let mut headers = [httparse::EMPTY_HEADER; 64];
        httparse::parse_headers(rest.as_bytes(), &mut headers)?;
        let header = |name: &str| {
            let found = headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
            str::from_utf8(found?.value).ok()
        };
        let length = header("content-length").unwrap_or("0").parse()?;
        Ok(Head {
            subject: first_line.split(' ').nth(1).unwrap_or_default().to_owned(),
            request_id: header("x-usher-request-id").unwrap_or_default().to_owned(),
            is_last: header("connection") == Some("close"),
            length: header("transfer-encoding").is_none().then_some(length),
        })
    }

    /// Hands over each piece of the body as it arrives, for as long as `take` returns true.
    pub(crate) fn body(&mut self, head: &Head, mut take: impl FnMut(&[u8]) -> bool) -> Result<()> {
        let (mut piece, mut line) = (Vec::new(), String::new());
        loop {
            let length = match head.length {
                Some(length) => length,
                None => {
                    line.clear();
                    self.add_line(&mut line)?;
                    usize::from_str_radix(line.trim_end(), 16)?
                }
            };
            piece.resize(length + if head.length.is_none() { 2 } else { 0 }, 0);
            self.0.read_exact(&mut piece)?;
            if length == 0 || !take(&piece[..length]) || head.length.is_some() {
                return Ok(());
            }
        }
    }
}
