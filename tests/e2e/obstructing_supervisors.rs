//! Whatever a job does to the files, pipes and sockets that it can reach, its limit holds and its node
//! goes on working. Here jobs run as craned's user, so they can reach the whole spool.

use std::io::Write;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crane_model::step::{Io, TerminalSize};
use crane_model::wire::{Envelope, FromCrun, crun_socket_name};
use crane_protos::Codec;
use nix::sys::signal::Signal;
use tokio_util::bytes::BytesMut;
use tokio_util::codec::Encoder;

use crate::checks::{assert_says, wait_for_text};
use crate::hanging_launches::submit_command_for_crun;
use crate::harness::{Background, Cluster, Job, LONG_LIMIT, wait_until};

const FILES: &str = "status.json status.new result result.new tasks boot cgroup control script";

/// Ways to replace the file `$f`.
const REPLACEMENTS: [&str; 4] =
    ["mkfifo $f", "mkdir -p $f/full", "ln -s /dev/zero $f", "truncate -s 1T $f"];

/// A job that has run `commands` in its step's directory.
fn meddle<'a>(cluster: &'a Cluster, commands: &str) -> Job<'a> {
    let script = format!(
        "{{ set -e; echo >began$CRANE_JOB_ID; await go$CRANE_JOB_ID; (cd ${{CRANE_JOB_STATUS%/*}}; {commands}); \
         echo $CRANE_JOB_STATUS >ready$CRANE_JOB_ID; exec sleep 600; }}"
    );
    let job = cluster.submit(LONG_LIMIT, &script);
    cluster.wait_for_file(&format!("began{job}"));
    // Once it has confirmed this, the supervisor has finished writing the files of the launch.
    job.update("TimeLimit=90m");
    cluster.write(&format!("go{job}"), "\n");
    cluster.wait_for_file(&format!("ready{job}"));
    job
}

fn replace(files: &str, replacement: &str) -> String {
    format!("for f in {files}; do rm -f $f; {replacement}; done")
}

#[track_caller]
fn assert_time_out_and_leave_nothing(cluster: &Cluster, jobs: &[Job<'_>]) {
    jobs.iter().for_each(|job| drop(job.update("TimeLimit=1s")));
    for job in jobs {
        assert_eq!(job.result(), "TIMEOUT 0:15");
    }
    assert_eq!(cluster.run("crun echo next"), "next");
    wait_until("the spool to be empty", || {
        cluster.run("ls \"$DIR\"/spool/n1") == "allegiance\nshared"
    });
}

#[test]
fn a_job_that_replaces_its_status_file_gets_a_new_one_and_keeps_its_limit() {
    let cluster = Cluster::start();
    let jobs = REPLACEMENTS.map(|how| meddle(&cluster, &replace("status.json", how)));
    for job in &jobs {
        job.update("TimeLimit=1h");
        let status = format!("f=$(cat ready{job}); test -f $f && head -c 200 $f");
        assert_says(&cluster.run(status), &[&format!("\"job_id\":{job},")]);
    }
    assert_time_out_and_leave_nothing(&cluster, &jobs);
}

#[test]
fn a_job_that_replaces_every_file_of_its_step_keeps_its_limit() {
    let cluster = Cluster::start();
    let jobs = REPLACEMENTS.map(|how| meddle(&cluster, &replace(FILES, how)));
    assert_time_out_and_leave_nothing(&cluster, &jobs);
}

#[test]
fn so_it_does_through_a_restart_of_craned() {
    let cluster = Cluster::start();
    let jobs = REPLACEMENTS.map(|how| meddle(&cluster, &replace(FILES, how)));
    cluster.kill("craned-n1");
    cluster.up();
    assert_time_out_and_leave_nothing(&cluster, &jobs);
}

#[test]
fn whatever_a_job_leaves_in_its_directory_is_removed_and_nothing_else_is() {
    let cluster = Cluster::start();
    let kept = cluster.run("mkdir kept; echo data >kept/file; echo $PWD/kept");
    let jobs = [
        "deep=$(printf 'd/%.0s' {1..1500}); mkdir -p $deep".to_owned(),
        format!("touch {{1..500}}; ln -s {kept} link"),
        "mkdir -p a/b/c; touch a/b/c/d; chmod 0 a/b/c a/b a control .".to_owned(),
        format!("rm -r $PWD; ln -s {kept} $PWD"),
    ];
    assert_time_out_and_leave_nothing(&cluster, &jobs.map(|commands| meddle(&cluster, &commands)));
    assert_eq!(cluster.read("kept/file"), "data\n");
}

#[test]
fn a_step_ends_although_another_process_keeps_writing_to_its_output() {
    let cluster = Cluster::start();
    let crun = cluster.spawn("crun bash -c 'echo $$ >pid; await go' >/dev/null");
    let task = cluster.process("pid").pid;
    let flood = format!("bash -c 'exec >/proc/{task}/fd/1; echo >>open$0; exec cat /dev/zero'");
    let _writers = [1, 2].map(|name| cluster.spawn(format!("{flood} {name}")));
    ["open1", "open2"].iter().for_each(|name| wait_for_text(&cluster, name, "\n"));
    cluster.write("go", "\n");
    assert_eq!(crun.exit_code(), 0);
}

#[test]
fn a_flood_of_messages_from_crun_does_not_delay_the_limit() {
    let cluster = Cluster::start();
    let number = u64::from_ne_bytes(crane_process::random());
    let address = SocketAddr::from_abstract_name(crun_socket_name(number)).unwrap();
    let listener = UnixListener::bind_addr(&address).unwrap();
    submit_command_for_crun(&cluster, &["/bin/sleep", "600"], Io::Crun(number));
    let (mut socket, mut frame) = (listener.accept().unwrap().0, BytesMut::new());
    let resize = FromCrun::Resize(TerminalSize { rows: 1, columns: 1 });
    Codec::<()>::default().encode(Envelope::new(0, 0).next_frame(resize), &mut frame).unwrap();
    let frames = frame.repeat(10_000);
    let flood = std::thread::spawn(move || while socket.write_all(&frames).is_ok() {});
    assert_says(&cluster.job(1).time_out(), &["TIMEOUT"]);
    wait_until("the supervisor to exit", || flood.is_finished());
}

/// Starts job 1, a crun whose tasks run the bash `commands`, and returns once a `splicer` among them
/// holds its lock.
fn crun_with_splicer(options: &str, commands: &str) -> (Background, Cluster) {
    let cluster = Cluster::start();
    cluster.write("splicer.c", include_str!("../harness/splicer.c"));
    cluster.run("cc -Wall -Wextra -Werror -o splicer splicer.c");
    cluster.write("task", format!("echo $PPID >supervisor$SLURM_PROCID; {commands}"));
    let command = format!("crun {LONG_LIMIT} --signal=T:USR1@1h {options} bash task");
    let crun = cluster.spawn_named("crun", &command);
    let stat = format!("/proc/{}/stat", cluster.process("splicer.pid").pid);
    wait_until("the splicer to wait", || std::fs::read_to_string(&stat).unwrap().contains(") S "));
    cluster.process("supervisor0").signal(Signal::SIGCONT as i32);
    (crun, cluster)
}

#[track_caller]
fn assert_warned_and_timed_out(cluster: &Cluster) {
    let (job, splicer) = (cluster.job(1), cluster.process("splicer.pid"));
    cluster.wait_until_ready(&["log"]);
    job.warn_now();
    cluster.recording("log").wait_for_signals(["USR1"]);
    assert!(splicer.is_alive());
    assert_says(&job.time_out(), &["TIMEOUT"]);
    cluster.assert_signals(&["log"], &["USR1", "TERM"]);
}

#[test]
fn a_task_that_waits_to_splice_to_its_output_keeps_its_warning_its_limit_and_its_output() {
    for (call, stream, file) in
        [("splice", "stdout", "crun.out"), ("sendfile", "stderr", "crun.err")]
    {
        let commands = format!("./splicer {call} $PPID >/dev/{stream} & exec recorder log");
        let (crun, cluster) = crun_with_splicer("", &commands);
        assert_warned_and_timed_out(&cluster);
        crun.exit_code();
        assert_says(&cluster.read(file), &["before\n"]);
    }
}

#[test]
fn so_does_one_that_waits_to_splice_from_its_input() {
    // The supervisor next has to write to the pipe, or to close it.
    for rest in ["echo more", ":"] {
        let input = format!("< <(echo first; await go; {rest}; exec >&-; echo >sent)");
        let (_crun, cluster) = crun_with_splicer(&input, "./splicer input <&0 & exec recorder log");
        cluster.write("go", "\n");
        cluster.wait_for_file("sent");
        assert_warned_and_timed_out(&cluster);
    }
}

#[test]
fn a_task_that_waits_in_splice_holds_up_no_other_stream_and_no_other_task() {
    let (crun, cluster) = crun_with_splicer(
        "-n2",
        "if [ $SLURM_PROCID = 1 ]; then await go; seq 100000; exit 3; fi
         ./splicer splice $PPID & await go; echo error >&2; wait",
    );
    cluster.write("go", "\n");
    wait_for_text(&cluster, "crun.err", "error\n");
    wait_for_text(&cluster, "crun.err", "task 1");
    assert_eq!(cluster.read("crun.out"), cluster.run("seq 100000") + "\n");
    assert!(cluster.process("splicer.pid").signal(Signal::SIGKILL as i32));
    assert_eq!(crun.exit_code(), 3);
    assert!(cluster.read("crun.out").ends_with("\n100000\nbefore\n"));
}

#[test]
fn a_script_whose_memory_is_locked_keeps_its_warnings_and_its_limit() {
    let cluster = Cluster::start();
    cluster.write("locked.c", include_str!("../harness/locked_memory.c"));
    cluster.run("cc -Wall -Wextra -Werror -shared -fPIC -o locked.so locked.c -ldl");
    cluster.kill("craned-n1");
    let _craned =
        cluster.spawn_named("craned", "env LD_PRELOAD=$PWD/locked.so crane craned --node n1");
    wait_for_text(&cluster, "craned.err", "connected to the controller");
    let job = cluster.submit(
        &format!("{LONG_LIMIT} --signal=USR1@1h,USR2@20m"),
        "trap 'echo >first' USR1; trap 'echo >second' USR2
         sleep 600 & echo >ready; while :; do wait; done",
    );
    cluster.wait_for_file("ready");
    job.warn_now();
    cluster.wait_for_file("first");
    job.update("TimeLimit=10m");
    cluster.wait_for_file("second");
    assert_eq!(job.time_out(), "TIMEOUT 0:15");
    assert_says(&job.output(), &["DUE TO TIME LIMIT"]);
}
