//! The lines of a log, whichever way they end, and whether or not the log is compressed with gzip.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;

/// A row has eighteen numbers, but a comment may be long.
const MAX_LINE: usize = 1 << 20;

const GZIP: &[u8] = b"\x1f\x8b";
/// How the files of other programs begin.
const OTHER_FORMATS: [(&[u8], &str); 4] =
    [(b"BZh", "bzip2"), (b"\xfd7zXZ", "xz"), (b"\x28\xb5\x2f\xfd", "zstd"), (b"PK\x03\x04", "zip")];

/// The file's first bytes say whether it is compressed, since a browser may unpack it and keep its name.
pub(super) fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    let mut file = BufReader::new(File::open(path)?);
    let start = file.fill_buf()?;
    if let Some((_, format)) = OTHER_FORMATS.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(io::Error::other(format!("it is compressed with {format} (unpack it first)")));
    }
    Ok(if start.starts_with(GZIP) { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) })
}

/// A line ends with LF, CR LF or CR.
pub(super) fn lines(source: impl Read) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    let mut bytes = BufReader::new(source).bytes().peekable();
    std::iter::from_fn(move || {
        bytes.peek()?;
        let mut line = Vec::new();
        while line.len() < MAX_LINE {
            match bytes.next() {
                None | Some(Ok(b'\n')) => return Some(Ok(line)),
                Some(Ok(b'\r')) => {
                    bytes.next_if(|next| matches!(next, Ok(b'\n')));
                    return Some(Ok(line));
                }
                Some(Ok(byte)) => line.push(byte),
                Some(Err(error)) => return Some(Err(error)),
            }
        }
        Some(Err(io::Error::other("the line is too long for a log of jobs")))
    })
}
