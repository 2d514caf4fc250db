//! `--format perfetto`: a Chrome trace, with a process for each host and arrows from cause to effect.
//!
//! In that format an arrow does not name a slice. It attaches to whichever slice is open on its thread at
//! its time. So each row becomes a thread, on which at most one slice is ever open.

use std::collections::HashMap;
use std::io;

use crane_model::text::PrintableJson;
use serde_json::{Value, json};

use super::appearance::{Kind, Row, rows, width};
use super::json::object;
use super::timeline::Timeline;

pub(super) fn write(timeline: &Timeline, out: &mut impl io::Write) -> io::Result<()> {
    let mut events = Vec::new();
    for (host, pid) in timeline.hosts.iter().zip(1..) {
        events.push(metadata("process_name", (pid, 0), json!({"name": host})));
        events.push(metadata("process_sort_index", (pid, 0), json!({"sort_index": pid})));
    }

    let mut threads: HashMap<Row, usize> = HashMap::new();
    let mut thread_of_span = Vec::new();
    for row in rows(timeline) {
        // As in Linux, thread ids and process ids share one range.
        let (pid, next) = (row.lane + 1, timeline.hosts.len() + threads.len() + 1);
        let tid = *threads.entry(row).or_insert(next);
        if tid == next {
            events.push(metadata("thread_name", (pid, tid), json!({"name": row.track})));
        }
        thread_of_span.push((pid, tid));
    }

    let at_start_of = |index: usize, mut event: Value| {
        let (pid, tid) = thread_of_span[index];
        (event["pid"], event["tid"]) = (pid.into(), tid.into());
        event["ts"] = timeline.spans[index].start.as_microsecond().into();
        event
    };
    for (index, span) in timeline.spans.iter().enumerate() {
        let slice = json!({
            "ph": "X",
            "name": span.name,
            "cat": Kind::of(span).name(),
            "dur": width(span),
            "args": object(span),
        });
        events.push(at_start_of(index, slice));
        if let Some(cause) = span.cause {
            let tail = json!({"ph": "s", "name": "cause", "cat": "cause", "id": index});
            let head = json!({"ph": "f", "name": "cause", "cat": "cause", "id": index, "bp": "e"});
            events.extend([at_start_of(cause, tail), at_start_of(index, head)]);
        }
    }
    // The sort is stable, so a slice stays ahead of the arrows that attach to it.
    events.sort_by_key(|event| event["ts"].as_i64());

    let Timeline { title, summary, notices, .. } = timeline;
    let about = json!({"title": title, "summary": summary, "notices": notices});
    writeln!(out, "{}", PrintableJson(json!({"traceEvents": events, "otherData": about})))
}

fn metadata(name: &str, (pid, tid): (usize, usize), args: Value) -> Value {
    json!({"ph": "M", "name": name, "pid": pid, "tid": tid, "args": args})
}
