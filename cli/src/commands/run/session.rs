//! crun's life once its step is accepted: it gathers the supervisors, relays, and reports the end.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use crane_model::{Cause, ENDING_TOPIC, Exit, FromCrun, SignalNumber, ToCrun, Verdict};
use nix::sys::signal::Signal;
use tokio::sync::mpsc::{self, Receiver, Sender, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::input::Input;
use super::mpi::Fences;
use super::output::Output;
use super::terminal::{self, RawMode};
use crate::commands::interactive::listener::Listener;
use crate::commands::interactive::peer::{self, Connection, Inbox, Outbox};
use crate::commands::interactive::signals::{self, Signals};
use crate::commands::interactive::watch::{SETTLING, Watch};
use crate::submit::run_options::RunOptions;

/// What the session must know of the frames on their way to the writer.
enum News {
    Hello {
        source: usize,
        nodes: u32,
    },
    InputTaken(usize),
    TaskExited {
        source: usize,
        task: u32,
        exit: Exit,
    },
    Fence(usize, OsString),
    Abort {
        source: usize,
        task: u32,
        code: u8,
        why: String,
    },
    /// A supervisor is ending its tasks, so their exits are no fault of theirs.
    Ending,
    /// The verdict is missing if the supervisor died.
    Closed(usize, Option<Verdict>),
}

struct Peer {
    outbox: Outbox,
    owes_input: bool,
}

pub(super) struct Session<'a> {
    watch: Watch<'a>,
    run_options: RunOptions,
    /// To the thread that writes, by the number that each connection is given.
    messages: Sender<(usize, ToCrun)>,
    news: UnboundedSender<News>,
    peers: HashMap<usize, Peer>,
    readers: JoinSet<()>,
    accepted: usize,
    greeted: u32,
    /// How many supervisors the step has, once one has said.
    nodes: Option<u32>,
    verdicts: Vec<Verdict>,
    /// How crun has ended the step. Supervisors that come later are told the same.
    last_order: Option<FromCrun>,
    /// The exit of the task for whose sake it did.
    failure: Option<Exit>,
    /// The first task to exit. No fence can be passed after that.
    first_gone: Option<u32>,
    is_ending: bool,
    was_interrupted: bool,
    /// When `--wait` runs out.
    stragglers_due: Option<Instant>,
    raw_mode: Option<RawMode>,
    fences: Fences,
}

pub(super) async fn run(
    watch: Watch<'_>,
    run_options: RunOptions,
    listener: Listener,
    mut signals: Signals,
    (input, output): (Input, Output),
) -> anyhow::Result<u8> {
    let (news, heard) = mpsc::unbounded_channel();
    let (messages, to_write) = mpsc::channel(16);
    let mut writer = tokio::task::spawn_blocking(move || output.write_all(to_write));
    let mut session = Session {
        watch,
        run_options,
        messages,
        news,
        peers: HashMap::new(),
        readers: JoinSet::new(),
        accepted: 0,
        greeted: 0,
        nodes: None,
        verdicts: Vec::new(),
        last_order: None,
        failure: None,
        first_gone: None,
        is_ending: false,
        was_interrupted: false,
        stragglers_due: None,
        raw_mode: None,
        fences: Fences::default(),
    };
    tokio::select! {
        left = session.relay(listener, &mut signals, input, heard) => {
            if let Some(code) = left? {
                return Ok(code);
            }
        }
        // It ends early only when it cannot write. Leaving closes the connections, which ends the step.
        result = &mut writer => return result?.map(|()| 1),
    }
    let Session { watch, messages, readers, nodes, verdicts, failure, raw_mode, .. } = session;
    drop((messages, readers));
    tokio::select! {
        result = writer => result??,
        signal = signals.next_stop() => return Ok(signals::exit_code(signal)),
    }
    drop(raw_mode);

    let exit = failure.unwrap_or_else(|| Exit::worst(verdicts.iter().map(|verdict| verdict.exit)));
    if Some(verdicts.len() as u32) == nodes {
        return Ok(exit.shell_code().max(verdicts.iter().any(Verdict::is_out_of_memory).into()));
    }
    let detail = watch.verdict.as_ref().map(|verdict| &verdict.detail);
    if !verdicts.iter().any(|seen| !seen.detail.is_empty() && Some(&seen.detail) == detail) {
        watch.explain_loss();
    }
    Ok(exit.shell_code().max(1))
}

impl Session<'_> {
    /// Returns when the step is over, or with an exit code if crun should leave at once.
    async fn relay(
        &mut self,
        mut listener: Listener,
        signals: &mut Signals,
        input: Input,
        mut news: UnboundedReceiver<News>,
    ) -> anyhow::Result<Option<u8>> {
        let (mut input, mut chunks): (_, Option<Receiver<Vec<u8>>>) = (Some(input), None);
        let mut give_up = None;
        loop {
            self.admit_waiting(&mut listener)?;
            let all_greeted = Some(self.greeted) == self.nodes;
            if self.peers.is_empty() {
                if self.watch.verdict.is_some() || (all_greeted && !self.watch.controller_is_up) {
                    return Ok(None);
                }
                give_up = give_up.or(all_greeted.then(|| Instant::now() + SETTLING));
            }
            // A node that has fallen silent never closes its connection.
            if self
                .watch
                .verdict
                .as_ref()
                .is_some_and(|verdict| verdict.cause == Cause::NodeFailure)
            {
                give_up.get_or_insert(Instant::now() + SETTLING);
            }
            if let Some(input) = input.take_if(|_| all_greeted) {
                // Not before, so that Ctrl-C still withdraws a step that is waiting.
                if self.run_options.pty && input.is_standard() {
                    self.raw_mode = RawMode::enter().ok();
                }
                self.resize().await;
                chunks = Some(input.chunks());
            }
            let wants_input = self.peers.values().all(|peer| !peer.owes_input);

            tokio::select! {
                arrival = listener.accept() => self.admit(arrival?),
                Some(news) = news.recv() => self.hear(news).await,
                advanced = self.watch.advance() => advanced?,
                signal = signals.next() => {
                    // Tasks that are running already must not miss it.
                    self.admit_waiting(&mut listener)?;
                    if let Some(code) = self.signalled(signal).await {
                        return Ok(Some(code));
                    }
                }
                Some(chunk) = async { chunks.as_mut()?.recv().await }, if wants_input => self.feed(chunk).await,
                Some(()) = at(self.stragglers_due), if !self.is_ending && !self.peers.is_empty() => {
                    self.end(FromCrun::End).await;
                    self.notice("ending the tasks that have outlasted the first by --wait".to_owned());
                }
                Some(()) = at(give_up) => return Ok(None),
            }
        }
    }

    fn admit_waiting(&mut self, listener: &mut Listener) -> std::io::Result<()> {
        while let Some(connection) = listener.accept_waiting()? {
            self.admit(connection);
        }
        Ok(())
    }

    fn admit(&mut self, connection: Connection) {
        let (inbox, outbox) = peer::split(connection);
        self.accepted += 1;
        self.peers.insert(self.accepted, Peer { outbox, owes_input: false });
        self.readers.spawn(read_supervisor(
            self.accepted,
            inbox,
            self.news.clone(),
            self.messages.clone(),
        ));
    }

    async fn hear(&mut self, news: News) {
        match news {
            News::Hello { source, nodes } => {
                self.nodes = Some(nodes);
                self.greeted += 1;
                if let Some((peer, order)) =
                    self.peers.get_mut(&source).zip(self.last_order.clone())
                {
                    peer.outbox.send(order).await;
                }
            }
            News::InputTaken(source) => {
                self.peers.get_mut(&source).into_iter().for_each(|peer| peer.owes_input = false)
            }
            News::TaskExited { source, task, exit } => self.task_exited(source, task, exit).await,
            News::Fence(source, data) => {
                if let Some(all) = self.fences.reach(source, data, self.nodes.unwrap_or(1)) {
                    self.tell_all(FromCrun::Fenced(all)).await;
                }
                self.break_hopeless_fence().await;
            }
            News::Abort { source, task, code, why } => {
                let why = if why.is_empty() { why } else { format!(": {why}") };
                self.fail(Some(source), task, Exit::code(code), &format!("aborted{why}")).await;
            }
            News::Ending => self.is_ending = true,
            News::Closed(source, verdict) => {
                self.peers.remove(&source);
                self.verdicts.extend(verdict);
            }
        }
    }

    async fn task_exited(&mut self, source: usize, task: u32, exit: Exit) {
        let due = self.run_options.wait.map(|wait| Instant::now() + wait);
        self.stragglers_due = self.stragglers_due.or(due);
        self.first_gone.get_or_insert(task);
        if self.run_options.kills_on_bad_exit() && exit != Exit::default() {
            self.fail(Some(source), task, exit, "failed").await;
        }
        self.break_hopeless_fence().await;
    }

    async fn break_hopeless_fence(&mut self) {
        if let Some(gone) = self.first_gone.filter(|_| self.fences.is_open()) {
            self.fail(None, gone, Exit::code(1), &format!("aborted: {}", crane_model::LEFT_EARLY))
                .await;
        }
    }

    /// Ends the step for one task's sake. If its `source` is given, only that node is to report the
    /// exit, so that the others are not blamed.
    async fn fail(&mut self, source: Option<usize>, task: u32, exit: Exit, deed: &str) {
        if self.is_ending {
            return;
        }
        self.failure = Some(exit);
        if let Some(peer) = source.and_then(|source| self.peers.get_mut(&source)) {
            peer.outbox.send(FromCrun::Conclude(exit)).await;
        }
        self.end(FromCrun::Conclude(if source.is_some() { Exit::default() } else { exit })).await;
        self.notice(format!("ending step {} because task {task} {deed}", self.watch.step));
    }

    /// Returns an exit code if crun should leave at once.
    async fn signalled(&mut self, signal: Signal) -> Option<u8> {
        match signal {
            Signal::SIGUSR1 => self.tell_all(FromCrun::Signal(SignalNumber::USR1)).await,
            Signal::SIGUSR2 => self.tell_all(FromCrun::Signal(SignalNumber::USR2)).await,
            Signal::SIGWINCH => self.resize().await,
            _ => return self.stop(signal).await.then(|| signals::exit_code(signal)),
        }
        None
    }

    /// Ends the step. Returns whether to leave without waiting for that.
    async fn stop(&mut self, signal: Signal) -> bool {
        let is_term = signal == Signal::SIGTERM;
        let is_impatient = std::mem::replace(&mut self.was_interrupted, true) && !is_term;
        let is_out_of_time = is_term && job_is_out_of_time();
        self.end(if is_out_of_time { FromCrun::OutOfTime } else { FromCrun::End }).await;
        if self.accepted == 0 {
            self.watch.cancel().await;
        }
        self.accepted == 0 || is_impatient
    }

    async fn end(&mut self, order: FromCrun) {
        self.is_ending = true;
        self.last_order.get_or_insert(order.clone());
        self.tell_all(order).await;
    }

    async fn resize(&mut self) {
        if self.run_options.pty {
            self.tell_all(FromCrun::Resize(terminal::window())).await;
        }
    }

    async fn feed(&mut self, chunk: Vec<u8>) {
        self.peers.values_mut().for_each(|peer| peer.owes_input = true);
        self.tell_all(FromCrun::Input(OsString::from_vec(chunk))).await;
    }

    async fn tell_all(&mut self, message: FromCrun) {
        for peer in self.peers.values_mut() {
            peer.outbox.send(message.clone()).await;
        }
    }

    /// Takes its turn with the output, so that a slow reader cannot hold up the session.
    fn notice(&self, text: String) {
        let (messages, notice) =
            (self.messages.clone(), ToCrun::Notice { topic: text.clone(), text });
        tokio::spawn(async move { messages.send((0, notice)).await.ok() });
    }
}

async fn at(moment: Option<Instant>) -> Option<()> {
    sleep_until(moment?).await;
    Some(())
}

/// Whether the job that crun is in has reached its limit, by the word of this node's supervisor.
fn job_is_out_of_time() -> bool {
    let file = std::env::var_os("CRANE_JOB_STATUS").and_then(|path| std::fs::read(path).ok());
    let status: serde_json::Value =
        serde_json::from_slice(&file.unwrap_or_default()).unwrap_or_default();
    let now = jiff::Timestamp::now().as_duration().as_secs_f64();
    status["reason"] == "time_limit" && status["end_time"].as_f64().is_some_and(|end| end <= now)
}

/// Waits when the writer is behind, which in turn makes the supervisor stop reading its tasks.
async fn read_supervisor(
    source: usize,
    mut inbox: Inbox,
    news: UnboundedSender<News>,
    messages: Sender<(usize, ToCrun)>,
) {
    let mut verdict = None;
    while verdict.is_none()
        && let Some(message) = inbox.next().await
    {
        let tell = |item| drop(news.send(item));
        match &message {
            ToCrun::Hello { nodes, .. } => tell(News::Hello { source, nodes: *nodes }),
            ToCrun::InputTaken => tell(News::InputTaken(source)),
            &ToCrun::TaskExited { task, exit } => tell(News::TaskExited { source, task, exit }),
            ToCrun::Notice { topic, .. } if topic == ENDING_TOPIC => tell(News::Ending),
            ToCrun::Fence(data) => tell(News::Fence(source, data.clone())),
            &ToCrun::Abort { task, code, ref why } => {
                tell(News::Abort { source, task, code, why: why.clone() })
            }
            ToCrun::Finished(finished) => verdict = Some(finished.clone()),
            _ => {}
        }
        messages.send((source, message)).await.ok();
    }
    news.send(News::Closed(source, verdict)).ok();
}
