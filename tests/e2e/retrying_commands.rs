//! Commands retry while the controller is down, or when its reply is lost.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Instant;

use crate::harness::{Cluster, assert_has, wait_until};

#[test]
fn each_kind_of_command_waits_for_the_controller_to_return() {
    let cluster = Cluster::start();
    let [first, second] = [(); 2].map(|()| cluster.submit("--hold -t1", "true"));
    cluster.kill("cranectld");
    let commands = [
        "cqueue",
        "sinfo",
        "cacct",
        "cbatch -t1 --wait --wrap true",
        "crun -t1 true",
        "ccancel 1",
        "ccontrol release 2",
        "crane trace 1",
        "ccontrol create ReservationName=r Nodes=n1 Users=0 StartTime=now+9days Duration=1",
    ];
    let waiting = commands.map(|command| cluster.spawn(command));
    wait_until("each to say that it waits", || {
        cluster.read("background.out").matches("waiting up to 20 s").count() == commands.len()
    });
    cluster.up();
    assert_eq!(waiting.map(|command| command.exit_code()), commands.map(|_| 0));
    assert_eq!([first.result(), second.result()], ["CANCELLED 0:0", "COMPLETED 0:0"]);
}

#[test]
fn the_wait_is_bounded_and_there_is_none_for_a_cluster_that_was_shut_down() {
    let cluster = Cluster::start();
    cluster.kill("cranectld");
    let began = Instant::now();
    assert_has(&cluster.refuse("CRANE_RETRY_TIME=1s cqueue"), "no controller answers");
    assert!(began.elapsed().as_secs() >= 1);
    assert_has(&cluster.refuse("CRANE_RETRY_TIME=soon cqueue"), "CRANE_RETRY_TIME");
    assert_has(&cluster.attempt("CRANE_RETRY_TIME=1d ccontrol ping").out, "is DOWN");
    cluster.run("crane down --dir $DIR");
    assert_has(&cluster.refuse("CRANE_RETRY_TIME=1d cqueue"), "no controller answers");
}

/// Runs a command through a proxy, which hangs up in place of the first answer that comes once the
/// request has had its effect. Returns the exit code.
fn lose_the_answer(cluster: &Cluster, command: &str, has_had_effect: impl Fn() -> bool) -> i32 {
    cluster.run("mkdir -p proxy/run; rm -f proxy/run/*; cp $DIR/config.yaml proxy");
    let proxy = cluster.path("proxy/run/cranectld.sock");
    let (listener, real) =
        (UnixListener::bind(&proxy).unwrap(), cluster.dir().join("run/cranectld.sock"));
    let command = cluster.spawn(format!("env CRANE_CONF=proxy/config.yaml {command}"));
    let (mut client, mut server) =
        (listener.accept().unwrap().0, UnixStream::connect(&real).unwrap());
    std::fs::remove_file(&proxy).unwrap();
    std::os::unix::fs::symlink(real, proxy).unwrap();

    let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
    std::thread::spawn(move || std::io::copy(&mut from, &mut to));
    let mut buffer = vec![0; 1 << 16];
    loop {
        let count = server.read(&mut buffer).unwrap();
        if has_had_effect() {
            client.shutdown(Shutdown::Both).unwrap();
            return command.exit_code();
        }
        client.write_all(&buffer[..count]).unwrap();
    }
}

#[test]
fn a_request_whose_answer_is_lost_takes_effect_once() {
    let cluster = Cluster::start();
    let limits = || cluster.run("squeue -h -o %l");
    assert_eq!(lose_the_answer(&cluster, "cbatch -H -t10 --wrap true", || !limits().is_empty()), 0);
    assert_eq!(limits(), "10:00");
    let extend = "ccontrol update JobId=1 TimeLimit+=5";
    assert_eq!(lose_the_answer(&cluster, extend, || limits() != "10:00"), 0);
    assert_eq!(limits(), "15:00");
    assert_eq!(lose_the_answer(&cluster, "ccancel 1", || limits().is_empty()), 0);

    let reserve =
        "ccontrol create ReservationName=r Nodes=n1 Users=0 StartTime=now+9days Duration=1";
    let is_reserved = || cluster.run("ccontrol show reservation").contains("n1");
    assert_eq!(lose_the_answer(&cluster, reserve, is_reserved), 1);
    assert_has(&cluster.read("background.out"), "may have taken effect");
}

#[test]
fn a_change_to_several_jobs_whose_answer_is_lost_takes_effect_once() {
    let cluster = Cluster::start();
    cluster.run("cbatch -H -t10 --wrap true; cbatch -H -t10 --array=1-9 --wrap true");
    let limits = || cluster.run("squeue -h -S l -o %l | xargs");
    let extend = "ccontrol update JobId=1,2_[1-3] TimeLimit+=5";
    assert_eq!(lose_the_answer(&cluster, extend, || limits() != "10:00 10:00"), 0);
    assert_eq!(limits(), "10:00 15:00 15:00");
    assert_has(&cluster.read("background.out"), "job 2_[1-3] was handled by an earlier try");
}
