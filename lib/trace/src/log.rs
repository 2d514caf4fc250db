//! Log lines go through a bounded queue to a writer thread, so only that thread can block on the
//! output.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use crane_model::text::Printable;

use crate::{count_lost, lost};

/// `PIPE_BUF`: a write of this size is atomic, so the lines of several processes do not interleave.
const MAX_LINE_LENGTH: usize = 4096;
/// Enough for the lines of a launch on ten thousand nodes.
const MAX_LINES: usize = 16_384;
/// The writer pauses this long once the queue is empty, so that a burst of lines wakes it only once.
const PAUSE: Duration = Duration::from_millis(2);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Dropping the log waits briefly for the queued lines to be written.
pub struct Log(Arc<Queue>);

struct Queue(SyncSender<Entry>);

enum Entry {
    Line(String),
    /// The writer drops this once all earlier lines are written.
    Mark(#[expect(dead_code, reason = "its receiver waits for the drop")] SyncSender<()>),
}

impl Log {
    /// Sends `tracing`'s events to the error output.
    pub fn start() -> io::Result<Self> {
        let log = Self::to(io::stderr(), MAX_LINES)?;
        let format = tracing_subscriber::fmt().with_target(false).log_internal_errors(false);
        format.with_writer(log.0.clone()).init();
        Ok(log)
    }

    fn to(sink: impl Write + Send + 'static, max_lines: usize) -> io::Result<Self> {
        let (queue, entries) = sync_channel(max_lines);
        std::thread::Builder::new().name("log".to_owned()).spawn(|| drain(entries, sink))?;
        Ok(Self(Arc::new(Queue(queue))))
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let (mark, passed) = sync_channel(0);
        self.0.0.try_send(Entry::Mark(mark)).ok();
        passed.recv_timeout(FLUSH_TIMEOUT).ok();
    }
}

/// Each write is one event.
impl Write for &Queue {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let mut line = Printable(&*String::from_utf8_lossy(event.trim_ascii_end())).to_string();
        let ends = 0..MAX_LINE_LENGTH.min(line.len() + 1);
        line.truncate(ends.rev().find(|end| line.is_char_boundary(*end)).unwrap_or(0));
        line.push('\n');
        if self.0.try_send(Entry::Line(line)).is_err() {
            count_lost(1);
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn drain(entries: Receiver<Entry>, mut sink: impl Write) {
    let mut reported = 0;
    while let Ok(first) = entries.recv() {
        for entry in std::iter::once(first).chain(entries.try_iter()) {
            let Entry::Line(line) = entry else { continue };
            if sink.write_all(line.as_bytes()).is_err() {
                count_lost(1);
            } else if reported < lost() {
                reported = lost();
                sink.write_all(format!("records lost so far: {reported}\n").as_bytes()).ok();
            }
        }
        std::thread::sleep(PAUSE);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_blocked_sink_costs_only_lines_and_each_is_bounded_escaped_and_accounted_for() {
        let (mut reader, writer) = io::pipe().unwrap();
        let log = Log::to(writer, 4).unwrap();
        let event = format!("f=a:1 \n\u{1b}{}\n", "é".repeat(MAX_LINE_LENGTH));
        (0..100).for_each(|_| (&*log.0).write_all(event.as_bytes()).unwrap());
        let reading = std::thread::spawn(move || {
            let mut text = String::new();
            reader.read_to_string(&mut text).map(|_| text)
        });
        log.0.0.send(Entry::Line("last\n".to_owned())).unwrap();
        drop(log);

        let text = reading.join().unwrap().unwrap();
        let written: Vec<_> = text.lines().filter(|line| line.starts_with("f=")).collect();
        assert!(
            written
                .iter()
                .all(|line| line.starts_with(r"f=a:1 \n\u{1b}é") && line.len() < MAX_LINE_LENGTH)
        );
        assert!(lost() > 0 && written.len() as u64 + lost() == 100);
        assert!(text.contains(&format!("records lost so far: {}\n", lost())));
    }
}
