//! Finds the trailers of a gRPC-Web response, which come as the last frame of its body.

use http::{HeaderMap, HeaderName, HeaderValue};

/// The most that is kept of one line, and of all the lines but the status.
const MOST_BYTES: usize = 8 << 10;
const IS_TRAILERS: u8 = 0x80;
const IS_COMPRESSED: u8 = 0x01;

/// Follows a body's framing, however it is cut into pieces. It keeps nothing of the messages.
pub(super) struct Scanner {
    /// Set if the body is text.
    base64: Option<Base64>,
    part: Part,
}

pub(super) enum Trailers {
    Fields(HeaderMap),
    Compressed,
}

enum Part {
    /// A byte of flags, and four of length.
    Prefix {
        bytes: [u8; 5],
        seen: usize,
    },
    Message {
        left: usize,
    },
    Trailers {
        left: usize,
        lines: Lines,
    },
}

const PREFIX: Part = Part::Prefix { bytes: [0; 5], seen: 0 };

impl Scanner {
    pub(super) fn new(content_type: &HeaderValue) -> Self {
        const TEXT: &[u8] = b"application/grpc-web-text";
        let start = content_type.as_bytes().trim_ascii().get(..TEXT.len());
        let is_text = start.is_some_and(|start| start.eq_ignore_ascii_case(TEXT));
        Self { base64: is_text.then(Base64::default), part: PREFIX }
    }

    /// Takes the body's next piece. Once it has given the trailers, it has no more to tell.
    pub(super) fn scan(&mut self, data: &[u8]) -> Option<Trailers> {
        let Some(base64) = &mut self.base64 else { return self.part.scan(data) };
        let mut buffer = [0; 512];
        data.chunks(buffer.len()).find_map(|text| self.part.scan(base64.decode(text, &mut buffer)))
    }
}

impl Part {
    fn scan(&mut self, mut data: &[u8]) -> Option<Trailers> {
        let mut take = |most: usize| {
            let taken;
            (taken, data) = data.split_at(most.min(data.len()));
            taken
        };
        loop {
            *self = match self {
                Self::Prefix { bytes: [flags, length @ ..], seen: 5 } => {
                    let left = u32::from_be_bytes(*length) as usize;
                    match (*flags & IS_TRAILERS, *flags & IS_COMPRESSED) {
                        (0, _) => Self::Message { left },
                        (_, 0) => Self::Trailers { left, lines: Lines::default() },
                        _ => return Some(Trailers::Compressed),
                    }
                }
                Self::Prefix { bytes, seen } => {
                    bytes[*seen] = *take(1).first()?;
                    *seen += 1;
                    continue;
                }
                Self::Message { left } => {
                    *left -= take(*left).len();
                    (*left == 0).then_some(PREFIX)?
                }
                Self::Trailers { left, lines } => {
                    let text = take(*left);
                    *left -= text.len();
                    lines.read(text);
                    return (*left == 0).then(|| Trailers::Fields(lines.finish()));
                }
            };
        }
    }
}

/// Fields as HTTP/1 writes them. Those that are malformed, or do not fit, are left out.
#[derive(Default)]
struct Lines {
    line: Vec<u8>,
    fields: HeaderMap,
    kept_bytes: usize,
}

impl Lines {
    fn read(&mut self, text: &[u8]) {
        for &byte in text {
            if byte == b'\n' {
                self.end_line();
            } else if self.line.len() <= MOST_BYTES {
                self.line.push(byte);
            }
        }
    }

    fn end_line(&mut self) {
        let length = self.line.len();
        match field(&self.line).filter(|_| length <= MOST_BYTES) {
            Some((name, value)) if name == "grpc-status" => drop(self.fields.insert(name, value)),
            Some((name, value)) if self.kept_bytes + length <= MOST_BYTES => {
                self.kept_bytes += length;
                self.fields.append(name, value);
            }
            _ => {}
        }
        self.line.clear();
    }

    fn finish(&mut self) -> HeaderMap {
        self.end_line();
        std::mem::take(&mut self.fields)
    }
}

fn field(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let colon = line.iter().position(|&byte| byte == b':')?;
    let (name, value) = (line[..colon].trim_ascii(), line[colon + 1..].trim_ascii());
    Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(value).ok()?))
}

/// Decodes a stream in which padding can come anywhere, since a server pads each of its writes.
#[derive(Default)]
struct Base64 {
    bits: u32,
    count: u32,
}

impl Base64 {
    fn decode<'a>(&mut self, text: &[u8], buffer: &'a mut [u8]) -> &'a [u8] {
        let mut length = 0;
        for &letter in text {
            let digit = match letter {
                b'A'..=b'Z' => letter - b'A',
                b'a'..=b'z' => letter - b'a' + 26,
                b'0'..=b'9' => letter - b'0' + 52,
                b'+' => 62,
                b'/' => 63,
                b'=' => {
                    self.count = 0;
                    continue;
                }
                _ => continue,
            };
            (self.bits, self.count) = (self.bits << 6 | u32::from(digit), self.count + 6);
            if self.count >= 8 {
                self.count -= 8;
                buffer[length] = (self.bits >> self.count) as u8;
                length += 1;
            }
        }
        &buffer[..length]
    }
}
