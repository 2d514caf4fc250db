//! Whatever a job does to the files, pipes and sockets that it can reach, its limit holds and its node
//! goes on working. Here jobs run as craned's user, so they can reach the whole spool.

use std::io::Write;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crane_model::step::{Io, TerminalSize};
use crane_model::wire::{Envelope, FromCrun, crun_socket_name};
use crane_protos::Codec;
use tokio_util::bytes::BytesMut;
use tokio_util::codec::Encoder;

use crate::checks::{assert_says, wait_for_text};
use crate::hanging_launches::submit_command_for_crun;
use crate::harness::{Cluster, Job, LONG_LIMIT, wait_until};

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
