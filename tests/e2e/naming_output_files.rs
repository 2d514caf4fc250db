//! `~` and variables in paths, and files that several jobs would truncate.

use crate::checks::assert_says;
use crate::harness::Cluster;

/// Submits a script with these directives, waits for it, and returns the notices.
#[track_caller]
fn notices(cluster: &Cluster, environment: &str, directives: &str) -> String {
    cluster.write("job.sh", format!("#!/bin/sh\n#SBATCH {directives}\ncat; pwd; echo error >&2\n"));
    let ran = cluster.attempt(format!("{environment} sbatch --wait job.sh"));
    assert_eq!(ran.code, 0, "{directives}: {ran:?}");
    ran.err
}

#[test]
fn a_tilde_and_home_mean_the_home_directory() {
    let cluster = Cluster::start();
    let home = cluster.run("echo input >~/in; mkdir ~/sub; echo $HOME");
    for (number, prefix) in ["~", "$HOME", "${HOME}"].into_iter().enumerate() {
        let directives = format!(
            "-o {prefix}/%j.out --error=\"{prefix}/logs/%j.err\" -i{prefix}/in -D {prefix}/sub"
        );
        assert_eq!(notices(&cluster, "", &directives), "");
        let written = cluster.run(format!("cat ~/{0}.out ~/logs/{0}.err", number + 1));
        assert_eq!(written, format!("input\n{home}/sub\nerror"));
    }
    // A shell leaves these tildes alone.
    cluster.run(
        "cbatch --wait --output=~/batch --wrap 'echo a'; crun --input=~/in --output=~/run cat",
    );
    assert_eq!(cluster.run("cat ~/batch ~/run; ls . ~/sub | grep '[~$]' || true"), "a\ninput");
}

#[test]
fn the_home_directory_is_taken_as_text_and_so_is_an_escaped_path() {
    let cluster = Cluster::start();
    assert_eq!(notices(&cluster, "HOME=$PWD/'%j $USER'", "-o ~/%j"), "");
    assert_says(&cluster.read("%j $USER/1"), &["error"]);
    for (directive, file) in [(r"\$HOME/a", "$HOME/a"), ("./~/b", "~/b"), ("~c~$", "~c~$")] {
        assert_eq!(notices(&cluster, "", &format!("-o {directive}")), "");
        assert_says(&cluster.read(file), &["error"]);
    }
}

#[test]
fn any_other_variable_stays_and_gets_a_notice() {
    let cluster = Cluster::start();
    for (path, notice) in [
        ("$SCRATCH/a", "job.sh:2: $SCRATCH is not expanded in --output=$SCRATCH/a (only ~ and"),
        (
            "b-${SLURM_JOB_ID}",
            "$SLURM_JOB_ID is not expanded in --output=b-${SLURM_JOB_ID} (try %j)",
        ),
        ("$HOMEDIR/c", "$HOMEDIR is not expanded"),
        ("~no-such-user/d", "there is no such user"),
    ] {
        assert_says(&notices(&cluster, "SCRATCH=/tmp", &format!("-o {path}")), &[notice]);
        assert_says(&cluster.read(path), &["error"]);
    }
}

#[test]
fn jobs_that_would_truncate_one_file_get_a_notice() {
    let cluster = Cluster::start();
    let notices = |options| cluster.run(format!("cbatch --hold {options} --wrap true 2>&1 >ids"));
    for (options, notice) in [
        ("--array=1-3 -o all.out", "--output=all.out: the array's tasks share this file"),
        ("--array=1-3%1 -o %x-%A-%N.out", "put %A_%a in the name, or give --open-mode=append"),
        ("--array=1,2 -e all.err", "--error=all.err: "),
        (r"--array=1,2 -o '\%a' --open-mode=truncate", "each will truncate it"),
        ("--repeat=2 -o all.out", "put %j in the name"),
    ] {
        assert_says(&notices(options), &[notice]);
        assert_eq!(notices(options).lines().count(), 1);
    }
    for options in [
        "--array=1-3",
        "--array=1-3 -o %j.out -e %3a/err",
        "--array=1-3 -o all.out --open-mode=append",
        "--array=1-3 -o /dev/null -e none",
        "--array=7 -o one.out",
        "-o one.out",
    ] {
        assert_eq!(notices(options), "", "{options}");
    }
}
