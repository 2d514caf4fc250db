//! Cuts one stream of one task at its line ends, so that tasks' lines never mix.

/// A line that grows to this is written without waiting for its end.
const LONGEST_LINE: usize = 64 << 10;

pub(super) struct Lines {
    /// Goes before each line. Every piece of labelled output ends its line.
    label: Option<String>,
    unfinished: Vec<u8>,
}

impl Lines {
    pub(super) fn new(label: Option<String>) -> Self {
        Self { label, unfinished: Vec::new() }
    }

    /// Takes more of the stream, and returns what can be written now.
    pub(super) fn push(&mut self, data: &[u8]) -> Vec<u8> {
        let whole = data.iter().rposition(|byte| *byte == b'\n');
        let (whole, rest) = data.split_at(whole.map_or(0, |end| end + 1));
        let mut ready = Vec::new();
        if !whole.is_empty() {
            self.unfinished.extend(whole);
            ready = self.flush();
        }
        self.unfinished.extend(rest);
        if self.unfinished.len() >= LONGEST_LINE {
            ready.extend(self.flush());
        }
        ready
    }

    /// Returns all that is held.
    pub(super) fn flush(&mut self) -> Vec<u8> {
        let held = std::mem::take(&mut self.unfinished);
        let Some(label) = &self.label else { return held };
        let lines = held.split_inclusive(|byte| *byte == b'\n');
        let pieces = lines
            .flat_map(|line| [label.as_bytes(), line.strip_suffix(b"\n").unwrap_or(line), b"\n"]);
        pieces.collect::<Vec<_>>().concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_waits_for_its_end_and_gets_one_label() {
        let mut lines = Lines::new(Some("7: ".into()));
        assert_eq!(lines.push(b"a"), b"");
        assert_eq!(lines.push(b"b\n\nc"), b"7: ab\n7: \n");
        assert_eq!(lines.flush(), b"7: c\n");
        assert_eq!(lines.flush(), b"");
    }

    #[test]
    fn an_endless_line_is_not_held() {
        let mut lines = Lines::new(None);
        assert_eq!(lines.push(&[b'x'; LONGEST_LINE - 1]), b"");
        assert_eq!(lines.push(b"x").len(), LONGEST_LINE);
    }
}
