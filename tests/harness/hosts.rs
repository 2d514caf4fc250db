//! A cluster of several hosts, made with `crane init` and `crane join`. Its controller is on `head`.

use std::cell::RefCell;
use std::fs;
use std::sync::Arc;

use crane_process::PidFile;
use nix::sys::signal::{Signal, kill};
use tempfile::TempDir;

use super::{Background, Cluster, cluster, eventually, free_address, recording, wait_until};

pub struct Hosts {
    root: Arc<TempDir>,
    pub address: String,
    /// The processes that keep each host's namespaces, or `None` if all hosts are directories on this one.
    holders: Option<RefCell<Vec<(String, Background)>>>,
    /// What `crane init` printed.
    pub join_command: String,
}

impl Hosts {
    /// Each host is a `--dir` on loopback, so it needs no root.
    pub fn on_loopback() -> Self {
        Self::init(free_address().to_string(), None)
    }

    /// Each host has its own network, name, `/etc` and `/var/lib`, and the users ada, bob and cyd.
    /// The commands are run exactly as the manual gives them.
    pub fn in_namespaces() -> Self {
        Self::init("head:10011".to_owned(), Some(RefCell::default()))
    }

    fn init(address: String, holders: Option<RefCell<Vec<(String, Background)>>>) -> Self {
        let root = Arc::new(cluster::temp_root());
        let mut hosts = Self { root, address, holders, join_command: String::new() };
        if hosts.holders.is_some() {
            // Users may be unable to reach the build's directory.
            hosts.outside().run(format!(
                "umask 022; chmod 1777 .; mkdir ../bin; install \"$CRANE\" {}/{{recorder,await}} ../bin; \
                 ../bin/crane links ../bin",
                recording::programs().display()
            ));
        }
        hosts.join_command = hosts.start_controller();
        hosts.configure("KillWait: 2");
        hosts
    }

    /// Runs `crane init`, and returns what it prints.
    pub fn start_controller(&self) -> String {
        match self.holders {
            Some(_) => self.on("head").run("crane init"),
            None => self
                .on("head")
                .run(format!("\"$CRANE\" init --dir \"$DIR\" --address {}", self.address)),
        }
    }

    /// Adds lines to `config.yaml`, and applies them.
    #[track_caller]
    pub fn configure(&self, lines: &str) {
        let line = format!("cat >>\"$CONFIG\" <<'END'\n{lines}\nEND\nccontrol reconfigure");
        self.on("head").run(line);
    }

    /// The line that a host runs for a printed join command.
    pub fn joining(&self, host: &str, command: &str) -> String {
        match self.holders {
            Some(_) => command.to_owned(),
            None => {
                format!("\"$CRANE\" {} --dir \"$DIR\" --name {host}", &command["crane ".len()..])
            }
        }
    }

    /// Calling it again restarts a craned that has died.
    #[track_caller]
    pub fn join_node(&self, host: &str) -> Cluster {
        let node = self.on(host);
        node.run(self.joining(host, &self.join_command));
        node
    }

    #[track_caller]
    pub fn join_login(&self, host: &str) -> Cluster {
        let login = self.on(host);
        login.run(self.joining(host, &self.on("head").run("crane token --login")));
        login
    }

    /// A shell on the host, which is made if it is new. On `head`, `$CONFIG` is `config.yaml`.
    pub fn on(&self, host: &str) -> Cluster {
        self.shell_on(host, &[])
    }

    /// A shell on the host as one of the users.
    pub fn by(&self, user: &str, host: &str) -> Cluster {
        self.shell_on(host, &["setpriv", "--reuid", user, "--regid", user, "--init-groups"])
    }

    fn shell_on(&self, host: &str, as_user: &[&str]) -> Cluster {
        let dir = self.root.path().join(host);
        let enter = match self.holder(host) {
            None => {
                let file =
                    dir.join(if host.starts_with("head") { "config.yaml" } else { "host.yaml" });
                let file = file.display();
                vec!["env".to_owned(), format!("CRANE_CONF={file}"), format!("CONFIG={file}")]
            }
            Some(pid) => {
                let path =
                    format!("PATH={}/bin:/usr/bin:/usr/sbin:/bin", self.root.path().display());
                let words = ["nsenter", "--net", "--mount", "--uts", "--wd=.", "--target", &pid];
                let variables = ["env", "-u", "CRANE_CONF", "CONFIG=/etc/crane/config.yaml", &path];
                [&words, as_user, &variables].concat().into_iter().map(str::to_owned).collect()
            }
        };
        Cluster::on_host(self.root.clone(), dir, enter)
    }

    fn outside(&self) -> Cluster {
        Cluster::on_host(self.root.clone(), self.root.path().to_owned(), Vec::new())
    }

    /// The pid of the process that keeps the host's namespaces.
    fn holder(&self, host: &str) -> Option<String> {
        let mut holders = self.holders.as_ref()?.borrow_mut();
        if holders.iter().all(|(name, _)| name != host) {
            let head = holders.first().map_or(0, |(_, head)| head.0.id());
            let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/harness/host.sh");
            let (outside, number) = (self.outside(), holders.len() + 1);
            let holder = outside.spawn(format!(
                "unshare --net --mount --uts {script} \"$DIR\" {host} {number} {head}"
            ));
            holders.push((host.to_owned(), holder));
            eventually(|| match outside.path(&format!("../{host}/ready")).exists() {
                true => Ok(()),
                false => Err(outside.read("background.out")),
            });
        }
        holders.iter().find(|(name, _)| name == host).map(|(_, holder)| holder.0.id().to_string())
    }

    fn pid_files(&self) -> Vec<std::path::PathBuf> {
        let entries = |directory| fs::read_dir(directory).into_iter().flatten().flatten();
        let hosts = entries(self.root.path().to_owned());
        hosts.flat_map(|host| entries(host.path().join("run"))).map(|file| file.path()).collect()
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        let head = self.on("head");
        if std::thread::panicking() {
            eprintln!("{}", head.attempt("cacct; tail -n 20 *.out ../*/log/*.log").out);
        }
        head.attempt(
            "for _ in {1..100}; do jobs=$(cqueue -N -o JobID); [[ $jobs ]] || break; ccancel $jobs; sleep .1; done",
        );
        wait_until("the daemons to stop", || {
            let alive =
                self.pid_files().into_iter().filter_map(|file| PidFile::holder(&file).ok()?);
            alive.filter(|pid| kill(*pid, Signal::SIGTERM).is_ok()).count() == 0
        });
    }
}
