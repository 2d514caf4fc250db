//! Upgrading: what an older build has stored, and what it has left running.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde_json::Value;

use crate::checks::{assert_says, json};
use crate::harness::{Cluster, LONG_LIMIT, builds, wait_until};

/// The first release.
const RELEASE: &str = "faffe71";
/// What depends on the date, or on which nodes are connected.
const PASSING: [&str; 6] =
    ["elapsed", "time_left", "next_warning", "priority", "reason", "start_time"];

/// Each has what `tests/samples/make.sh` puts in it.
fn samples() -> Vec<PathBuf> {
    let entries = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/samples")).unwrap();
    let folders: Vec<_> =
        entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(folders.iter().any(|folder| folder.ends_with("format-1")));
    folders
}

/// A cluster with no daemon, and nothing stored.
fn vacant() -> Cluster {
    let cluster = Cluster::start();
    cluster.run(r#"crane down --dir "$DIR" && cd "$DIR" && rm -r config.yaml state spool"#);
    cluster
}

fn unpacked(sample: &Path) -> Cluster {
    let cluster = vacant();
    cluster.run(format!(r#"tar -xzf '{}/cluster.tar.gz' -C "$DIR""#, sample.display()));
    cluster
}

/// All of `then` is in `now`, which may have more keys.
#[track_caller]
fn assert_kept(then: &Value, now: &Value, place: &str) {
    match (then, now) {
        (Value::Object(keys), _) => {
            let is_over = keys.get("time_left").is_some_and(|left| *left == 0.0);
            // The end of a suspended job moves with the clock, and so do its warnings.
            let is_passing = |key: &str| {
                PASSING.contains(&key) || key == "end_time" && then["state"] == "SUSPENDED"
            };
            for (key, value) in keys.iter().filter(|(key, _)| is_over || !is_passing(key)) {
                assert_kept(value, &now[key], &format!("{place}.{key}"));
            }
        }
        // An array's task now has the array's earlier events before its own.
        (Value::Array(then), Value::Array(now))
            if then.len() == now.len() || (then.len() < now.len() && place.ends_with("events")) =>
        {
            for (index, (then, now)) in then.iter().zip(&now[now.len() - then.len()..]).enumerate()
            {
                assert_kept(then, now, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

#[test]
fn the_controller_shows_of_each_sample_all_that_its_own_build_did() {
    for sample in samples() {
        let cluster = unpacked(&sample);
        // With no node, nothing happens to the jobs.
        let _controller = cluster.spawn("cranectld");
        wait_until("the controller to answer", || cluster.attempt("cinfo").code == 0);
        let then: Value =
            serde_json::from_slice(&fs::read(sample.join("shown.json")).unwrap()).unwrap();
        for (key, line) in [
            ("jobs", "ccontrol --json show job $(cacct -XN -o Job | sort -un)"),
            ("runs", "cacct --json"),
            ("reservations", "ccontrol --json show reservation"),
        ] {
            assert_kept(&then[key], &json(&cluster, line), &format!("{}: {key}", sample.display()));
        }
        // Only the stored usage sets these two apart.
        let priority = |name| json(&cluster, &format!("cqueue -N -o Priority -n {name}")).as_i64();
        assert!(priority("heavy") < priority("light"));
        assert_says(&cluster.run("ccontrol show licenses"), &["Used=2"]);
    }
}

#[test]
#[ignore = "needs root, whose jobs the samples hold"]
fn the_work_in_each_sample_is_carried_on() {
    for sample in samples() {
        let cluster = unpacked(&sample);
        cluster.up();
        let named =
            |name: &str| cluster.job(cluster.run(format!("cacct -XN -o Job -n {name} | tail -1")));
        assert_eq!(named("unreported").result(), "FAILED 5:0");
        assert_eq!(named("unrepeatable").result(), "NODE_FAIL 1:0");
        for name in ["dependent", "running", "suspended"] {
            assert_eq!(named(name).result(), "COMPLETED 0:0", "{name}");
        }
        assert_eq!(named("running").runs(), ["REQUEUED NodeDown", "COMPLETED None"]);
        let tasks = cluster.run("cacct -XN -o ArrayTaskId -n array -t CD | xargs");
        assert_eq!(tasks, "0 1 2 3 4 6");

        let held = named(r"$'held\xff'");
        cluster.run(format!("ccontrol release {held}"));
        assert_eq!(held.result(), "FAILED 7:0");
        let left = cluster.run("cqueue -N -o '%n %R' | sort | xargs");
        assert_eq!(
            left,
            "doomed DependencyNeverSatisfied heavy BeginTime light BeginTime reserved Reservation"
        );
        wait_until("the spool to empty", || {
            cluster.run(r#"find "$DIR"/spool -name '*.*'"#).is_empty()
        });
    }
}

#[test]
fn a_store_from_a_newer_version_is_refused_and_left_as_it_was() {
    let cluster = Cluster::start();
    cluster.submit("--hold", "true");
    cluster.kill("cranectld");
    let set_format = |format: u32| {
        let store = rusqlite::Connection::open(cluster.dir().join("state/crane.db")).unwrap();
        let was: u32 = store.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap();
        store.pragma_update(None, "user_version", format).unwrap();
        was
    };
    let known = set_format(999);
    let files = || cluster.run(r#"sha256sum "$DIR"/state/*"#);
    let before = files();
    for line in ["timeout 60 cranectld", r#"crane up --dir "$DIR""#] {
        assert_says(&cluster.refuse(line), &["crane.db", "it has format 999"]);
        assert_eq!(files(), before, "{line}");
    }
    set_format(known);
    cluster.up();
    assert_eq!(cluster.job(1).field("state"), "PENDING");
}

/// A cluster of one node, whose daemons and commands are the release's.
fn released() -> Cluster {
    static EXECUTABLE: OnceLock<PathBuf> = OnceLock::new();
    let executable = EXECUTABLE.get_or_init(|| {
        let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join(RELEASE);
        let kept = Some(root.join("bin/crane")).filter(|executable| executable.exists());
        kept.unwrap_or_else(|| builds::install(RELEASE, &root))
    });
    let cluster = vacant();
    cluster.run(format!(r#"'{}' up --dir "$DIR" --cpus 4 --set KillWait=2"#, executable.display()));
    cluster
}

fn stop_daemons(cluster: &Cluster) {
    cluster.kill("cranectld");
    cluster.kill("craned-n1");
}

fn start_new_daemons(cluster: &Cluster) {
    cluster.run(r#""$CRANE" up --dir "$DIR""#);
}

#[test]
#[ignore = "needs the git history, and builds the first release"]
fn an_old_supervisor_takes_a_new_limit_and_warns_and_ends_on_time() {
    let cluster = released();
    let job = cluster.submit(
        &format!("{LONG_LIMIT} -n2 --signal=B:USR1@1,USR2@1"),
        "source traps.sh script; trap 'note TERM; exit 7' TERM
        crun -n1 recorder old & { await go; crun -n1 recorder new; } & idle",
    );
    cluster.wait_until_ready(&["script", "old"]);
    stop_daemons(&cluster);
    start_new_daemons(&cluster);
    cluster.write("go", "\n");
    cluster.wait_until_ready(&["new"]);

    let (start, end) = (job.started(), job.seconds_ahead(2));
    let changed = cluster.attempt(format!("ccontrol update JobId={job} TimeLimit={end}s"));
    assert_eq!((changed.code, changed.err.as_str()), (0, ""), "every supervisor confirms");
    assert_eq!(job.result(), "TIMEOUT 7:0");
    for (name, warning) in [("script", "USR1"), ("old", "USR2"), ("new", "USR2")] {
        let recording = cluster.recording(name);
        recording.wait_for_signals([warning, "TERM"]);
        recording.assert_not_before(warning, start, end - 1);
        recording.assert_not_before("TERM", start, end);
    }
    assert_eq!(job.steps(), ["0 TIMEOUT 0:0", "1 TIMEOUT 0:0", "batch TIMEOUT 7:0"]);
    assert_eq!(job.warnings(), ["B:USR1@1 Status=SENT Reached=1", "USR2@1 Status=SENT Reached=2"]);
}

#[test]
#[ignore = "needs the git history, and builds the first release"]
fn an_old_supervisor_is_signalled_suspended_and_cancelled() {
    let cluster = released();
    let job = cluster.submit("", "echo $$ >pid; exec recorder script");
    cluster.wait_until_ready(&["script"]);
    stop_daemons(&cluster);
    start_new_daemons(&cluster);

    cluster.run(format!("ccancel --batch -s USR1 {job}"));
    cluster.recording("script").wait_for_signals(["USR1"]);
    let is_stopped = || cluster.run("cut -d' ' -f3 /proc/$(cat pid)/stat") == "T";
    cluster.run(format!("ccontrol suspend {job}"));
    wait_until("the script to stop", is_stopped);
    cluster.run(format!("ccontrol resume {job}"));
    wait_until("the script to go on", || !is_stopped());
    cluster.run(format!("ccancel {job}"));
    assert_eq!(job.result(), "CANCELLED 0:0");
    assert_eq!(cluster.recording("script").signals().last().unwrap(), "TERM");
}

#[test]
#[ignore = "needs the git history, and builds the first release"]
fn old_results_are_collected_and_old_commands_go_on_waiting() {
    let cluster = released();
    let early = cluster.submit("", "echo $PPID >supervisor; await early; exit 3");
    let supervisor = cluster.process("supervisor");
    let _waiters = [
        ("cbatch --wait --wrap", "echo >batch; await late; exit 4", "batch.code"),
        ("crun sh -c", "echo >run; await late; exit 5", "run.code"),
    ]
    .map(|(command, body, file)| {
        cluster.spawn(format!("sh -c \"{command} '{body}'; echo \\$? >{file}\""))
    });
    ["batch", "run"].iter().for_each(|file| drop(cluster.wait_for_file(file)));
    let queued = cluster.submit("-c4", "echo ran");

    stop_daemons(&cluster);
    cluster.write("early", "\n");
    wait_until("the supervisor to exit", || !supervisor.is_alive());
    start_new_daemons(&cluster);
    assert_eq!(early.result(), "FAILED 3:0");
    cluster.write("late", "\n");
    assert_eq!(["batch.code", "run.code"].map(|file| cluster.wait_for_file(file)), ["4", "5"]);
    assert_eq!(queued.result(), "COMPLETED 0:0");
    assert_eq!(queued.output(), "ran\n");
}
