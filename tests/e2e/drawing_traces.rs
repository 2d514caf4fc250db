//! `crane trace` draws a job in each of its formats.

use serde_json::Value;

use crate::checks::{UNTIL_GO, assert_says, json};
use crate::harness::{Cluster, Job, LONG_LIMIT, Terminal, assert_has};

const MARKUP: &str = "<script>alert(1)</script>";

/// A job that is held, released, warned, and timed out.
fn warned(cluster: &Cluster, nodes: u32) -> Job<'_> {
    let options = format!("-N{nodes} --hold {LONG_LIMIT} --signal=USR1@1h -J '{MARKUP}'");
    let job = cluster.submit(&options, "crun bash -c 'exec recorder task$CRANE_PROCID'");
    cluster.run(format!("ccontrol release {job}"));
    let tasks: Vec<_> = (0..nodes).map(|rank| cluster.recording(&format!("task{rank}"))).collect();
    tasks.iter().for_each(|task| task.wait_until_ready());
    job.warn_now();
    tasks.iter().for_each(|task| task.wait_for_signals(["USR1"]));
    job.time_out();
    job
}

fn array(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn spans(cluster: &Cluster, job: &Job<'_>) -> Vec<Value> {
    array(&json(cluster, &format!("crane trace {job} --format json"))).to_vec()
}

/// The timeline as written to a pipe, where it must have no colour and fit 100 columns.
#[track_caller]
fn drawn(cluster: &Cluster, job: &Job<'_>) -> String {
    let text = cluster.run(format!("crane trace {job}"));
    assert!(
        text.lines().all(|line| line.chars().count() <= 100) && !text.contains('\x1b'),
        "{text}"
    );
    text
}

#[test]
fn the_default_is_a_timeline_in_the_order_in_which_things_happened() {
    let cluster = Cluster::with("--nodes 3 --cpus 1");
    let text = drawn(&cluster, &warned(&cluster, 3));
    let mut rest = text.as_str();
    for part in [
        MARKUP,
        "+0 µs",
        "released by",
        "runs on n[1-3]",
        "sent to n3",
        "limit changed",
        "USR1",
        "TIMEOUT",
    ] {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in turn in:\n{text}")).1;
    }
    assert_says(&text, &[" f=", "█", "◆"]);
}

#[test]
fn only_a_terminal_without_no_color_gets_colour() {
    let cluster = Cluster::start();
    let job = cluster.submit("", UNTIL_GO);
    let mut terminal = Terminal::open(&cluster);
    terminal.enter(&format!("crane trace {job}"));
    terminal.expect("\x1b[1mjob");
    for setting in ["NO_COLOR=1", "TERM=dumb"] {
        terminal.enter(&format!("{setting} crane trace {job}"));
        terminal.expect("WHAT HAPPENED\r\n");
    }
}

#[test]
fn many_nodes_and_steps_are_collapsed_but_the_one_that_failed_is_not() {
    let cluster = Cluster::with("--nodes 12 --cpus 1");
    let script = "for step in {0..7}; do crun bash -c \"[ $step\\$CRANE_NODENAME != 5n7 ]\"; done";
    let job = cluster.submit(&format!("-N12 -J {}", "long".repeat(40)), script);
    assert_eq!(job.result(), "COMPLETED 0:0");
    let text = drawn(&cluster, &job);
    assert_says(&text, &["step [0-7] sent to n[1-12] ×96", "n[1-12]", "launches step [0-7] ×96"]);
    let failed = text.lines().find(|line| line.contains(" 1:0")).unwrap();
    assert_says(failed, &[" n7 ", "step 5 "]);
    assert!(text.lines().count() < 30, "{text}");
}

#[test]
fn a_warning_to_many_nodes_is_one_row() {
    let cluster = Cluster::with("--nodes 6 --cpus 1");
    let job = warned(&cluster, 6);
    let text = drawn(&cluster, &job);
    let rows: Vec<&str> = text.lines().filter(|line| line.contains(" reached ")).collect();
    assert!(rows.len() == 1 && rows[0].contains(" n[1-6] "), "{text}");
}

#[test]
fn json_is_an_array_of_spans_with_a_frame_only_where_there_is_one() {
    let cluster = Cluster::with("--nodes 3 --cpus 1");
    let spans = spans(&cluster, &warned(&cluster, 3));
    for span in &spans {
        let keys: Vec<&String> = span.as_object().unwrap().keys().collect();
        assert_eq!(keys[..4], ["name", "host", "start_us", "duration_us"]);
        assert!(span["start_us"].is_u64() && span["duration_us"].is_u64(), "{span}");
        let name = span["name"].as_str().unwrap();
        let is_launch = name == "ctld.dispatch" || name.ends_with(".remote_task");
        assert_eq!(span.get("frame").is_some(), is_launch, "{span}");
    }
    assert!(spans.is_sorted_by_key(|span| span["start_us"].as_u64()));
}

#[test]
fn a_chrome_trace_has_arrows_from_each_dispatch_to_its_tasks() {
    let cluster = Cluster::with("--nodes 3 --cpus 1");
    let job = warned(&cluster, 3);
    let trace = json(&cluster, &format!("crane trace {job} --format perfetto"));
    let of_phase =
        |phase| array(&trace["traceEvents"]).iter().filter(move |event| event["ph"] == phase);
    assert_eq!(of_phase("X").count(), spans(&cluster, &job).len());
    assert_has(&trace["otherData"].to_string(), MARKUP);

    // As a viewer binds an event: to the slice that is open on its thread.
    let slice_at = |event: &Value| {
        let number = |event: &Value, key| event[key].as_u64().unwrap();
        let open: Vec<_> = of_phase("X")
            .filter(|slice| slice["pid"] == event["pid"] && slice["tid"] == event["tid"])
            .filter(|slice| {
                let start = number(slice, "ts");
                (start..start + number(slice, "dur")).contains(&number(event, "ts"))
            })
            .collect();
        assert_eq!(open.len(), 1, "at {event}");
        open[0]
    };
    for slice in of_phase("X").map(slice_at) {
        let is_its_name =
            |name: &&Value| name["name"] == "process_name" && name["pid"] == slice["pid"];
        assert_eq!(of_phase("M").find(is_its_name).unwrap()["args"]["name"], slice["args"]["host"]);
    }
    let follow = |slice: &Value| {
        let tail = of_phase("s").find(|tail| slice_at(tail) == slice).unwrap();
        let head = of_phase("f").find(|head| head["id"] == tail["id"]).unwrap();
        assert!(head["bp"] == "e" && tail["ts"].as_u64() <= head["ts"].as_u64());
        slice_at(head)
    };
    let dispatches: Vec<_> =
        of_phase("X").filter(|slice| slice["name"] == "ctld.dispatch").collect();
    assert_eq!(dispatches.len(), 4);
    for dispatch in dispatches {
        let (craned, supervisor) = (follow(dispatch), follow(follow(dispatch)));
        assert_eq!(
            [&craned["name"], &supervisor["name"]],
            ["craned.remote_task", "supervisor.remote_task"]
        );
        assert_eq!(supervisor["args"]["frame"], dispatch["args"]["frame"]);
        assert_eq!(follow(supervisor)["name"], "supervisor.step");
    }
}

#[test]
fn the_page_needs_nothing_else_and_escapes_user_text() {
    let cluster = Cluster::with("--nodes 3 --cpus 1");
    let job = warned(&cluster, 3);
    let page = cluster.run(format!("crane trace {job} --format html"));
    assert_eq!(page.matches("<tr class=").count(), spans(&cluster, &job).len());
    assert_says(
        &page,
        &["default-src 'none'", "&lt;script&gt;alert(1)&lt;/script&gt;", ">n3</td>"],
    );
    assert_eq!([page.matches("<script").count(), page.matches("</script").count()], [1, 1]);
    for reference in ["http:", "https:", "src=", "href=", "url(", "@import"] {
        assert!(!page.contains(reference), "{reference}");
    }

    // A browser runs neither unless the policy has its digest.
    for tag in ["style", "script"] {
        let opened = page.split_once(&format!("<{tag}>")).unwrap().1;
        cluster.write(tag, opened.split_once(&format!("</{tag}>")).unwrap().0);
        let digest =
            format!("sha256sum <{tag} | head -c 64 | tr a-f A-F | basenc -d --base16 | base64");
        assert_has(&page, &format!("{tag}-src 'sha256-{}'", cluster.run(digest)));
    }
}

#[test]
fn a_reason_for_failing_is_escaped_on_the_page_too() {
    let cluster = Cluster::start();
    let job = cluster.submit("-D '/dev/null/<img src=x>' -o /dev/null/'<img src=x>'", "true");
    job.result();
    let page = cluster.run(format!("crane trace {job} --format html"));
    assert!(page.contains("&lt;img src=x&gt;") && !page.contains("<img"), "{page}");
}
